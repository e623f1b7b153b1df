"""Layers: the settings from one source, such as a file or a flag, and how they are merged."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from podrace.config import yaml_reader
from podrace.config.normalize import normalize_settings
from podrace.config.yaml_reader import KeyPath
from podrace.core.errors import InputError


@dataclass(frozen=True)
class Layer:
    """The settings from one source, with the line on which each was written."""

    source: str
    """How error messages name it: a file's path, a flag, or a phrase."""
    data: dict[str, Any]
    lines: Mapping[KeyPath, int] = field(default_factory=dict)
    inherited: bool = False
    """Whether it comes from saved weights, and not from the user."""

    def depth_of(self, key: KeyPath) -> int:
        """Return how many of the first parts of `key` this layer sets."""
        value: Any = self.data
        for depth, part in enumerate(key):
            keys = range(len(value)) if isinstance(value, list | tuple) else value
            if not isinstance(keys, range | dict) or part not in keys:
                return depth
            value = value[part]
        return len(key)

    def with_only(self, keys: Collection[str]) -> "Layer":
        """Return a copy that has only these top-level keys."""
        return replace(self, data={key: value for key, value in self.data.items() if key in keys})

    def location(self, key: KeyPath) -> str:
        """Return the source, with the line of `key` or of its nearest parent if that is known."""
        for depth in range(len(key), 0, -1):
            if line := self.lines.get(key[:depth]):
                return f"{self.source}, line {line}"
        return self.source


def python_layer(source: str, settings: Mapping[str, Any]) -> Layer:
    """Make a layer from Python data. Its paths are relative to the working directory."""
    return Layer(source, normalize_settings(settings, Path.cwd()))


def file_layer(path: Path, example: str = "env: CartPole-v1") -> Layer:
    """Read a YAML file. `example` is the first line to suggest if it holds no settings."""
    data, lines = yaml_reader.read_file(path)
    if not isinstance(data, dict):
        raise InputError(f"{path} must hold settings, starting with a line like `{example}`.")
    return Layer(str(path), normalize_settings(data, path.parent), lines)


def target_layer(target: Any) -> Layer:
    """Make a layer from a command's TARGET, which is a YAML file or an env."""
    if isinstance(target, os.PathLike):
        target = os.fspath(target)
    if isinstance(target, str):
        if target.lower().endswith((".yaml", ".yml")):
            return file_layer(Path(target).expanduser())
        if target.endswith(".py"):
            raise InputError(f"Name the function that makes the env too: {target}:make_env")
    return python_layer("the target", {"env": target})


def assignment_layers(assignments: Iterable[str]) -> list[Layer]:
    """Make a layer from each `section.key=value` text. The values are YAML, as in a file."""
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
    """Make a layer that holds one setting, given by its dotted name."""
    for part in reversed(name.split(".")):
        value = {part: value}
    return python_layer(source, value)


def merge(layers: Sequence[Layer]) -> dict[str, Any]:
    """Merge the data of `layers`, of which a later one overrides an earlier one."""
    merged: dict[str, Any] = {}
    for layer in layers:
        merged = overlay(merged, layer.data)
    return merged


def overlay(lower: Any, upper: Any) -> Any:
    """Merge two mappings key by key. Any other value in `upper` replaces the one in `lower`."""
    if not (isinstance(lower, dict) and isinstance(upper, dict)):
        return upper
    return lower | {key: overlay(lower.get(key), value) for key, value in upper.items()}


def location_of(layers: Sequence[Layer], key: KeyPath) -> str:
    """Return where `key` was set, for an error message.

    That is the last of the layers that set the most of its path, or the first layer if none sets
    any of it.
    """
    depth = max(layer.depth_of(key) for layer in layers)
    candidates = [layer for layer in layers if layer.depth_of(key) == depth]
    return candidates[-1 if depth else 0].location(key)
