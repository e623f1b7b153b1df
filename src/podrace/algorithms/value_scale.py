"""Reward normalisation, done on the critic's targets (Pop-Art; van Hasselt et al. 2016).

Advantages are standardised anyway, so the size of the rewards matters only to the critic. Scaling
its targets instead of the rewards needs no clipping, and keeps values in the env's own units.
"""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from podrace.nets.layers import Dense
from podrace.nets.model import CriticParams

SMALLEST_SHARE = 0.01
"""The newest batch always counts for this much, so the scale follows the last hundred or so."""


def rescale(
    valuing: CriticParams, target: Float[Array, " T"], share: Float[Array, ""]
) -> CriticParams:
    """Move the return statistics `share` of the way to a batch's, leaving every value as it was.

    A critic that has never been trained has no values worth keeping, and predicts the new mean.
    """
    old_mean, old_deviation = valuing.returns
    delta = target.mean() - old_mean
    mean = old_mean + share * delta
    variance = (1 - share) * (old_deviation**2 + share * delta**2) + share * target.var()
    deviation = jnp.maximum(jnp.sqrt(variance), 1e-2 * jnp.abs(mean) + 1e-15)
    head = valuing.critic.head
    shift = jnp.where(head.weight.any() | head.bias.any(), old_mean - mean, 0.0)
    head = Dense(
        head.weight * (old_deviation / deviation), (head.bias * old_deviation + shift) / deviation
    )
    critic = eqx.tree_at(lambda critic: critic.head, valuing.critic, head)
    return CriticParams(critic, jnp.stack([mean, deviation]))
