"""Adds an algorithm: Simple Policy Optimization (Xie et al. 2025, arXiv:2401.16025).

    podrace train CartPole-v1 --target-return 475 --set algorithm.name=examples/own_algorithm.py:SPO

It gets every placement, memory, self-play, resuming and export from the class that it extends.
"""

import jax.numpy as jnp
from jax import Array

from podrace.extend.algorithms import Estimate, Knobs, OnPolicy, Positive, PPOConfig, Trace, gae


class SPO(OnPolicy):
    """Where PPO ignores a ratio that has gone too far, this pulls it back."""

    class Settings(PPOConfig):
        reach: Positive = 0.2
        """How far from 1 a ratio of probabilities is meant to go."""

    STEP_METRICS = (*OnPolicy.STEP_METRICS, "ratio_distance")

    def estimate(self, trace: Trace, knobs: Knobs) -> Estimate:
        """Runs once on the whole batch. `knobs` holds every setting that is a real number."""
        advantage = gae(
            trace.reward,
            trace.value,
            trace.next_value,
            trace.terminated,
            trace.cut,
            gamma=knobs["gamma"],
            lam=knobs["gae_lambda"],
        )
        weight = jnp.minimum(trace.importance, 2.0)  # It is 1 unless the step is stale.
        return Estimate(advantage, weight, target=trace.value + advantage)

    def surrogate(
        self, log_prob: Array, log_ratio: Array, advantage: Array, knobs: Knobs
    ) -> dict[str, Array]:
        """Runs on each minibatch. The loss is least at a ratio of 1 + reach * sign(advantage)."""
        ratio = jnp.exp(log_ratio)
        pull = jnp.abs(advantage) * (ratio - 1) ** 2 / (2 * knobs["reach"])
        return {"policy_loss": pull - ratio * advantage, "ratio_distance": jnp.abs(ratio - 1)}
