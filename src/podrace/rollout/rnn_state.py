"""The memory of each living agent of a recurrent role."""

import numpy as np

from podrace.core.spaces import MEMORY, Array
from podrace.core.steps import Agents, Deciding, Ended


def with_room(table: Array, slots: Array, fill: int = 0) -> Array:
    """Return a table by env and slot that has a place for each of `slots`."""
    while slots.max() >= table.shape[1]:
        table = np.concatenate([table, np.full_like(table, fill)], axis=1)
    return table


class RNNStateBuffer:
    """Memory travels as one more entry of the observation, so the recorder needs no word for it."""

    def __init__(self, envs: int, size: int) -> None:
        self._states = np.zeros((envs, 1, size), np.float32)

    def attach(self, rows: Agents) -> Agents:
        self._states = with_room(self._states, rows.slot)
        return rows._replace(obs=rows.obs | {MEMORY: self._states[rows.env, rows.slot]})

    def remember(self, rows: Deciding, states: Array) -> None:
        self._states[rows.env, rows.slot] = states

    def abandon(self, envs: Array) -> None:
        self._states[envs] = 0

    def wipe(self, rows: Ended) -> None:
        self._states = with_room(self._states, rows.slot)
        self._states[rows.env, rows.slot] = 0
