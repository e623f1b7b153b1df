"""Generative adversarial imitation (Ho and Ermon 2016, arXiv:1606.03476)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from podrace.config.images import pixel_range
from podrace.core.spaces import Leaf, RoleSpec, Space
from podrace.nets.distributions import sum_last_axis
from podrace.nets.layers import Dense, Initializer
from podrace.nets.observations import Features
from podrace.nets.torsos import Torso
from podrace.rewards.base import Constants, Metrics, Signal, SignalState, Steps

_EPSILON = 1e-7
_PENALTY_WEIGHT = 10.0
_LATENT_SIZE = 128
_INFORMATION_LIMIT = 0.5
_BETA_STEP = 5e-4
_ACTION_LEAF_PATH = ("the action, and whether it ended the episode",)
_VAIL_METRICS = "gail_kl", "gail_beta"
_PLAIN_METRICS = "gail_loss", "gail_policy_estimate", "gail_expert_estimate", "gail_penalty"


class Discriminator(NamedTuple):
    """Tells an expert's steps from the policy's. `latent` and `log_std` are only for VAIL."""

    encoder: Torso
    latent: Dense | None
    log_std: Any
    head: Dense

    def __call__(self, features: Features, noise: Array | None) -> tuple[Array, Array]:
        """Return the log-odds that each row is an expert's, and the mean of its code."""
        code = mean = self.encoder(features)
        if self.latent is not None:
            mean = self.latent.after_mlp(code)
            code = mean if noise is None else mean + jnp.exp(self.log_std)[None] * noise
        return self.head.after_mlp(code)[:, 0], mean


class _Kept(NamedTuple):
    seed: Any
    beta: Any
    """VAIL's multiplier on the information in the code."""


class _Pairs(NamedTuple):
    """B rows of the policy's, and then B rows of the expert's."""

    obs: dict[str, Array]
    share: Float[Array, " B"]
    mix: Float[Array, " B"]
    """Where between the two rows of a pair the slope is penalised."""
    noise: Float[Array, "3*B Z"] | None


class GAIL(Signal):
    """Rewards a step that a discriminator mistakes for the expert's.

    The discriminator's slope between the two kinds of row is held to 1 (Gulrajani et al.,
    arXiv:1704.00028). With VAIL, it sees only a noisy code that holds a limited amount of
    information (Peng et al., arXiv:1810.00821).
    """

    NAME = "gail"
    ENDLESS = False
    METRICS = (*_PLAIN_METRICS, *_VAIL_METRICS)
    READS_NEXT_OBS = False

    @property
    def metric_names(self) -> tuple[str, ...]:
        return self.METRICS if self.settings.use_vail else _PLAIN_METRICS

    def reward(self, state: SignalState, constants: Constants, steps: Steps) -> Float[Array, " B"]:
        inputs = self._inputs(steps.obs, steps.action, steps.terminated)
        odds, _ = state.weights(self._features(state, inputs), None)
        return -constants.strength * jnp.log(_EPSILON + (1 - _EPSILON) * jax.nn.sigmoid(-odds))

    def learn(
        self, state: SignalState, constants: Constants, steps: Steps
    ) -> tuple[SignalState, Metrics]:
        pairs = self._draw_pairs(state, constants.expert, steps)
        state = self._update_moments(state, pairs.obs, jnp.tile(steps.share, 2) / 2)
        state, metrics = self._gradient_step(state, constants, pairs)
        if not self.settings.use_vail:
            return state, metrics
        excess = metrics["gail_kl"] - _INFORMATION_LIMIT
        beta = jnp.maximum(0, state.kept.beta + _BETA_STEP * excess)
        return state._replace(kept=state.kept._replace(beta=beta)), metrics | {"gail_beta": beta}

    def _input_spec(self) -> RoleSpec:
        """Add the action as one more leaf, of a kind that the preprocessor leaves unchanged."""
        if not self.settings.use_actions:
            return self.spec
        ones = np.ones(self.action_width + 1, np.int8)
        action_leaf = Leaf(_ACTION_LEAF_PATH, "multi_binary", ones.dtype, 0 * ones, ones)
        return RoleSpec(Space((*self.spec.observation, action_leaf)), self.spec.action)

    def _inputs(self, obs: dict[str, Any], action: Array, terminated: Array) -> dict[str, Array]:
        if self.settings.use_actions:
            columns = [self._encode_actions(action), jnp.float32(terminated)[:, None]]
            action_leaf = self.preprocessor.spec.observation.leaves[-1]
            obs = obs | {action_leaf.name: jnp.concatenate(columns, 1)}
        return self._select_inputs(obs)

    def _build(self, initializer: Initializer) -> tuple[Discriminator, _Kept]:
        encoder = self._make_torso(initializer)
        latent = log_std = None
        code_size = encoder.width
        if self.settings.use_vail:
            latent = initializer.dense(encoder.width, _LATENT_SIZE, 0.1, mlagents=0.1)
            log_std = np.zeros(_LATENT_SIZE, np.float32)
            code_size = _LATENT_SIZE
        head = initializer.dense(code_size, 1, 0.2, mlagents=0.2)
        seed = np.array(initializer.rng.integers(2**31), np.int32)
        kept = _Kept(seed, beta=np.zeros((), np.float32))
        return Discriminator(encoder, latent, log_std, head), kept

    def _draw_pairs(self, state: SignalState, expert: Any, steps: Steps) -> _Pairs:
        def key(purpose: int) -> Array:
            words = jnp.stack([state.kept.seed ^ purpose, state.updates]).astype(jnp.uint32)
            return jax.random.wrap_key_data(words, impl="threefry2x32")

        rows = len(steps.share)
        position, mix = jax.random.uniform(key(0), (2 * rows,)).reshape(2, rows)
        _, expert_actions, _ = expert
        chosen = (position * len(expert_actions)).astype(int)
        obs, action, terminated = jax.tree.map(lambda x: x.take(chosen, 0, mode="clip"), expert)
        of_expert = self._inputs(obs, action, terminated)
        of_policy = self._inputs(steps.obs, steps.action, steps.terminated)
        noise = None
        if self.settings.use_vail:
            noise = jax.random.normal(key(1), (3 * rows * _LATENT_SIZE,)).reshape(-1, _LATENT_SIZE)
        both = {name: jnp.concatenate([of_policy[name], of_expert[name]]) for name in of_policy}
        return _Pairs(both, steps.share, mix, noise)

    def _loss(
        self, weights: Discriminator, state: SignalState, data: _Pairs
    ) -> tuple[Array, Metrics]:
        features = self._features(state, data.obs)
        share = data.share
        code_noise = penalty_noise = None
        if data.noise is not None:
            code_noise, penalty_noise = jnp.split(data.noise, [2 * len(share)])
        odds, code = weights(features, code_noise)
        of_policy, of_expert = odds.reshape(2, -1)
        metrics = {
            "gail_loss": share @ (jax.nn.softplus(of_policy) + jax.nn.softplus(-of_expert)),
            "gail_policy_estimate": share @ jax.nn.sigmoid(of_policy),
            "gail_expert_estimate": share @ jax.nn.sigmoid(of_expert),
            "gail_penalty": share @ self._slope_penalty(weights, features, data.mix, penalty_noise),
        }
        loss = metrics["gail_loss"] + metrics["gail_penalty"]
        if not self.settings.use_vail:
            return loss, metrics
        variance_term = jnp.sum(jnp.expm1(2 * weights.log_std) - 2 * weights.log_std)
        # The sum of the two sides' mean divergences, as in ML-Agents.
        kl = jnp.tile(share, 2) @ (sum_last_axis(code**2) + variance_term) / 2
        return loss + state.kept.beta * kl, metrics | {"gail_kl": kl}

    def _slope_penalty(
        self, weights: Discriminator, features: Features, mix: Array, noise: Array | None
    ) -> Float[Array, " B"]:
        """Penalise the slope with respect to the network's inputs, with pixels from 0 to 1."""
        units = [pixel_range(image.leaf) for image in self.preprocessor.images]

        def interpolate(both: Array) -> Array:
            of_policy, of_expert = jnp.split(jnp.float32(both), 2)
            return of_expert + mix.reshape(-1, *[1] * (both.ndim - 1)) * (of_policy - of_expert)

        def scale_pixels(features: Features, power: int) -> Features:
            images = zip(features.images, units, strict=True)
            return features._replace(images=tuple(image * unit**power for image, unit in images))

        def estimate(point: Features) -> Array:
            odds, _ = weights(scale_pixels(point, 1), noise)
            return jax.nn.sigmoid(odds).sum()

        point = scale_pixels(jax.tree.map(interpolate, features), -1)
        slopes = [slope for slope in jax.tree.leaves(jax.grad(estimate)(point)) if slope.size]
        squares = sum(sum_last_axis(jax.lax.collapse(slope, 1) ** 2) for slope in slopes)
        excess = jnp.sqrt(squares + _EPSILON) - 1
        if not self.settings.two_sided_penalty:
            excess = excess.clip(0)
        return _PENALTY_WEIGHT * excess**2
