"""The intrinsic curiosity module (Pathak et al. 2017, arXiv:1705.05363)."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from podrace.nets.distributions import ActionDistribution, total
from podrace.nets.layers import MLP, Dense, Initializer
from podrace.nets.torsos import Torso
from podrace.rewards.base import Given, Metrics, Signal, SignalState, Steps

_WIDTH = 256
_FORWARD_WEIGHT, _INVERSE_WEIGHT = 2.0, 8.0


class Models(NamedTuple):
    encoder: Torso
    forward: MLP
    next_code: Dense
    inverse: MLP
    action: Dense


class Curiosity(Signal):
    """Rewards a step whose outcome was hard to predict, up to 1.

    Outcomes are compared in a code that is trained to reveal the action between two observations,
    so it has no cause to hold what the agent cannot affect.
    """

    NAME, ENDLESS = "curiosity", True
    METRICS = "curiosity_forward_loss", "curiosity_inverse_loss"

    def reward(self, state: SignalState, given: Given, steps: Steps) -> Float[Array, " B"]:
        surprise, _ = self._surprise(state.weights, state, steps)
        return jnp.where(state.updates > 0, jnp.minimum(given.strength * surprise, 1.0), 0.0)

    def _build(self, start: Initializer) -> tuple[Models, None]:
        encoder, actions = self._torso(start), self.action_width
        forward = MLP((encoder.width + actions, _WIDTH), "silu", start)
        inverse = MLP((2 * encoder.width, _WIDTH), "silu", start)
        next_code, action = (start.dense(_WIDTH, n, 0.1) for n in (encoder.width, actions))
        return Models(encoder, forward, next_code, inverse, action), None

    def _surprise(self, models: Models, state: SignalState, steps: Steps) -> tuple[Array, Array]:
        """Return the error of the predicted code, and the two true codes side by side."""
        now, then = (
            models.encoder(self._features(state, it)) for it in (steps.obs, steps.next_obs)
        )
        hidden = models.forward(jnp.concatenate([now, self._actions(steps.action)], axis=1))
        error = models.next_code.after_mlp(hidden) - then
        return total(error**2) / 2, jnp.concatenate([now, then], axis=1)

    def _loss(self, weights: Models, state: SignalState, data: Steps) -> tuple[Array, Metrics]:
        surprise, codes = self._surprise(weights, state, data)
        choices, output = self.spec.choices, weights.action.after_mlp(weights.inverse(codes))
        guess = ActionDistribution.create(choices, output, jnp.zeros(self.spec.continuous), None)
        values = self._actions(data.action)[:, sum(choices) :]
        errors = [-guess.log_prob(data.action)[:, : len(choices)], (guess.mean - values) ** 2]
        forward, inverse = data.share @ surprise, data.share @ total(jnp.concatenate(errors, 1))
        metrics = dict(zip(self.METRICS, (forward, inverse), strict=True))
        return _FORWARD_WEIGHT * forward + _INVERSE_WEIGHT * inverse, metrics
