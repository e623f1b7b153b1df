"""The distribution over a role's actions: masked categoricals and independent Gaussians."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

_SHORT_AXIS = 8
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
_TANH_LIMIT = 1 - 1e-6
"""A squashed value is clipped to this, so that its arctanh is finite."""


class ActionDistribution(NamedTuple):
    """A batch of B distributions over D discrete and C continuous action dimensions.

    Each discrete dimension is padded to N choices. Methods return a column for each dimension, with
    the discrete ones first.
    """

    log_p: Float[Array, "B D N"]
    """Zero, not minus infinity, where a choice is illegal, so that no gradient is NaN."""
    legal: Bool[Array, "#B D N"]
    mean: Float[Array, "B C"]
    log_std: Float[Array, "#B C"]

    @classmethod
    def create(
        cls,
        choices: tuple[int, ...],
        output: Float[Array, "B _"],
        log_std: Float[Array, "*B C"],
        mask: Bool[Array, "B _"] | None,
    ) -> "ActionDistribution":
        """Build it from a layer's `output`: each discrete dimension's logits, then the means."""
        logits = _pad_choices(choices, output[:, : sum(choices)])
        legal = jnp.asarray(np.arange(logits.shape[-1]) < np.array(choices)[:, None])[None]
        if mask is not None:
            legal &= _pad_choices(choices, mask)
        logits = jnp.where(legal, logits, -jnp.inf)
        logits -= jax.lax.stop_gradient(_max_last_axis(logits))[..., None]
        log_p = logits - jnp.log(sum_last_axis(jnp.exp(logits)))[..., None]
        mean = output[:, sum(choices) :]
        log_p = jnp.where(legal, log_p, 0.0)
        return cls(log_p=log_p, legal=legal, mean=mean, log_std=jnp.atleast_2d(log_std))

    def sample(self, noise: Float[Array, "B _"]) -> Float[Array, "B D+C"]:
        """Turn noise from `draw_noise` into actions. Zero noise gives the most likely ones."""
        rows, dims, widest = self.log_p.shape
        gumbel = noise[:, : dims * widest].reshape(rows, dims, widest)
        choice = jnp.argmax(jnp.where(self.legal, self.log_p + gumbel, -jnp.inf), axis=-1)
        value = self.mean + jnp.exp(self.log_std) * noise[:, dims * widest :]
        return jnp.concatenate([choice.astype(value.dtype), value], axis=1)

    def log_prob(self, action: Float[Array, "B D+C"]) -> Float[Array, "B D+C"]:
        _, dims, widest = self.log_p.shape
        chosen = action[:, :dims, None] == np.arange(widest, dtype=np.float32)[None, None]
        z = (action[:, dims:] - self.mean) * jnp.exp(-self.log_std)
        gaussian = -0.5 * z**2 - self.log_std - _LOG_SQRT_2PI
        return jnp.concatenate(
            [sum_last_axis(jnp.where(chosen, self.log_p, 0.0)), gaussian], axis=1
        )

    def entropy(self) -> Float[Array, "B D+C"]:
        gaussian = jnp.broadcast_to(self.log_std + 0.5 + _LOG_SQRT_2PI, self.mean.shape)
        return jnp.concatenate([self.discrete_entropy(), gaussian], axis=1)

    def discrete_entropy(self) -> Float[Array, "B D"]:
        return -sum_last_axis(jnp.exp(self.log_p) * self.log_p)

    def reparameterised(self, noise: Float[Array, "B C"]) -> tuple[Array, Array]:
        """Return a sample of the continuous values and its `log_prob`, both with gradients."""
        value = self.mean + jnp.exp(self.log_std) * noise
        return value, -0.5 * noise**2 - self.log_std - _LOG_SQRT_2PI

    def continuous_mode(self) -> Float[Array, "B C"]:
        """Return the continuous values of the deterministic action."""
        return self.mean

    def given_held_noise(self, held: Float[Array, "B C"], share: float) -> "ActionDistribution":
        """Return the distribution once it is known that `held` made `share` of the variance."""
        return self._replace(
            mean=self.mean + math.sqrt(share) * jnp.exp(self.log_std) * held,
            log_std=self.log_std + 0.5 * math.log1p(-share),
        )

    def per_row(self) -> tuple[Array, Array, Array]:
        """Return the arguments of `kl_to`, each with a full batch axis."""
        return self.log_p, self.mean, jnp.broadcast_to(self.log_std, self.mean.shape)

    def kl_to(self, log_p: Array, mean: Array, log_std: Array) -> Float[Array, "B D+C"]:
        """Return KL(this, other), given the other's parameters under the same mask."""
        categorical = sum_last_axis(jnp.exp(self.log_p) * (self.log_p - log_p))
        log_ratio = self.log_std - log_std
        z = (self.mean - mean) * jnp.exp(-log_std)
        gaussian = 0.5 * (jnp.expm1(2 * log_ratio) + z**2) - log_ratio
        return jnp.concatenate([categorical, gaussian], axis=1)

    def probabilities(self) -> Float[Array, "B D N"]:
        return jnp.where(self.legal, jnp.exp(self.log_p), 0.0)


class SquashedDistribution(ActionDistribution):
    """A distribution whose continuous values are the tanh of a Gaussian, and so are bounded."""

    def sample(self, noise: Float[Array, "B _"]) -> Float[Array, "B D+C"]:
        choice, raw = jnp.split(super().sample(noise), [self.log_p.shape[1]], axis=1)
        return jnp.concatenate([choice, jnp.tanh(raw)], axis=1)

    def log_prob(self, action: Float[Array, "B D+C"]) -> Float[Array, "B D+C"]:
        choice, value = jnp.split(action, [self.log_p.shape[1]], axis=1)
        raw = jnp.arctanh(jnp.clip(value, -_TANH_LIMIT, _TANH_LIMIT))
        unsquashed = super().log_prob(jnp.concatenate([choice, raw], axis=1))
        return unsquashed - jnp.concatenate([jnp.zeros_like(choice), _log_tanh_slope(raw)], axis=1)

    def entropy(self) -> Float[Array, "B D+C"]:
        """Return the entropy by Gauss-Hermite quadrature, because it has no closed form."""
        nodes, weights = np.array(np.polynomial.hermite_e.hermegauss(16), np.float32)
        raw = self.mean[..., None] + jnp.exp(self.log_std)[..., None] * nodes[None, None]
        correction = _log_tanh_slope(raw) @ (weights / weights.sum())
        return super().entropy().at[:, self.log_p.shape[1] :].add(correction)

    def reparameterised(self, noise: Float[Array, "B C"]) -> tuple[Array, Array]:
        raw, log_prob = super().reparameterised(noise)
        return jnp.tanh(raw), log_prob - _log_tanh_slope(raw)

    def continuous_mode(self) -> Float[Array, "B C"]:
        return jnp.tanh(self.mean)


def _log_tanh_slope(raw: Array) -> Array:
    """Return the log of tanh's derivative, in a form that is finite where tanh rounds to 1."""
    return 2 * (math.log(2) - raw - jax.nn.softplus(-2 * raw))


def sum_last_axis(values: Array) -> Array:
    return _fold(jnp.add, values) if values.shape[-1] <= _SHORT_AXIS else values.sum(-1)


def _max_last_axis(values: Array) -> Array:
    return _fold(jnp.maximum, values) if values.shape[-1] <= _SHORT_AXIS else values.max(-1)


def _fold(combine: Callable[[Array, Array], Array], values: Array) -> Array:
    """Reduce a short last axis with plain arithmetic. On the CPU, XLA's reduction is slower."""
    return functools.reduce(combine, (values[..., i] for i in range(values.shape[-1])))


def _pad_choices(choices: tuple[int, ...], flat: Array) -> Array:
    """Give each discrete dimension a row of N entries. The caller must mask the padding."""
    widest = max(choices, default=1)
    if all(n == widest for n in choices):
        return flat.reshape(len(flat), len(choices), widest)
    starts = np.cumsum((0, *choices[:-1]))
    return flat[:, np.minimum(starts[:, None] + np.arange(widest), sum(choices) - 1)]
