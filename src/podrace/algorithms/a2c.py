"""Synchronous advantage actor-critic (Mnih et al. 2016, arXiv:1602.01783)."""

import jax.numpy as jnp

from podrace.algorithms.base import Knobs
from podrace.algorithms.on_policy import OnPolicy
from podrace.algorithms.policy_gradient.objective import Estimate, Trace
from podrace.algorithms.returns import gae
from podrace.config.algorithms import A2CConfig


class A2C(OnPolicy):
    """One gradient step on each batch. At `gae_lambda` 1, returns look to the round's end."""

    Settings = A2CConfig

    def estimate(self, trace: Trace, knobs: Knobs) -> Estimate:
        advantage = gae(
            trace.reward,
            trace.value,
            trace.next_value,
            trace.terminated,
            trace.cut,
            gamma=knobs["gamma"],
            lam=knobs["gae_lambda"],
        )
        # A stale action counts for less if the policy has since moved away from it.
        weight = jnp.minimum(trace.importance, 1)
        return Estimate(advantage, weight, target=trace.value + advantage)
