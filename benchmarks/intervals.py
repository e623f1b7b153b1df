"""Geometric means with 95% intervals, and the verdict on two contenders.

The intervals are Student's, on logarithms. With so few turns, a bootstrap's would be too narrow.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy import stats

CONFIDENCE = 0.95
Verdict = Literal["faster", "level", "slower", "unknown"]


class Estimate(NamedTuple):
    mean: float
    interval: tuple[float, float] | None
    """A single value has none."""

    def text(self, digits: int = 0) -> str:
        mean = f"{self.mean:,.{digits}f}"
        if self.interval is None:
            return mean
        low, high = self.interval
        return f"{mean} ({low:,.{digits}f} to {high:,.{digits}f})"


def estimate(values: Sequence[float]) -> Estimate:
    mean = float(stats.gmean(values))
    if len(values) < 2:
        return Estimate(mean, None)
    factors = np.exp(
        stats.sem(np.log(values)) * np.array(stats.t.interval(CONFIDENCE, len(values) - 1))
    )
    return Estimate(mean, (mean * factors[0], mean * factors[1]))


def ratio(above: Sequence[float], below: Sequence[float]) -> Estimate:
    """Divide turn by turn, so that a drift in the machine's speed cancels."""
    return estimate([first / second for first, second in zip(above, below, strict=True)])


def verdict(speeds: Sequence[float], other_speeds: Sequence[float]) -> Verdict:
    """Say what the first contender is. Overlapping intervals are level, whatever the ratio's is."""
    ours = estimate(speeds).interval
    theirs = estimate(other_speeds).interval
    if ours is None or theirs is None:
        return "unknown"
    if ours[0] > theirs[1]:
        return "faster"
    if ours[1] < theirs[0]:
        return "slower"
    return "level"
