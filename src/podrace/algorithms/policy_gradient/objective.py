"""The two functions that tell one policy-gradient algorithm from another, and their data."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jaxtyping import Array, Bool, Float

from podrace.algorithms.base import Knobs, Metrics


class Trace(NamedTuple):
    """A whole batch, with the values and probabilities that the weights gave before the update."""

    reward: Float[Array, " T"]
    value: Float[Array, " T"]
    next_value: Float[Array, " T"]
    terminated: Bool[Array, " T"]
    cut: Bool[Array, " T"]
    """True where a return must not look at the next row."""
    importance: Float[Array, " T"]
    """Each action's probability now, divided by its probability when it was chosen."""
    baseline: Float[Array, " T"] | None = None
    """The return to expect given the teammates' actions, if the critic estimates that."""


class Estimate(NamedTuple):
    """What the actor and the critic learn from, for each row of a batch."""

    advantage: Float[Array, " T"]
    """The update standardises this, and then multiplies it by `weight`."""
    weight: Float[Array, " T"]
    target: Float[Array, " T"]
    """The critic's target, in reward units."""


class Objective(NamedTuple):
    """Two pure functions. `OnPolicy` describes them, in its methods of the same names."""

    estimate: Callable[[Trace, Knobs], Estimate]
    surrogate: Callable[[Array, Array, Array, Knobs], Metrics]


def kl_estimate(log_ratio: Float[Array, " T"]) -> Float[Array, " T"]:
    """Return numbers, never negative, whose mean is an unbiased estimate of KL(old, new)."""
    xp: Any = log_ratio.__array_namespace__()
    return xp.expm1(log_ratio) - log_ratio
