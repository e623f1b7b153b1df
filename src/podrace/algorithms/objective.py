"""All that tells one policy-gradient algorithm from another."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

Knobs = Mapping[str, Array]
"""The algorithm's settings, by name. They are arguments, so that a change needs no compiling."""


class Trace(NamedTuple):
    """A whole batch, as judged by the weights from before the update."""

    reward: Float[Array, " T"]
    value: Float[Array, " T"]
    next_value: Float[Array, " T"]
    terminated: Bool[Array, " T"]
    cut: Bool[Array, " T"]
    importance: Float[Array, " T"]
    """Each action's probability now, over that under the weights that chose it."""
    baseline: Float[Array, " T"] | None = None
    """The return to expect given the teammates' actions, if the critic has one."""


class Estimate(NamedTuple):
    advantage: Float[Array, " T"]
    """It is standardised, and then multiplied by `weight`."""
    weight: Float[Array, " T"]
    target: Float[Array, " T"]
    """For the critic, in reward units."""


class Objective(Protocol):
    def estimate(self, trace: Trace, knobs: Knobs) -> Estimate: ...

    def surrogate(
        self, log_prob: Array, log_ratio: Array, advantage: Array, knobs: Knobs
    ) -> dict[str, Float[Array, "B _"]]:
        """Return each row's `policy_loss`, and any other metric. Columns are averaged.

        `log_ratio` is `log_prob` less what it was before the update.
        """
        ...


def kl_estimate(log_ratio: Float[Array, " T"]) -> Float[Array, " T"]:
    """Its mean is an unbiased estimate of KL(old, new), and it is never negative."""
    return jnp.expm1(log_ratio) - log_ratio
