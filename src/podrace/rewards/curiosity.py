"""The intrinsic curiosity module (Pathak et al. 2017, arXiv:1705.05363)."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from podrace.nets.distributions import ActionDistribution, sum_last_axis
from podrace.nets.layers import Body, Dense, Initializer, make_mlp
from podrace.nets.torsos import Torso
from podrace.rewards.base import Constants, Metrics, Signal, SignalState, Steps

_HIDDEN = (256,)
_FORWARD_WEIGHT = 2.0
_INVERSE_WEIGHT = 8.0


class CuriosityNetworks(NamedTuple):
    """An encoder, a forward model with its head, and an inverse model with its head."""

    encoder: Torso
    forward: Body
    next_code: Dense
    inverse: Body
    action: Dense


class Curiosity(Signal):
    """Rewards a step whose outcome was hard to predict. The reward is at most 1.

    Outcomes are compared as codes. The encoder is trained to reveal the action between two
    observations, so it has no reason to keep what the agent cannot affect.
    """

    NAME = "curiosity"
    ENDLESS = True
    METRICS = "curiosity_forward_loss", "curiosity_inverse_loss"

    def reward(self, state: SignalState, constants: Constants, steps: Steps) -> Float[Array, " B"]:
        error, _ = self._prediction_error(state.weights, state, steps)
        return jnp.where(state.updates > 0, jnp.minimum(constants.strength * error, 1.0), 0.0)

    def _build(self, initializer: Initializer) -> tuple[CuriosityNetworks, None]:
        config = self.network.model_copy(update={"activation": "silu"})
        encoder = self._make_torso(initializer)
        forward = make_mlp(config, encoder.width + self.action_width, _HIDDEN, initializer)
        inverse = make_mlp(config, 2 * encoder.width, _HIDDEN, initializer)
        networks = CuriosityNetworks(
            encoder=encoder,
            forward=forward,
            next_code=initializer.dense(forward.width, encoder.width, 0.1),
            inverse=inverse,
            action=initializer.dense(inverse.width, self.action_width, 0.1),
        )
        return networks, None

    def _prediction_error(
        self, networks: CuriosityNetworks, state: SignalState, steps: Steps
    ) -> tuple[Array, Array]:
        """Return the error of the predicted code, and the two true codes side by side."""
        code = networks.encoder(self._features(state, steps.obs))
        next_code = networks.encoder(self._features(state, steps.next_obs))
        action = self._encode_actions(steps.action)
        hidden = networks.forward(jnp.concatenate([code, action], axis=1))
        error = networks.next_code.after_mlp(hidden) - next_code
        return sum_last_axis(error**2) / 2, jnp.concatenate([code, next_code], axis=1)

    def _loss(
        self, weights: CuriosityNetworks, state: SignalState, data: Steps
    ) -> tuple[Array, Metrics]:
        choices = self.spec.choices
        forward_error, codes = self._prediction_error(weights, state, data)
        output = weights.action.after_mlp(weights.inverse(codes))
        guess = ActionDistribution.create(choices, output, jnp.zeros(self.spec.continuous), None)
        values = self._encode_actions(data.action)[:, sum(choices) :]
        errors = [-guess.log_prob(data.action)[:, : len(choices)], (guess.mean - values) ** 2]
        forward = data.share @ forward_error
        inverse = data.share @ sum_last_axis(jnp.concatenate(errors, 1))
        metrics = {"curiosity_forward_loss": forward, "curiosity_inverse_loss": inverse}
        return _FORWARD_WEIGHT * forward + _INVERSE_WEIGHT * inverse, metrics
