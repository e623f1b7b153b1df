"""Generative adversarial imitation (Ho and Ermon 2016, arXiv:1606.03476)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from podrace.core.spaces import Leaf, RoleSpec, Space
from podrace.nets.distributions import total
from podrace.nets.layers import Dense, Initializer
from podrace.nets.observations import Features, pixel_range
from podrace.nets.torsos import Torso
from podrace.rewards.base import Given, Metrics, Signal, SignalState, Steps

_EPSILON = 1e-7
_PENALTY_WEIGHT = 10.0
_LATENT, _INFORMATION, _BETA_STEP = 128, 0.5, 5e-4
_DEED = ("the action, and whether it ended the episode",)


class Discriminator(NamedTuple):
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
    """B of the policy's rows, and then B of the expert's."""

    obs: dict[str, Array]
    share: Float[Array, " B"]
    mix: Float[Array, " B"]
    noise: Float[Array, "3*B Z"] | None


class GAIL(Signal):
    """Rewards a step that a discriminator takes for the expert's.

    Its slope is held to 1 between the two kinds of row (Gulrajani et al., arXiv:1704.00028).
    With VAIL it sees through a noisy code of bounded information (Peng et al., arXiv:1810.00821).
    """

    NAME, ENDLESS = "gail", False
    METRICS = (
        "gail_loss",
        "gail_policy_estimate",
        "gail_expert_estimate",
        "gail_penalty",
        "gail_kl",
        "gail_beta",
    )

    @property
    def metric_names(self) -> tuple[str, ...]:
        return self.METRICS if self.settings.use_vail else self.METRICS[:-2]

    def reward(self, state: SignalState, given: Given, steps: Steps) -> Float[Array, " B"]:
        seen = self._seen(steps.obs, steps.action, steps.terminated)
        odds, _ = state.weights(self._features(state, seen), None)
        return -given.strength * jnp.log(_EPSILON + (1 - _EPSILON) * jax.nn.sigmoid(-odds))

    def learn(self, state: SignalState, given: Given, steps: Steps) -> tuple[SignalState, Metrics]:
        pairs = self._pairs(state, given.expert, steps)
        state = self._normalising(state, pairs.obs, jnp.tile(steps.share, 2) / 2)
        state, metrics = self._descend(state, given, pairs)
        if not self.settings.use_vail:
            return state, metrics
        beta = jnp.maximum(0, state.kept.beta + _BETA_STEP * (metrics["gail_kl"] - _INFORMATION))
        return state._replace(kept=state.kept._replace(beta=beta)), metrics | {"gail_beta": beta}

    def _inputs(self) -> RoleSpec:
        """The action goes in as one more leaf, of the kind that a reader leaves as it is."""
        if not self.settings.use_actions:
            return self.spec
        ones = np.ones(sum(self.spec.choices) + self.spec.continuous + 1, np.int8)
        deed = Leaf(_DEED, "multi_binary", ones.dtype, 0 * ones, ones)
        return RoleSpec(Space((*self.spec.observation, deed)), self.spec.action)

    def _seen(self, obs: dict[str, Any], action: Array, terminated: Array) -> dict[str, Array]:
        if self.settings.use_actions:
            deed = jnp.concatenate([self._actions(action), jnp.float32(terminated)[:, None]], 1)
            obs = obs | {self.reader.spec.observation.leaves[-1].name: deed}
        return self._own(obs)

    def _build(self, start: Initializer) -> tuple[Discriminator, _Kept]:
        encoder, vail = self._torso(start), self.settings.use_vail
        latent = start.dense(encoder.width, _LATENT, 0.1, mlagents=0.1) if vail else None
        head = start.dense(_LATENT if vail else encoder.width, 1, 0.2, mlagents=0.2)
        log_std = np.zeros(_LATENT, np.float32) if vail else None
        kept = _Kept(np.array(start.rng.integers(2**31), np.int32), np.zeros((), np.float32))
        return Discriminator(encoder, latent, log_std, head), kept

    def _pairs(self, state: SignalState, expert: Any, steps: Steps) -> _Pairs:
        def key(purpose: int) -> Array:
            words = jnp.stack([state.kept.seed ^ purpose, state.updates]).astype(jnp.uint32)
            return jax.random.wrap_key_data(words, impl="threefry2x32")

        rows, own, noise = len(steps.share), self.learners.own, None
        everyone = rows * self.learners.count
        where, mix = own(jax.random.uniform(key(0), (2 * everyone,))).reshape(2, rows)
        chosen = (where * len(expert[1])).astype(int)
        theirs = self._seen(*jax.tree.map(lambda it: it.take(chosen, 0, mode="clip"), expert))
        ours = self._seen(steps.obs, steps.action, steps.terminated)
        if self.settings.use_vail:
            noise = own(jax.random.normal(key(1), (3 * everyone * _LATENT,))).reshape(-1, _LATENT)
        obs = {name: jnp.concatenate([ours[name], theirs[name]]) for name in ours}
        return _Pairs(obs, steps.share, mix, noise)

    def _loss(
        self, weights: Discriminator, state: SignalState, data: _Pairs
    ) -> tuple[Array, Metrics]:
        features, share = self._features(state, data.obs), data.share
        noises = (None, None) if data.noise is None else jnp.split(data.noise, [2 * len(share)])
        odds, code = weights(features, noises[0])
        ours, theirs = odds.reshape(2, -1)
        metrics = {
            "gail_loss": share @ (jax.nn.softplus(ours) + jax.nn.softplus(-theirs)),
            "gail_policy_estimate": share @ jax.nn.sigmoid(ours),
            "gail_expert_estimate": share @ jax.nn.sigmoid(theirs),
            "gail_penalty": share @ self._penalty(weights, features, data.mix, noises[1]),
        }
        loss = metrics["gail_loss"] + metrics["gail_penalty"]
        if not self.settings.use_vail:
            return loss, metrics
        spread = jnp.sum(jnp.expm1(2 * weights.log_std) - 2 * weights.log_std)
        # The sum of the two sides' mean divergences, as in ML-Agents.
        kl = jnp.tile(share, 2) @ (total(code**2) + spread) / 2
        return loss + state.kept.beta * kl, metrics | {"gail_kl": kl}

    def _penalty(
        self, weights: Discriminator, features: Features, mix: Array, noise: Array | None
    ) -> Float[Array, " B"]:
        """The gradient is by what the network reads, with pixels from 0 to 1."""
        units = [pixel_range(image.leaf) for image in self.reader.images]

        def between(both: Array) -> Array:
            ours, theirs = jnp.split(jnp.float32(both), 2)
            return theirs + mix.reshape(-1, *[1] * (both.ndim - 1)) * (ours - theirs)

        def scaled(features: Features, power: int) -> Features:
            images = zip(features.images, units, strict=True)
            return features._replace(images=tuple(it * unit**power for it, unit in images))

        def estimate(point: Features) -> Array:
            return jax.nn.sigmoid(weights(scaled(point, 1), noise)[0]).sum()

        slopes = jax.tree.leaves(jax.grad(estimate)(scaled(jax.tree.map(between, features), -1)))
        squares = sum(total(jax.lax.collapse(it, 1) ** 2) for it in slopes if it.size)
        excess = jnp.sqrt(squares + _EPSILON) - 1
        return (
            _PENALTY_WEIGHT * (excess if self.settings.two_sided_penalty else excess.clip(0)) ** 2
        )
