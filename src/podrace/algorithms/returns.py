"""Return estimators over packed transitions."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float


def gae(
    reward: Float[Array, " T"],
    value: Float[Array, " T"],
    next_value: Float[Array, " T"],
    terminated: Bool[Array, " T"],
    cut: Bool[Array, " T"],
    *,
    gamma: float | Array,
    lam: float | Array,
) -> Float[Array, " T"]:
    """Generalised advantage estimates (Schulman et al. 2016, arXiv:1506.02438).

    `next_value[t]` values the observation that step `t` led to, before any reset. `cut` marks the
    rows that the next row does not continue: there the trace stops, but the value is still
    bootstrapped unless the episode `terminated`. No gradient flows through the result.
    """
    surprise = reward + gamma * jnp.where(terminated, 0.0, next_value) - value
    carried = jnp.where(cut, 0.0, gamma * lam).astype(surprise.dtype)

    def look_back(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        advantage = row[0] + row[1] * later
        return advantage, advantage

    start = jnp.zeros((), surprise.dtype)
    return jax.lax.stop_gradient(
        jax.lax.scan(look_back, start, (surprise, carried), reverse=True)[1]
    )


def standardise(values: Float[Array, " T"]) -> Float[Array, " T"]:
    """Shift and scale to mean 0 and deviation 1, whatever the unit. Equal values give zeros."""
    centred = values - values.mean()
    deviation = jnp.sqrt(jnp.mean(centred**2)) + 1e-5 * jnp.abs(values.mean())
    return centred / jnp.where(deviation > 0, deviation, 1.0)


def explained_variance(target: Float[Array, " T"], value: Float[Array, " T"]) -> Float[Array, ""]:
    """1 for a perfect critic, 0 for one no better than a constant (or for constant targets)."""
    variance = target.var()
    return jnp.where(variance > 0, 1 - (target - value).var() / variance, 0.0)
