"""Proximal policy optimisation (Schulman et al. 2017, arXiv:1707.06347)."""

import jax.numpy as jnp
from jaxtyping import Array

from podrace.algorithms.base import Knobs
from podrace.algorithms.on_policy import OnPolicy
from podrace.algorithms.policy_gradient.objective import Estimate, Trace
from podrace.algorithms.returns import gae
from podrace.config.algorithms import PPOConfig

MAX_IMPORTANCE = 100.0


class PPO(OnPolicy):
    """PPO with the decoupled objective (Hilton et al. 2021, arXiv:2110.00641).

    The clip holds the new policy near the one from before the update, and each transition is
    weighted by the ratio of that policy's probability to the acting policy's. For fresh data the
    weight is 1.
    """

    Settings = PPOConfig
    STEP_METRICS = (*OnPolicy.STEP_METRICS, "clip_fraction")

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
        weight = trace.importance.clip(max=MAX_IMPORTANCE)
        return Estimate(advantage, weight, target=trace.value + advantage)

    def surrogate(
        self, log_prob: Array, log_ratio: Array, advantage: Array, knobs: Knobs
    ) -> dict[str, Array]:
        ratio = jnp.exp(log_ratio)
        clipped = jnp.clip(ratio, 1 - knobs["clip_range"], 1 + knobs["clip_range"])
        return {
            "policy_loss": -jnp.minimum(ratio * advantage, clipped * advantage),
            "clip_fraction": (clipped != ratio).astype(jnp.float32),
        }
