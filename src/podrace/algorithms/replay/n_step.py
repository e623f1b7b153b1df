"""Sums the rewards of several replayed steps, for targets that bootstrap later."""

from typing import Any, NamedTuple

import numpy as np

from podrace.core.spaces import Array


class NStepReturns(NamedTuple):
    """For each step of some windows, the sum that begins there."""

    reward: Array
    terminated: Array
    """Whether the last step in the sum was a termination."""
    steps: Array
    """How many steps the sum has. Its target bootstraps from the observation that many later."""


def n_step_returns(reward: Any, terminated: Any, real: Any, gammas: Array, n: int) -> NStepReturns:
    """Sum up to `n` steps of W windows of L steps. `reward` has a last axis, as long as `gammas`.

    A sum stops at a termination, at the end of its window, and before a step that is not `real`.
    Such a step follows a truncation, and the newest step of an episode that is still running.
    The arrays are NumPy's, which are summed in 64 bits, or JAX's.
    """
    xp = real.__array_namespace__()

    def later(values: Any, offset: int) -> Any:
        return xp.concat([values[:, offset:], xp.zeros_like(values[:, :offset])], axis=1)

    total = reward.astype(np.float64) if xp is np else reward
    ended = terminated
    steps = xp.ones(real.shape, dtype=np.int32)
    goes_on = real & ~terminated
    for offset in range(1, min(n, real.shape[1])):
        goes_on = goes_on & later(real, offset)
        discounted = gammas[None, None] ** offset * later(reward, offset)
        total = total + xp.where(goes_on[..., None], discounted, 0)
        ended = ended | (goes_on & later(terminated, offset))
        steps = steps + goes_on
        goes_on = goes_on & ~later(terminated, offset)
    return NStepReturns(total, ended, steps)
