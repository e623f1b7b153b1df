"""Synchronous advantage actor-critic (Mnih et al. 2016, arXiv:1602.01783)."""

import jax.numpy as jnp

from podrace.algorithms.objective import Estimate, Knobs, Trace
from podrace.algorithms.on_policy import OnPolicy
from podrace.algorithms.returns import gae
from podrace.config.algorithms import A2CConfig


class A2C(OnPolicy):
    """One gradient step on each batch. At `gae_lambda` 1, returns look to the round's end."""

    Settings = A2CConfig

    def estimate(self, trace: Trace, knobs: Knobs) -> Estimate:
        advantage = gae(*trace[:5], gamma=knobs["gamma"], lam=knobs["gae_lambda"])
        # A stale action counts for less if the policy has since moved away from it.
        return Estimate(advantage, jnp.minimum(trace.importance, 1), trace.value + advantage)
