"""The statistics with which observations are standardised."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from podrace.core import spaces
from podrace.core.spaces import Arrays, Leaf

_PREFIX = "acting.observations"
LEAST_VARIANCE_NAME = f"{_PREFIX}.least_variance"
LEAST_VARIANCE = 1e-24
FIXED_FLOOR = 1e-8
"""The `least_variance` of a checkpoint that does not store one."""


def floored(mean: Any, variance: Any, least_variance: Any, xp: Any = np) -> Any:
    """Return a variance that is safe to divide by. `xp` is NumPy or `jax.numpy`.

    The floor shrinks with the variance, so a feature in tiny units is standardised like any other.
    It stays above the rounding errors of float32, which would otherwise be taken for a signal.
    """
    floor = xp.maximum(1e-2 * variance, (1e-6 * mean) ** 2 + least_variance)
    return variance + xp.minimum(floor, FIXED_FLOOR)


class RunningMoments(NamedTuple):
    """Running statistics of Box observations, in 64 bits so that they never saturate."""

    seen: spaces.Array
    """The number of observations so far."""
    mean: spaces.Array
    variance: spaces.Array
    least_variance: spaces.Array = np.array(LEAST_VARIANCE)
    """See `floored`. It is stored, so that a policy always acts as it was trained to."""

    @classmethod
    def initial(cls, leaves: Sequence[Leaf]) -> "RunningMoments":
        size = sum(leaf.size for leaf in leaves)
        return cls(seen=np.zeros((), np.int64), mean=np.zeros(size), variance=np.ones(size))

    def including(self, leaves: Sequence[Leaf], obs: Arrays) -> "RunningMoments":
        """Return the statistics after one more batch of observations."""
        boxes = [obs[leaf.name] for leaf in leaves]
        if not boxes:
            return self
        rows = len(boxes[0])
        columns = np.concatenate([box.reshape(rows, -1).T for box in boxes], dtype=np.float64)
        columns = np.ascontiguousarray(columns)
        return self.merged(
            RunningMoments(np.asarray(rows), columns.mean(axis=1), columns.var(axis=1))
        )

    def merged(self, other: "RunningMoments") -> "RunningMoments":
        """Combine two sets of statistics (Chan et al. 1979). No variance term can be negative."""
        if not other.seen:
            return self
        seen = np.asarray(self.seen + other.seen)
        share = other.seen / seen
        delta = other.mean - self.mean
        variance = (1 - share) * (self.variance + share * delta**2) + share * other.variance
        return self._replace(seen=seen, mean=self.mean + share * delta, variance=variance)

    def scaling(self) -> spaces.Array:
        """Return two rows: the mean to subtract, and the factor to multiply by afterwards."""
        variance = floored(self.mean, self.variance, self.least_variance)
        return np.stack([self.mean, 1 / np.sqrt(variance)]).astype(np.float32)


def saved_scaling(weights: Arrays) -> spaces.Array:
    """Return the `scaling` of the statistics that are among an actor's arrays."""
    weights = {LEAST_VARIANCE_NAME: np.array(FIXED_FLOOR)} | weights
    return RunningMoments(
        *(weights[f"{_PREFIX}.{name}"] for name in RunningMoments._fields)
    ).scaling()
