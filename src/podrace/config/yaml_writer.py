"""Writes a resolved Config as YAML or plain data, from which the same Config can be read."""

from typing import Any

import numpy as np
import yaml

from podrace.config.schema import Config
from podrace.config.values import PlainScalar, Section, infer_types
from podrace.config.yaml_reader import TUPLE_TAG
from podrace.core.references import reference_to

NOT_STORED = "<not stored>"
"""Written in place of a value that a file cannot hold, such as a lambda or an array."""


def to_data(config: Config) -> dict[str, Any]:
    """Return a config as plain data. Tuples become lists, except in arguments for users' code.

    A role lists only what differs from the top level, so a later change to the top level also
    applies to it.
    """
    data = _to_storable(config.model_dump(), in_kwargs=False)
    for role in data["roles"].values():
        for section in ("algorithm", "network"):
            if overrides := _differences(role.pop(section) or {}, data[section]):
                role[section] = overrides
    return data


def section_data(section: Section) -> dict[str, Any]:
    """Return one section as plain data."""
    return _to_storable(section.model_dump(), in_kwargs=False)


def _differences(settings: dict[str, Any], base: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in base or base[key] != value}


def to_yaml(config: Config) -> str:
    """Return the text of a run's `config.yaml`."""
    return yaml.dump(to_data(config), Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def find_not_stored(value: Any, name: str) -> str | None:
    """Return the name of the first setting under `value` that was not stored."""
    if not isinstance(value, dict | list | tuple):
        return name if isinstance(value, str) and value == NOT_STORED else None
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for key, item in items:
        if setting := find_not_stored(item, f"{name}.{key}"):
            return setting
    return None


def _to_storable(value: Any, in_kwargs: bool, key: Any = None) -> Any:
    """Convert the value of `key` to types that YAML and JSON can hold."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (bool, int, float):
        return value
    if type(value) in (str, PlainScalar):
        return str(value)
    if type(value) in (list, tuple):
        sequence_type = type(value) if in_kwargs else list
        return sequence_type(_to_storable(item, in_kwargs) for item in value)
    if type(value) is dict:
        inside = in_kwargs or key == "kwargs"
        return {
            _to_storable(name, inside): _to_storable(item, inside, name)
            for name, item in value.items()
        }
    if key == "id" and not in_kwargs:
        return reference_to(value) or NOT_STORED
    return NOT_STORED


class _Dumper(yaml.SafeDumper):
    """Quotes text that looks like a number or a Boolean, and writes a flat list on one line."""

    def represent_text(self, text: str) -> yaml.Node:
        looks_typed = not isinstance(infer_types(PlainScalar(text)), str)
        return self.represent_scalar("tag:yaml.org,2002:str", text, "'" if looks_typed else None)

    def represent_items(self, items: Any) -> yaml.Node:
        tag = TUPLE_TAG if isinstance(items, tuple) else "tag:yaml.org,2002:seq"
        flat = not any(isinstance(item, dict | list) for item in items)
        return self.represent_sequence(tag, items, flow_style=flat)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(list, _Dumper.represent_items)
_Dumper.add_representer(tuple, _Dumper.represent_items)
