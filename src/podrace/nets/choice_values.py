"""The values of a role's discrete choices, as numbers or as distributions over fixed atoms.

A distribution is learned by cross-entropy (Bellemare et al. 2017, arXiv:1707.06887). Each discrete
dimension has its own estimates, and an action's value is their mean (Tavakoli et al. 2018,
arXiv:1711.08946). With no discrete dimension, there is a single "choice".
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from podrace.core import spaces
from podrace.nets.distributions import sum_last_axis
from podrace.nets.operators import standard_operator

LARGEST_VALUE = 5.0
"""The atoms are spread evenly from minus this to this. Rewards are scaled to fit."""
_LARGEST_LOGIT = 40.0


def output_count(choices: Sequence[int], atoms: int | None) -> int:
    """Return how many outputs `ChoiceValues.create` needs."""
    return (1 + sum(choices)) * (atoms or 1)


class ChoiceValues(NamedTuple):
    """Estimates for K choices. A is the number of atoms, or 1 if each estimate is a number.

    Methods take `weights`, which are B by K and sum to 1 in each row. See `action_weights`.
    """

    outputs: Float[Array, "B*K A"]
    """It has only two axes, because XLA's CPU reductions are many times slower with three."""
    choice_count: int

    @classmethod
    def create(cls, output: Float[Array, "B _"], choices: Sequence[int]) -> "ChoiceValues":
        """Read a layer's output as a base that all choices share, and then a term for each."""
        if not choices:
            return cls(output, 1)
        terms = output.reshape(len(output), 1 + sum(choices), -1)
        return cls(jax.lax.collapse(terms[:, :1] + terms[:, 1:], 0, 2), sum(choices))

    @property
    def is_categorical(self) -> bool:
        return self.outputs.shape[1] > 1

    def means(self) -> Float[Array, "B K"]:
        return mean_value(self._estimates()).reshape(-1, self.choice_count)

    def mean(self, weights: Float[Array, "B K"]) -> Float[Array, " B"]:
        return sum_last_axis(weights * self.means())

    def mixture(self, weights: Float[Array, "B K"]) -> Float[Array, "B A"]:
        """Return the weighted mean of the distributions, or of the numbers."""
        weighted = (weights.reshape(-1, 1) * self._estimates()).reshape(*weights.shape, -1)
        return sum_last_axis(weighted.swapaxes(1, 2))

    def loss(self, weights: Float[Array, "B K"], target: Float[Array, "B A"]) -> Float[Array, " B"]:
        """Return the cross-entropy to a target from `back_up`, or the squared error."""
        target = jnp.repeat(target, self.choice_count, axis=0)
        if self.is_categorical:
            errors = -(target * _log_softmax(self.outputs)).sum(axis=1)
        else:
            errors = (self.outputs - target) ** 2
        return sum_last_axis(weights * errors.reshape(weights.shape))

    def _estimates(self) -> Float[Array, "B*K A"]:
        return softmax(self.outputs) if self.is_categorical else self.outputs


def action_weights(action: Float[Array, "B D+C"], choices: Sequence[int]) -> Float[Array, "B K"]:
    """Return the weights that select the discrete part of an action."""
    chosen = [action[:, i, None] == np.arange(n)[None] for i, n in enumerate(choices)]
    return _joined(chosen, rows=len(action))


def policy_weights(probabilities: Float[Array, "B D N"], choices: Sequence[int]) -> Array:
    """Return the weights that average over a policy's choices."""
    unpadded = [probabilities[:, i, :n] for i, n in enumerate(choices)]
    return _joined(unpadded, rows=len(probabilities))


def _joined(by_dimension: Sequence[Array], rows: int) -> Float[Array, "B K"]:
    if not by_dimension:
        return jnp.ones((rows, 1))
    return jnp.concatenate(by_dimension, axis=1).astype(jnp.float32) / len(by_dimension)


def atom_values(atoms: int) -> spaces.Array:
    return np.linspace(-LARGEST_VALUE, LARGEST_VALUE, atoms, dtype=np.float32)


def mean_value(estimates: Float[Array, "*B A"]) -> Float[Array, "*B"]:
    atoms = estimates.shape[-1]
    return estimates[..., 0] if atoms == 1 else estimates @ atom_values(atoms)


def back_up(
    next_value: Float[Array, "B A"], reward: Float[Array, " B"], discount: Float[Array, " B"]
) -> Float[Array, "B A"]:
    """Return the estimate of `reward + discount * next_value`.

    A moved atom's probability is split between the two atoms beside it, which keeps the mean.
    Whatever moves past the last atom stays on it.
    """
    atoms = next_value.shape[1]
    if atoms == 1:
        return reward[:, None] + discount[:, None] * next_value
    moved = reward[:, None] + discount[:, None] * atom_values(atoms)[None]
    position = jnp.clip((moved / LARGEST_VALUE + 1) * ((atoms - 1) / 2), 0, atoms - 1)
    # A scatter would be no faster on a CPU, and would add in no fixed order on a GPU.
    distance = abs(position[:, None] - np.arange(atoms, dtype=np.float32)[None, :, None])
    return jnp.einsum("bij,bj->bi", jnp.maximum(1 - distance, 0), next_value, precision="highest")


@standard_operator
def softmax(logits: Array) -> Array:
    weights = jnp.exp(_bounded(logits))
    return weights * (1 / weights.sum(axis=1, keepdims=True))


def _log_softmax(logits: Array) -> Array:
    logits = _bounded(logits)
    return logits - jnp.log(jnp.exp(logits).sum(axis=1, keepdims=True))


def _bounded(logits: Array) -> Array:
    """Keep exponentials finite, and pass gradients on. To subtract the largest is slow on a CPU."""
    fixed = jax.lax.stop_gradient(logits)
    return jnp.clip(fixed, -_LARGEST_LOGIT, _LARGEST_LOGIT) + (logits - fixed)


@standard_operator
def highest(values: Float[Array, "B N"]) -> Float[Array, "B N"]:
    """Return 1 at each row's first highest value, and 0 elsewhere."""
    return jax.nn.one_hot(values.argmax(axis=1), values.shape[1])
