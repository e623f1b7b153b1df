"""Return estimators over packed transitions.

In all of them `next_value[t]` values the observation that step `t` led to, before any reset. `cut`
marks the rows that the next row does not continue: there a trace stops, but the value is still
bootstrapped unless the episode `terminated`. Their results are targets, with no gradient.
All but V-trace also take NumPy's arrays, for the CPU kernels.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from podrace.core import spaces
from podrace.nets import backends


def _discounted_sum(gain: Float[Array, " T"], decay: Float[Array, " T"]) -> Float[Array, " T"]:
    """Solve x[t] = gain[t] + decay[t] * x[t + 1]."""
    decay = decay.astype(gain.dtype)
    if isinstance(gain, np.ndarray):
        return _host_discounted_sum(gain, decay)
    solve = sequential_discounted_sum if backends.traces_for_cpu() else parallel_discounted_sum
    return jax.lax.stop_gradient(solve(gain, decay))


def parallel_discounted_sum(
    gain: Float[Array, " T"], decay: Float[Array, " T"]
) -> Float[Array, " T"]:
    """Compute `_discounted_sum` on an accelerator, where a loop launches many kernels."""

    def join(later: tuple[Array, Array], earlier: tuple[Array, Array]) -> tuple[Array, Array]:
        return earlier[0] + earlier[1] * later[0], earlier[1] * later[1]

    return jax.lax.associative_scan(join, (gain, decay), reverse=True)[0]


def sequential_discounted_sum(
    gain: Float[Array, " T"], decay: Float[Array, " T"]
) -> Float[Array, " T"]:
    """Compute `_discounted_sum` on a CPU, with a plain loop."""

    def step_back(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        now = row[0] + row[1] * later
        return now, now

    return jax.lax.scan(step_back, jnp.zeros((), gain.dtype), (gain, decay), reverse=True)[1]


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
    """Generalised advantage estimates (Schulman et al. 2016, arXiv:1506.02438)."""
    xp: Any = value.__array_namespace__()
    td_error = reward + gamma * xp.where(terminated, 0.0, next_value) - value
    return _discounted_sum(td_error, xp.where(cut, 0.0, gamma * lam))


def vtrace(
    reward: Float[Array, " T"],
    value: Float[Array, " T"],
    next_value: Float[Array, " T"],
    terminated: Bool[Array, " T"],
    cut: Bool[Array, " T"],
    importance: Float[Array, " T"],
    *,
    gamma: float | Array,
    lam: float | Array,
    rho_clip: float | Array,
    trace_clip: float | Array,
) -> tuple[Float[Array, " T"], Float[Array, " T"]]:
    """V-trace (Espeholt et al. 2018, arXiv:1802.01561): the critic's target, and the advantage.

    `importance` is the learner's probability of each action over the actor's. The advantage is not
    yet weighted by it.
    """
    td_error = reward + gamma * jnp.where(terminated, 0.0, next_value) - value
    decay = jnp.where(cut, 0.0, gamma * lam * jnp.minimum(importance, trace_clip))
    correction = _discounted_sum(jnp.minimum(importance, rho_clip) * td_error, decay)
    advantage = td_error + jnp.where(cut, 0.0, gamma * lam * jnp.roll(correction, -1))
    return jax.lax.stop_gradient((value + correction, advantage))


def rewards_to_go(reward: spaces.Array, last: spaces.Array, gamma: float) -> spaces.Array:
    """Return the discounted sum of each row's reward and the rest of its episode's.

    It runs on the host, as whole episodes come in no fixed number of rows.
    """
    return _host_discounted_sum(reward.astype(float), np.where(last, 0.0, gamma))


def _host_discounted_sum(gain: Any, decay: Any) -> Any:
    """Each pass doubles how far ahead every row has looked."""
    total, decay = gain.copy(), decay.copy()
    decay[-1] = 0
    reach = 1
    while decay.any():
        total[:-reach] += decay[:-reach] * total[reach:]
        decay[:-reach] *= decay[reach:]
        reach *= 2
    return total


def standardise(values: Float[Array, " T"]) -> Float[Array, " T"]:
    """Shift and scale to mean 0 and deviation 1, whatever the unit. Equal values give zeros."""
    xp: Any = values.__array_namespace__()
    centred = values - values.mean()
    deviation = xp.sqrt(xp.mean(centred**2)) + 1e-5 * xp.abs(values.mean())
    return centred / xp.where(deviation > 0, deviation, 1.0)


def explained_variance(target: Float[Array, " T"], value: Float[Array, " T"]) -> Float[Array, ""]:
    """Return 1 for a perfect critic, and 0 for a constant one or for constant targets."""
    xp: Any = target.__array_namespace__()
    variance = target.var()
    return xp.where(variance > 0, 1 - (target - value).var() / variance, 0.0)
