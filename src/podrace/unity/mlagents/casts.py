"""Casts a trainer file's values as ML-Agents does, with Python's `int`, `float` and `bool`."""

import typing
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from podrace.config.values import PlainScalar, Range, infer_types


@dataclass(frozen=True)
class Endless:
    """Marks a count for which a huge number means "never". Any number above `limit` becomes it."""

    limit: int


def cast_value(annotation: Any, value: Any) -> Any:
    """Return `value` as a field of this type gets it. What has no cast is left for validation."""
    parts = list(_parts_of(annotation))
    bounds = next((part for part in parts if isinstance(part, Range)), None)
    if bounds and isinstance(value, list):
        return [cast_value(annotation, item) for item in value]
    typed = infer_types(value) if isinstance(value, PlainScalar) else value
    if annotation is bool and (typed is None or isinstance(typed, int | float)):
        return bool(typed)
    turns_setting_off = value == "off" and type(None) in parts
    if bounds is None or turns_setting_off or not isinstance(typed, int | float):
        return value
    if isinstance(typed, bool):
        return int(typed)
    endless = next((part for part in parts if isinstance(part, Endless)), None)
    if endless and typed > endless.limit:
        return endless.limit
    if bounds.whole and typed % 1 > 0 and int(typed) >= bounds.low:
        return int(typed)
    return value


def _parts_of(annotation: Any) -> Iterator[Any]:
    """Yield a type, and all the types and annotations inside it."""
    yield annotation
    for argument in typing.get_args(annotation):
        yield from _parts_of(argument)
