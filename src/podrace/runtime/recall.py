"""The memory of each living agent of a recurrent role."""

from typing import TypeVar

import numpy as np

from podrace.core.spaces import MEMORY, Array
from podrace.core.steps import Deciding, Ended

_Rows = TypeVar("_Rows", Deciding, Ended)


class Recall:
    """Memory travels as one more entry of the observation, so the recorder needs no word for it."""

    def __init__(self, envs: int, size: int) -> None:
        self._states = np.zeros((envs, 1, size), np.float32)

    def attach(self, rows: _Rows) -> _Rows:
        """Add each agent's memory. That of an agent which ended is then wiped for the next."""
        while rows.slot.max() >= self._states.shape[1]:
            self._states = np.concatenate([self._states, np.zeros_like(self._states)], axis=1)
        states = self._states[rows.env, rows.slot]
        if isinstance(rows, Ended):
            self._states[rows.env, rows.slot] = 0
        return rows._replace(obs=rows.obs | {MEMORY: states})

    def remember(self, rows: Deciding, states: Array) -> None:
        self._states[rows.env, rows.slot] = states
