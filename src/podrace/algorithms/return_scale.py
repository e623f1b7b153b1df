"""The number by which a replay learner divides its rewards (Lee et al. 2025, arXiv:2502.15280)."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from podrace.core.spaces import Array, Arrays
from podrace.core.transitions import Transitions
from podrace.nets.choice_values import LARGEST_VALUE
from podrace.nets.model import RETURN_SCALE

_MOMENTS = "return_moments"
_SMALLEST_SCALE = 1e-30
_LONGEST_HORIZON = 1000


@dataclass(frozen=True)
class ReturnScale:
    """Statistics of each agent's discounted sum of its rewards so far.

    The scale is the deviation of those sums, or larger if the largest of them would then not fit
    between a categorical critic's atoms. A sum goes on past a time limit, as a value does.
    """

    count: float = 0.0
    mean: float = 0.0
    variance: float = 0.0
    largest: float = 0.0
    running: dict[tuple[int, int], float] = field(default_factory=dict)
    """The sum of each env and slot."""

    @property
    def scale(self) -> float:
        return float(scale_of(self.variance, self.largest))

    def including(self, transitions: Transitions, reward: Array, gamma: float) -> "ReturnScale":
        """Return the statistics after these transitions, which paid `reward`."""
        running = dict(self.running)
        gamma = bounded_discount(gamma)
        agents = zip(transitions.env.tolist(), transitions.slot.tolist(), strict=True)
        steps = zip(agents, reward.tolist(), transitions.terminated.tolist(), strict=True)
        sums = np.empty(len(transitions))
        for row, (agent, paid, terminated) in enumerate(steps):
            sums[row] = total = gamma * running.get(agent, 0.0) + paid
            running[agent] = 0.0 if terminated else total

        count = self.count + len(sums)
        share = len(sums) / count
        delta = float(sums.mean()) - self.mean
        return ReturnScale(
            count=count,
            mean=self.mean + share * delta,
            variance=(1 - share) * (self.variance + share * delta**2) + share * float(sums.var()),
            largest=max(self.largest, float(np.abs(sums).max())),
            running=running,
        )

    def covering(self, reward: Array, terminated: Array, gamma: float) -> "ReturnScale":
        """Make room for the value of each reward, if it were paid at every step until the end."""
        horizon = 1 / max(1 - gamma, 1 / _LONGEST_HORIZON)
        values = np.abs(reward) * np.where(terminated, 1, horizon)
        return replace(self, largest=max(self.largest, float(values.max())))

    def to_arrays(self) -> Arrays:
        moments = np.array([self.count, self.mean, self.variance, self.largest])
        return {RETURN_SCALE: np.array(self.scale), _MOMENTS: moments}

    @classmethod
    def from_arrays(cls, weights: Arrays) -> "ReturnScale":
        """Start again if the weights were learned without a scale."""
        if _MOMENTS not in weights:
            return cls()
        count, mean, variance, largest = weights[_MOMENTS].tolist()
        return cls(count=count, mean=mean, variance=variance, largest=largest)


def scale_of(variance: Any, largest: Any, xp: Any = np) -> Any:
    """`xp` is NumPy or `jax.numpy`."""
    return xp.maximum(xp.maximum(xp.sqrt(variance), largest / LARGEST_VALUE), _SMALLEST_SCALE)


def bounded_discount(gamma: float) -> float:
    """Return the discount of the sums, which must not grow without end."""
    return min(gamma, 1 - 1 / _LONGEST_HORIZON)
