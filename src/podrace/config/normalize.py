"""Brings one source's settings into the form in which layers are merged.

Short forms are expanded, so that `env: NAME` merges with `env: {kwargs: ...}`. Paths are made
absolute, because each source has its own folder. A value of the wrong type is left as it is, for
validation to report.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from podrace.config.league import RANDOM
from podrace.config.signals import expand_auxiliary_settings
from podrace.config.targets import anchor_env
from podrace.core.references import anchor_reference

SECTIONS_THAT_MAY_BE_EMPTY = frozenset(
    {
        "alarms",
        "algorithm",
        "checkpoint",
        "eval",
        "faults",
        "layout",
        "metrics",
        "network",
        "parameters",
        "roles",
        "rollout",
        "self_play",
        "stop",
        "teams",
    }
)
"""Such a section's key with no value under it is the same as no key."""


def normalize_settings(settings: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Return a copy with short forms expanded, and with paths made absolute from `folder`."""
    data = {
        key: dict(value) if isinstance(value, Mapping) else value
        for key, value in settings.items()
        if value is not None or key not in SECTIONS_THAT_MAY_BE_EMPTY
    }
    if "env" in data:
        data["env"] = _normalize_env(data["env"], folder)
    if (env := _setting(data, "eval", "env")) not in (None, "off"):
        data["eval"]["env"] = _normalize_env(env, folder)
    if (custom := _setting(data, "network", "custom")) is not None:
        data["network"]["custom"] = _normalize_reference(custom, "id", folder)
    if "algorithm" in data:
        data["algorithm"] = _normalize_reference(data["algorithm"], "name", folder)
        expand_auxiliary_settings(data["algorithm"], folder)
    if paths := _setting(data, "layout", "ship"):
        data["layout"]["ship"] = [_absolute_path(path, folder) for path in _as_sequence(paths)]
    if players := _setting(data, "eval", "against"):
        data["eval"]["against"] = [
            _normalize_player(player, folder) for player in _as_sequence(players)
        ]
    if isinstance(parameters := data.get("parameters"), dict):
        data["parameters"] = {name: _as_lessons(value) for name, value in parameters.items()}
    if isinstance(roles := data.get("roles"), dict):
        data["roles"] = {name: _normalize_role(role, folder) for name, role in roles.items()}
    return data


def _setting(data: dict[str, Any], section: str, key: str) -> Any:
    return data[section].get(key) if isinstance(data.get(section), dict) else None


def _as_sequence(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _normalize_env(value: Any, folder: Path) -> dict[str, Any]:
    env = _normalize_reference(value, "id", folder)
    anchor_env(env, folder)
    wrappers = env.get("wrappers")
    if isinstance(wrappers, str | dict | list | tuple) or callable(wrappers):
        env["wrappers"] = [
            _normalize_reference(wrapper, "id", folder) for wrapper in _as_sequence(wrappers)
        ]
    return env


def _normalize_role(settings: Any, folder: Path) -> Any:
    if not isinstance(settings, Mapping):
        return {} if settings is None else settings
    data = normalize_settings(settings, folder)
    for key in ("fixed", "init_from"):
        if data.get(key) not in (None, "off"):
            data[key] = _normalize_player(data[key], folder)
    return data


def _normalize_player(value: Any, folder: Path) -> dict[str, Any]:
    """Look for a player's path in `folder` first, and then in the working directory."""
    player = _normalize_reference(value, "id", folder)
    if isinstance(name := player.get("id"), str | os.PathLike) and name != RANDOM:
        paths = (base / Path(name).expanduser() for base in (folder, Path.cwd()))
        player["id"] = next((str(path.resolve()) for path in paths if os.path.lexists(path)), name)
    return player


def _normalize_reference(value: Any, key: str, folder: Path) -> dict[str, Any]:
    """Expand a bare value to `{key: value}`, and make a `file.py:name` under `key` absolute."""
    mapping = dict(value) if isinstance(value, Mapping) else {key: value}
    if isinstance(mapping.get(key), str):
        mapping[key] = anchor_reference(mapping[key], folder)
    return mapping


def _absolute_path(value: Any, folder: Path) -> Any:
    is_path = isinstance(value, str | os.PathLike)
    return str((folder / Path(value).expanduser()).resolve()) if is_path else value


def _as_lessons(parameter: Any) -> Any:
    """Expand a number or a sampler to one lesson, which replaces all those of a lower layer."""
    has_lessons = isinstance(parameter, Mapping) and "lessons" in parameter
    return parameter if has_lessons else {"lessons": [{"value": parameter}]}
