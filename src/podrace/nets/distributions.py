"""The distribution over a role's actions: masked categoricals beside independent Gaussians."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from podrace.core import spaces

_SHORT_AXIS = 8
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
_INSIDE = 1 - 1e-6
LOG_STD_RANGE = -20.0, 2.0
"""Of a deviation that depends on the observation."""


class ActionDistribution(NamedTuple):
    """A batch of B rows, with D discrete dimensions padded to N choices, and C continuous ones.

    Every method works per action dimension, the discrete ones first.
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
        """`output` holds each dimension's logits in turn, then the means."""
        logits = _pad(choices, output[:, : sum(choices)])
        legal = jnp.asarray(np.arange(logits.shape[-1]) < np.array(choices)[:, None])[None]
        if mask is not None:
            legal &= _pad(choices, mask)
        logits = jnp.where(legal, logits, -jnp.inf)
        logits -= jax.lax.stop_gradient(_over_last_axis(jnp.maximum, logits))[..., None]
        log_p = logits - jnp.log(total(jnp.exp(logits)))[..., None]
        mean = output[:, sum(choices) :]
        return cls(jnp.where(legal, log_p, 0.0), legal, mean, jnp.atleast_2d(log_std))

    def sample(self, noise: Float[Array, "B _"]) -> Float[Array, "B D+C"]:
        """Apply `draw_noise`'s noise. With zeros instead, this is the most likely action."""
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
        return jnp.concatenate([total(jnp.where(chosen, self.log_p, 0.0)), gaussian], axis=1)

    def entropy(self) -> Float[Array, "B D+C"]:
        gaussian = jnp.broadcast_to(self.log_std + 0.5 + _LOG_SQRT_2PI, self.mean.shape)
        return jnp.concatenate([self.discrete_entropy(), gaussian], axis=1)

    def discrete_entropy(self) -> Float[Array, "B D"]:
        return -total(jnp.exp(self.log_p) * self.log_p)

    def reparameterised(self, noise: Float[Array, "B C"]) -> tuple[Array, Array]:
        """Return a sample of the continuous values and its `log_prob`, both with gradients."""
        value = self.mean + jnp.exp(self.log_std) * noise
        return value, -0.5 * noise**2 - self.log_std - _LOG_SQRT_2PI

    def per_row(self) -> tuple[Array, Array, Array]:
        """Return all that `kl_to` needs, with a row for each of the batch's."""
        return self.log_p, self.mean, jnp.broadcast_to(self.log_std, self.mean.shape)

    def kl_to(self, log_p: Array, mean: Array, log_std: Array) -> Float[Array, "B D+C"]:
        """Return KL(this, other), given the other's `per_row` under the same mask."""
        categorical = total(jnp.exp(self.log_p) * (self.log_p - log_p))
        log_ratio, z = self.log_std - log_std, (self.mean - mean) * jnp.exp(-log_std)
        gaussian = 0.5 * (jnp.expm1(2 * log_ratio) + z**2) - log_ratio
        return jnp.concatenate([categorical, gaussian], axis=1)

    def probabilities(self) -> Float[Array, "B D N"]:
        return jnp.where(self.legal, jnp.exp(self.log_p), 0.0)


class Squashed(ActionDistribution):
    """Each continuous value is the tanh of its Gaussian, so it lies between the bounds."""

    def sample(self, noise: Float[Array, "B _"]) -> Float[Array, "B D+C"]:
        choice, raw = jnp.split(super().sample(noise), [self.log_p.shape[1]], axis=1)
        return jnp.concatenate([choice, jnp.tanh(raw)], axis=1)

    def log_prob(self, action: Float[Array, "B D+C"]) -> Float[Array, "B D+C"]:
        choice, value = jnp.split(action, [self.log_p.shape[1]], axis=1)
        raw = jnp.arctanh(jnp.clip(value, -_INSIDE, _INSIDE))
        unsquashed = super().log_prob(jnp.concatenate([choice, raw], axis=1))
        return unsquashed - jnp.concatenate([jnp.zeros_like(choice), _log_slope(raw)], axis=1)

    def entropy(self) -> Float[Array, "B D+C"]:
        """It has no closed form, so this is by Gauss-Hermite quadrature."""
        nodes, weights = np.array(np.polynomial.hermite_e.hermegauss(16), np.float32)
        raw = self.mean[..., None] + jnp.exp(self.log_std)[..., None] * nodes[None, None]
        lost = _log_slope(raw) @ (weights / weights.sum())
        return super().entropy().at[:, self.log_p.shape[1] :].add(lost)

    def reparameterised(self, noise: Float[Array, "B C"]) -> tuple[Array, Array]:
        raw, log_prob = super().reparameterised(noise)
        return jnp.tanh(raw), log_prob - _log_slope(raw)


def _log_slope(raw: Array) -> Array:
    """The log of tanh's derivative, in a form that is finite where tanh rounds to 1."""
    return 2 * (math.log(2) - raw - jax.nn.softplus(-2 * raw))


def total(values: Array) -> Array:
    """Sum over the last axis."""
    return _over_last_axis(jnp.add, values)


def _over_last_axis(combine: Any, values: Array) -> Array:
    """XLA's CPU reductions are slow over a short axis, where plain arithmetic fuses instead."""
    if values.shape[-1] > _SHORT_AXIS:
        return values.sum(-1) if combine is jnp.add else values.max(-1)
    return functools.reduce(combine, (values[..., i] for i in range(values.shape[-1])))


def _pad(choices: tuple[int, ...], flat: Array) -> Array:
    """Give each dimension a row of its own. What fills a short row is never legal."""
    widest = max(choices, default=1)
    if all(n == widest for n in choices):
        return flat.reshape(len(flat), len(choices), widest)
    starts = np.cumsum((0, *choices[:-1]))
    return flat[:, np.minimum(starts[:, None] + np.arange(widest), sum(choices) - 1)]


def draw_noise(spec: spaces.RoleSpec, rows: int, rng: np.random.Generator | None) -> spaces.Array:
    """Draw on the host, so that a seed gives the same noise on every device. No `rng`, no noise."""
    gumbels = len(spec.choices) * max(spec.choices, default=1)
    if rng is None:
        return np.zeros((rows, gumbels + spec.continuous), np.float32)
    parts = [rng.gumbel(size=(rows, gumbels)).astype(np.float32)] if gumbels else []
    if spec.continuous:
        parts.append(rng.standard_normal((rows, spec.continuous), np.float32))
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
