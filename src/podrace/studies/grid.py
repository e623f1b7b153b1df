"""The settings that `scale` varies, and every combination of their values."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from podrace.config import yaml_reader
from podrace.config.layers import Layer, setting_layer
from podrace.core.errors import InputError

_SHORT = {"workers": "layout.workers", "devices": "layout.devices", "envs": "rollout.envs"}
_OWN = {"seed": "--seeds", "stop.mean_return": "--scores", "stop.window": "--window"}


class Cell(NamedTuple):
    label: str
    layers: list[Layer]


def read_axes(texts: Sequence[str]) -> dict[str, list[Any]]:
    """Read texts like `network.hidden=[64,64],[256,256]`. The values are YAML, as in a file."""
    axes: dict[str, list[Any]] = {}
    for text in texts:
        key, equals, values = text.partition("=")
        if not equals or key in axes:
            raise InputError(f"--vary {text}: name each setting once, as in rollout.envs=16,64.")
        axes[key] = yaml_reader.read_text(f"[{values}]", f"--vary {text}").data
    return axes


def cells(axes: Mapping[str, Sequence[Any]]) -> list[Cell]:
    """A key like `workers,envs` moves several settings together, and its values are lists."""
    steps = [_steps(key, values) for key, values in axes.items()]
    names = [name for axis in steps for name, _ in axis[0]]
    for name in names:
        if name in _OWN or names.count(name) > 1:
            fix = f"Use {_OWN[name]}" if name in _OWN else "It is named twice"
            raise InputError(f"{name} cannot be varied. {fix}.")
    found = []
    for combination in itertools.product(*steps):
        settings = [(f"{k}={_shown(v)}", k, v) for step in combination for k, v in step]
        label = " ".join(text for text, _, _ in settings) or "as given"
        found.append(Cell(label, [setting_layer(f"--vary {t}", k, v) for t, k, v in settings]))
    return found


def _steps(key: str, values: Any) -> list[list[tuple[str, Any]]]:
    names = [_SHORT.get(name.strip(), name.strip()) for name in key.split(",")]
    if not all(part for name in names for part in name.split(".")):
        raise InputError(f"--vary {key}: that is not the name of a setting.")
    if not isinstance(values, list | tuple | range) or not values:
        raise InputError(f"--vary {key}: give a list of values, with at least one.")
    rows: Any = [[value] for value in values] if len(names) == 1 else values
    if not all(isinstance(row, list | tuple) and len(row) == len(names) for row in rows):
        raise InputError(f"--vary {key}: each value must be a list of {len(names)}, in brackets.")
    if len(set(map(_shown, rows))) < len(rows):
        raise InputError(f"--vary {key}: a value is given twice.")
    return [list(zip(names, row, strict=True)) for row in rows]


def _shown(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_shown, value))}]"
    return "null" if value is None else getattr(value, "__name__", str(value))
