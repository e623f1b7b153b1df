"""The score that a study's runs must reach, and how long a run took to reach it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from podrace.config.layers import Layer, python_layer

MEAN_RETURN = "mean_return"
MetricsRow = Mapping[str, Any]


class TimeToScore(NamedTuple):
    """When a run first reached a score. Both fields are infinite if it never did."""

    seconds: float = math.inf
    env_steps: float = math.inf


class Goal(NamedTuple):
    """A score that one of a run's metrics must reach."""

    statistic: str
    score: float
    window: int
    """The number of training episodes that a mean is taken over."""

    def stop_layer(self) -> Layer:
        """Return the settings that stop a run when it reaches the score."""
        if self.statistic == MEAN_RETURN:
            stop = {MEAN_RETURN: self.score, "window": self.window}
            return python_layer("the score (see --statistic)", {"stop": stop})
        rule = f"{self.statistic} >= {self.score!r}"
        return python_layer("--statistic", {"stop": {MEAN_RETURN: None, "when": [rule]}})

    def values(self, metrics: Sequence[MetricsRow]) -> list[float]:
        """Return the statistic's value in each round that has one."""
        return [row[self.statistic] for row in metrics if row.get(self.statistic) is not None]

    def time_to_score(self, metrics: Sequence[MetricsRow]) -> TimeToScore:
        """Find the first round that reached the score.

        A mean over training episodes counts only once its window is full.
        """
        episodes_key = self._episodes_key()
        for row in metrics:
            if episodes_key and row.get(episodes_key, 0) < self.window:
                continue
            value = row.get(self.statistic)
            if value is not None and value >= self.score:
                return TimeToScore(row["seconds"], row["env_steps"])
        return TimeToScore()

    def _episodes_key(self) -> str | None:
        """Return the metric that counts the training episodes behind the statistic, if any."""
        prefix, marker, _ = self.statistic.partition("info/")
        if not marker:
            prefix, marker, _ = self.statistic.rpartition("mean_")
        return f"{prefix}episodes" if marker and prefix != "eval/" else None
