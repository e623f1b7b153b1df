"""Sums the rewards of several replayed steps, for targets that bootstrap later."""

from typing import NamedTuple

import numpy as np

from podrace.core.spaces import Array


class NStepReturns(NamedTuple):
    """For each step of some windows, the sum that begins there."""

    reward: Array
    terminated: Array
    """Whether the last step in the sum was a termination."""
    steps: Array
    """How many steps the sum has. Its target bootstraps from the observation that many later."""


def n_step_returns(
    reward: Array, terminated: Array, real: Array, gammas: Array, n: int
) -> NStepReturns:
    """Sum up to `n` steps of W windows of L steps. `reward` has a last axis, as long as `gammas`.

    A sum stops at a termination, at the end of its window, and before a step that is not `real`.
    Such a step follows a truncation, and the newest step of an episode that is still running.
    """
    length = real.shape[1]
    total = reward.astype(np.float64)
    ended = terminated.copy()
    steps = np.ones(real.shape, np.int32)
    goes_on = real & ~terminated
    for offset in range(1, min(n, length)):
        starts, later = np.s_[:, :-offset], np.s_[:, offset:]
        goes_on = goes_on[:, :-1] & real[later]
        total[starts] += np.where(goes_on[..., None], gammas**offset * reward[later], 0)
        ended[starts] |= goes_on & terminated[later]
        steps[starts] += goes_on
        goes_on &= ~terminated[later]
    return NStepReturns(total, ended, steps)
