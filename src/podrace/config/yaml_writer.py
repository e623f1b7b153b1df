"""Writes a resolved Config so that reading it back gives the same one."""

from typing import Any

import numpy as np
import yaml

from podrace.config.schema import Config
from podrace.config.values import Plain, Section, untyped
from podrace.config.yaml_reader import TUPLE_TAG
from podrace.core.references import reference_to

NOT_STORED = "<not stored>"
"""Stands for a value that no file can hold, such as a lambda or an array."""


def to_data(config: Config) -> dict[str, Any]:
    """Return a config as plain data. Only arguments for users' code keep their tuples.

    A role lists just what differs from the top level, so that it follows a later change there.
    """
    data = _plain(config.model_dump(), in_arguments=False)
    for role in data["roles"].values():
        for section in ("algorithm", "network"):
            own = _differences(role.pop(section) or {}, data[section])
            role |= {section: own} if own else {}
    return data


def section_data(section: Section) -> dict[str, Any]:
    return _plain(section.model_dump(), in_arguments=False)


def _differences(settings: dict[str, Any], base: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in base or base[key] != value}


def to_yaml(config: Config) -> str:
    return yaml.dump(to_data(config), Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def find_not_stored(value: Any, name: str) -> str | None:
    """Return the name of the first setting under `value` that was not stored."""
    if not isinstance(value, dict | list | tuple):
        return name if isinstance(value, str) and value == NOT_STORED else None
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return next(filter(None, (find_not_stored(item, f"{name}.{key}") for key, item in items)), None)


def _plain(value: Any, in_arguments: bool, key: Any = None) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (bool, int, float):
        return value
    if type(value) in (str, Plain):
        return str(value)
    if type(value) in (list, tuple):
        return (type(value) if in_arguments else list)(_plain(item, in_arguments) for item in value)
    if type(value) is dict:
        inside = in_arguments or key == "kwargs"
        return {_plain(name, inside): _plain(item, inside, name) for name, item in value.items()}
    return (key == "id" and not in_arguments and reference_to(value)) or NOT_STORED


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.Node:
        looks_typed = not isinstance(untyped(Plain(text)), str)
        return self.represent_scalar("tag:yaml.org,2002:str", text, "'" if looks_typed else None)

    def represent_items(self, items: Any) -> yaml.Node:
        tag = TUPLE_TAG if isinstance(items, tuple) else "tag:yaml.org,2002:seq"
        flat = not any(isinstance(item, dict | list) for item in items)
        return self.represent_sequence(tag, items, flow_style=flat)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(list, _Dumper.represent_items)
_Dumper.add_representer(tuple, _Dumper.represent_items)
