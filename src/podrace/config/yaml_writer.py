"""Writes a resolved Config so that reading it back gives the same one."""

from typing import Any

import numpy as np
import yaml

from podrace.config.schema import Config
from podrace.config.values import Plain, untyped
from podrace.core.references import reference_to

NOT_STORED = "<not stored>"
"""Stands for an env that no file can describe, such as a lambda."""


class _NotStorable(Exception):
    pass


def to_data(config: Config) -> dict[str, Any]:
    """Return a config as JSON-like data."""
    data = config.model_dump()
    try:
        data["env"] = _plain(data["env"])
    except _NotStorable:
        data["env"] = {"id": NOT_STORED}
    return _plain(data)


def to_yaml(config: Config) -> str:
    return yaml.dump(to_data(config), Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (bool, int, float):
        return value
    if type(value) in (str, Plain):
        return str(value)
    if type(value) in (list, tuple):
        return [_plain(item) for item in value]
    if type(value) is dict:
        return {_plain(key): _entry(key, item) for key, item in value.items()}
    raise _NotStorable


def _entry(key: Any, value: Any) -> Any:
    reference = reference_to(value) if key == "id" and callable(value) else None
    return reference or _plain(value)


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.Node:
        looks_typed = not isinstance(untyped(Plain(text)), str)
        return self.represent_scalar("tag:yaml.org,2002:str", text, "'" if looks_typed else None)

    def represent_items(self, items: list[Any]) -> yaml.Node:
        flat = not any(isinstance(item, dict | list) for item in items)
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=flat)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(list, _Dumper.represent_items)
