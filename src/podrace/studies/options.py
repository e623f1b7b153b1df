"""Reads the numeric options of `scale` and `tune`, which may be numbers or text."""

import re
from collections.abc import Sequence
from typing import Any

from podrace.config.values import Range
from podrace.core.errors import InputError

_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


def read_number(value: Any, name: str, allowed: Range) -> Any:
    """Convert `value` to a number in the allowed range. An error calls it `name`."""
    try:
        return allowed.convert(value.strip() if isinstance(value, str) else value)
    except ValueError as error:
        raise InputError(f"{name} {error}; it is {value!r}.") from None


def read_scores(scores: Sequence[Any] | None, default: float | None) -> list[float]:
    """Return the distinct scores, lowest first."""
    if scores is None and default is not None:
        return [default]
    if not isinstance(scores, list | tuple) or not scores:
        raise InputError("List the mean returns to reach, as in --scores 200,475.")
    return sorted({read_number(score, "Each of --scores", Range()) for score in scores})


def read_budget(budget: float | str) -> float:
    """Convert a time such as 90 or "10m" to seconds."""
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]*)\s*", str(budget).lower())
    if not match or match[2] not in _SECONDS_PER_UNIT or not float(match[1]):
        raise InputError(f"--budget must be a time such as 90s, 10m or 2h; it is {budget!r}.")
    return float(match[1]) * _SECONDS_PER_UNIT[match[2]]
