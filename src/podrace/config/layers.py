"""Sources of settings, and how a higher one overrides a lower."""

import glob
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import resources
from pathlib import Path
from typing import Any

from podrace.config import yaml_reader
from podrace.config.league import RANDOM
from podrace.config.parameters import spelt_out
from podrace.config.signals import anchor_guidance
from podrace.config.yaml_reader import Key
from podrace.core.errors import InputError
from podrace.core.references import anchor_reference
from podrace.fmu.options import anchor_fmu
from podrace.unity.options import UNITY

MLAGENTS_KEYS = frozenset(
    ["behaviors", "default_settings", "environment_parameters", "debug"]
    + [f"{section}_settings" for section in ("env", "engine", "checkpoint", "torch")]
)
"""The top level of an ML-Agents file. Any layer may have them, beside podrace's own."""


@dataclass(frozen=True)
class Layer:
    """Some settings, and where they came from."""

    source: str
    data: dict[str, Any]
    lines: Mapping[Key, int] = field(default_factory=dict)
    inherited: bool = False
    """Whether it comes from saved weights, and not from the user."""

    def depth_of(self, key: Key) -> int:
        """Return how much of a path is set here."""
        value: Any = self.data
        for depth, part in enumerate(key):
            keys = range(len(value)) if isinstance(value, list | tuple) else value
            if not isinstance(keys, range | dict) or part not in keys:
                return depth
            value = value[part]
        return len(key)

    def only(self, keys: Collection[str]) -> "Layer":
        return replace(self, data={key: it for key, it in self.data.items() if key in keys})

    def place(self, key: Key) -> str:
        known = (self.lines.get(key[:depth]) for depth in range(len(key), 0, -1))
        line = next(filter(None, known), None)
        return f"{self.source}, line {line}" if line else self.source


def python_layer(source: str, settings: Mapping[str, Any]) -> Layer:
    return Layer(source, _canonical(settings, Path.cwd()))


def file_layer(path: Path, example: str = "env: CartPole-v1") -> Layer:
    data, lines = yaml_reader.read_file(path)
    if not isinstance(data, dict):
        raise InputError(f"{path} must hold settings, starting with a line like `{example}`.")
    return Layer(str(path), _canonical(data, path.parent), lines)


def target_layer(target: Any) -> Layer:
    """Read a TARGET: a YAML file, or else an env."""
    if isinstance(target, os.PathLike):
        target = os.fspath(target)
    if isinstance(target, str):
        if target.lower().endswith((".yaml", ".yml")):
            return file_layer(Path(target).expanduser())
        if target.endswith(".py"):
            raise InputError(f"Name the function that makes the env too: {target}:make_env")
    return python_layer("the target", {"env": target})


def assignment_layers(assignments: Iterable[str]) -> list[Layer]:
    """Read `section.key=value` texts. The values are YAML, as in a file."""
    layers = []
    for assignment in assignments:
        source = f"--set {assignment}"
        name, equals, text = assignment.partition("=")
        if not equals or not all(name.strip().split(".")):
            raise InputError(f"{source}: write it as section.key=value.")
        value = yaml_reader.read_text(text, source).data
        layers.append(setting_layer(source, name.strip(), value))
    return layers


def setting_layer(source: str, name: str, value: Any) -> Layer:
    for part in reversed(name.split(".")):
        value = {part: value}
    return python_layer(source, value)


def is_atari(env_id: str) -> bool:
    return re.fullmatch(r"(ale_py:)?(ALE/\w+|\w+NoFrameskip)(-v\d+)?", env_id) is not None


def recipe_layer(env_id: Any, algorithm: str) -> Layer | None:
    """Return the settings tuned for an env id, if podrace ships any.

    Those in a folder named after the algorithm come before the others.
    """
    if not isinstance(env_id, str):
        return None
    name = re.sub(r"^(envpool|jax|openspiel):", "", env_id)
    if name.startswith("pettingzoo:"):
        name = re.sub(r"_v(\d+)$", r"-v\1", re.split("[:/]", name)[-1])
    name = "Atari" if is_atari(name) else name
    shipped = list((resources.files("podrace.config") / "recipes").iterdir())
    own = [file for folder in shipped if folder.name == algorithm for file in folder.iterdir()]
    for file in (*own, *shipped):
        found = file.name.removesuffix(".yaml")
        if file.is_file() and name in (found, re.sub(r"-v\d+$", "", found)):
            source = f"the recipe for {found}"
            return Layer(source, *yaml_reader.read_text(file.read_text("utf-8"), source))
    return None


def merge(layers: Sequence[Layer]) -> dict[str, Any]:
    """Overlay layers, lowest first. Mappings merge key by key; anything else replaces."""
    merged: dict[str, Any] = {}
    for layer in layers:
        merged = _overlay(merged, layer.data)
    return merged


def _overlay(lower: Any, upper: Any) -> Any:
    if not (isinstance(lower, dict) and isinstance(upper, dict)):
        return upper
    return lower | {key: _overlay(lower.get(key), value) for key, value in upper.items()}


SECTIONS = {"algorithm", "network", "roles", "teams", "self_play", "rollout", "layout", "stop"}
SECTIONS |= {"checkpoint", "eval", "metrics", "alarms", "parameters", "faults"}
"""Those that may be left empty."""


def _canonical(settings: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Spell out the short forms, so that layers merge, and anchor files to `folder`."""
    data = {
        key: dict(value) if isinstance(value, Mapping) else value
        for key, value in settings.items()
        if value is not None or key not in SECTIONS
    }
    if "env" in data:
        env = data["env"] = _anchored(data["env"], "id", folder)
        anchor_fmu(env, folder)
        wrappers = env.get("wrappers")
        if isinstance(wrappers, str | dict) or callable(wrappers):
            wrappers = [wrappers]
        if isinstance(wrappers, list | tuple):
            env["wrappers"] = [_anchored(wrapper, "id", folder) for wrapper in wrappers]
    if isinstance(data.get("network"), dict) and data["network"].get("custom") is not None:
        data["network"]["custom"] = _anchored(data["network"]["custom"], "id", folder)
    if "algorithm" in data:
        data["algorithm"] = _anchored(data["algorithm"], "name", folder)
        anchor_guidance(data["algorithm"], folder)
    if isinstance(data.get("layout"), dict) and (shipped := data["layout"].get("ship")):
        listed = shipped if isinstance(shipped, list | tuple) else [shipped]
        data["layout"]["ship"] = [_anchored_path(path, folder) for path in listed]
    if isinstance(data.get("eval"), dict) and (against := data["eval"].get("against")):
        listed = against if isinstance(against, list | tuple) else [against]
        data["eval"]["against"] = [_anchored_player(player, folder) for player in listed]
    if isinstance(data.get("parameters"), dict):
        data["parameters"] = {name: spelt_out(it) for name, it in data["parameters"].items()}
    if isinstance(data.get("roles"), dict):
        data["roles"] = {name: _canonical_role(it, folder) for name, it in data["roles"].items()}
    return data


def _canonical_role(settings: Any, folder: Path) -> Any:
    if not isinstance(settings, Mapping):
        return {} if settings is None else settings
    data = _canonical(settings, folder)
    for key in ("fixed", "init_from"):
        if data.get(key) not in (None, "off"):
            data[key] = _anchored_player(data[key], folder)
    return data


def _anchored_path(value: Any, folder: Path) -> Any:
    is_path = isinstance(value, str | os.PathLike)
    return str((folder / Path(value).expanduser()).resolve()) if is_path else value


def _anchored_player(value: Any, folder: Path) -> dict[str, Any]:
    player = _anchored(value, "id", folder)
    if isinstance(name := player.get("id"), str | os.PathLike) and name != RANDOM:
        places = (base / Path(name).expanduser() for base in (folder, Path.cwd()))
        player["id"] = next((str(at.resolve()) for at in places if os.path.lexists(at)), name)
    return player


def _anchored(value: Any, key: str, folder: Path) -> dict[str, Any]:
    mapping = dict(value) if isinstance(value, Mapping) else {key: value}
    if isinstance(name := mapping.get(key), str) and name.startswith(UNITY) and name != UNITY:
        build = Path(name.removeprefix(UNITY)).expanduser()
        near = any((folder / build).parent.glob(f"{glob.escape(build.stem)}*"))
        mapping[key] = f"{UNITY}{((folder if near else Path.cwd()) / build).absolute()}"
    elif isinstance(mapping.get(key), str):
        mapping[key] = anchor_reference(mapping[key], folder)
    return mapping
