"""State that is kept for each living agent, in arrays that are indexed by env and slot."""

import numpy as np

from podrace.core.spaces import MEMORY, Array
from podrace.core.steps import Agents, Deciding, Ended


def grow_to_fit(table: Array, slots: Array, fill: int = 0) -> Array:
    """Return `table`, or a larger copy if its second axis is too short for one of `slots`."""
    while slots.max() >= table.shape[1]:
        table = np.concatenate([table, np.full_like(table, fill)], axis=1)
    return table


class RNNStateBuffer:
    """The RNN state of each agent of a recurrent role.

    The state travels as one more entry of the observation, so the recorder treats it like any.
    """

    def __init__(self, num_envs: int, state_size: int) -> None:
        self._states = np.zeros((num_envs, 1, state_size), np.float32)

    def attach(self, rows: Agents) -> Agents:
        """Return the agents with their states added to their observations."""
        self._states = grow_to_fit(self._states, rows.slot)
        return rows._replace(obs=rows.obs | {MEMORY: self._states[rows.env, rows.slot]})

    def store(self, rows: Deciding, states: Array) -> None:
        self._states[rows.env, rows.slot] = states

    def reset(self, rows: Ended) -> None:
        self._states = grow_to_fit(self._states, rows.slot)
        self._states[rows.env, rows.slot] = 0

    def abandon(self, envs: Array) -> None:
        self._states[envs] = 0
