"""The settings that `scale` varies, and every combination of their values."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from podrace.config import yaml_reader
from podrace.config.layers import Layer, setting_layer
from podrace.core.errors import InputError

_ALIASES = {"workers": "layout.workers", "devices": "layout.devices", "envs": "rollout.envs"}
_RESERVED = {"seed": "--seeds", "stop.mean_return": "--scores", "stop.window": "--window"}
"""The settings that the study itself sets, and the flag to use for each."""

_Point = list[tuple[str, Any]]
"""One position on an axis: the name and value of each setting that the axis moves."""


class Cell(NamedTuple):
    """One combination of values in the grid."""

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
    """Return every combination of the axes' values.

    A key like `workers,envs` moves several settings together, and each of its values is a list.
    """
    points_by_axis = [_axis_points(key, values) for key, values in axes.items()]
    names = [name for points in points_by_axis for name, _ in points[0]]
    for name in names:
        if name in _RESERVED:
            raise InputError(f"{name} cannot be varied. Use {_RESERVED[name]}.")
        if names.count(name) > 1:
            raise InputError(f"{name} cannot be varied. It is named twice.")
    return [_make_cell(points) for points in itertools.product(*points_by_axis)]


def _axis_points(key: str, values: Any) -> list[_Point]:
    names = [_ALIASES.get(name.strip(), name.strip()) for name in key.split(",")]
    if not all(part for name in names for part in name.split(".")):
        raise InputError(f"--vary {key}: that is not the name of a setting.")
    if not isinstance(values, list | tuple | range) or not values:
        raise InputError(f"--vary {key}: give a list of values, with at least one.")
    rows: Any = [[value] for value in values] if len(names) == 1 else values
    if not all(isinstance(row, list | tuple) and len(row) == len(names) for row in rows):
        raise InputError(f"--vary {key}: each value must be a list of {len(names)}, in brackets.")
    if len(set(map(_format_value, rows))) < len(rows):
        raise InputError(f"--vary {key}: a value is given twice.")
    return [list(zip(names, row, strict=True)) for row in rows]


def _make_cell(points: Sequence[_Point]) -> Cell:
    assignments = []
    layers = []
    for name, value in itertools.chain.from_iterable(points):
        assignment = f"{name}={_format_value(value)}"
        assignments.append(assignment)
        layers.append(setting_layer(f"--vary {assignment}", name, value))
    return Cell(" ".join(assignments) or "as given", layers)


def _format_value(value: Any) -> str:
    """Write a value for a label. A user's function or class is written as its name."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_format_value, value))}]"
    return "null" if value is None else getattr(value, "__name__", str(value))
