"""What a study's runs must reach."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from podrace.config.layers import Layer, python_layer
from podrace.config.values import Range
from podrace.core.errors import InputError

RETURN = "mean_return"
Rows = Sequence[Mapping[str, Any]]


class Arrival(NamedTuple):
    seconds: float = math.inf
    env_steps: float = math.inf


class Goal(NamedTuple):
    statistic: str
    score: float
    window: int

    def layer(self) -> Layer:
        if self.statistic == RETURN:
            return python_layer("the score (see --statistic)", {"stop": {RETURN: self.score}})
        rule = f"{self.statistic} >= {self.score!r}"
        return python_layer("--statistic", {"stop": {RETURN: None, "when": [rule]}})

    def values(self, metrics: Rows) -> list[float]:
        return [row[self.statistic] for row in metrics if row.get(self.statistic) is not None]

    def arrival(self, metrics: Rows) -> Arrival:
        """A mean over training episodes counts only once its window is full."""
        whose, info, _ = self.statistic.partition("info/")
        whose, mean = (whose, info) if info else self.statistic.rpartition("mean_")[:2]
        for row in metrics:
            full = not mean or whose == "eval/" or row.get(f"{whose}episodes", 0) >= self.window
            if full and (value := row.get(self.statistic)) is not None and value >= self.score:
                return Arrival(row["seconds"], row["env_steps"])
        return Arrival()


def read_number(value: Any, name: str, allowed: Range) -> Any:
    try:
        return allowed.convert(value.strip() if isinstance(value, str) else value)
    except ValueError as error:
        raise InputError(f"{name} {error}; it is {value!r}.") from None
