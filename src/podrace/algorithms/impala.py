"""IMPALA (Espeholt et al. 2018, arXiv:1802.01561): an actor-critic built for stale data."""

import jax.numpy as jnp

from podrace.algorithms.base import Knobs
from podrace.algorithms.on_policy import OnPolicy
from podrace.algorithms.policy_gradient.objective import Estimate, Trace
from podrace.algorithms.returns import vtrace
from podrace.config.algorithms import ImpalaConfig


class Impala(OnPolicy):
    """One gradient step on each batch, with V-trace correcting both actor and critic."""

    Settings = ImpalaConfig

    def estimate(self, trace: Trace, knobs: Knobs) -> Estimate:
        target, advantage = vtrace(
            trace.reward,
            trace.value,
            trace.next_value,
            trace.terminated,
            trace.cut,
            trace.importance,
            gamma=knobs["gamma"],
            lam=knobs["gae_lambda"],
            rho_clip=knobs["rho_clip"],
            trace_clip=knobs["trace_clip"],
        )
        return Estimate(advantage, jnp.minimum(trace.importance, knobs["rho_clip"]), target)
