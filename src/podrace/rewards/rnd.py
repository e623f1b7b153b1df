"""Random network distillation (Burda et al. 2018, arXiv:1810.12894)."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from podrace.nets.distributions import sum_last_axis
from podrace.nets.layers import Initializer
from podrace.nets.torsos import Torso
from podrace.rewards.base import Constants, Metrics, Signal, SignalState, Steps


class RND(Signal):
    """Rewards reaching an observation on which a network has not learned to copy a random one."""

    NAME = "rnd"
    ENDLESS = True
    METRICS = ("rnd_loss",)

    def reward(self, state: SignalState, constants: Constants, steps: Steps) -> Float[Array, " B"]:
        novelty = self._novelty(state.weights, state, steps)
        return jnp.where(state.updates > 0, constants.strength * novelty, 0.0)

    def _build(self, initializer: Initializer) -> tuple[Torso, Torso]:
        predictor = self._make_torso(initializer)
        frozen_target = self._make_torso(initializer)
        return predictor, frozen_target

    def _novelty(self, weights: Torso, state: SignalState, steps: Steps) -> Array:
        features = self._features(state, steps.next_obs)
        return sum_last_axis((weights(features) - state.kept(features)) ** 2)

    def _loss(self, weights: Torso, state: SignalState, data: Steps) -> tuple[Array, Metrics]:
        loss = data.share @ self._novelty(weights, state, data)
        return loss, {"rnd_loss": loss}
