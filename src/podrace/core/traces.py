"""Episodes as tables of named values against time, as `eval --trace` writes them."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from podrace.core.spaces import Array

MAX_COLUMNS = 1000
"""A trace leaves out an array that has more elements, unless the settings name it."""

Kind = Literal["time", "action", "signal", "observation", "output", "other", "reward"]


class Column(NamedTuple):
    name: str
    kind: Kind
    unit: str = ""


class EpisodeTrace(NamedTuple):
    """One agent's episode, with a row for its start and one after each step.

    A row has the reward for the step that led to it, and the action that was taken from it. NaN
    stands for no value, as in the first reward and the last action.
    """

    episode: int
    columns: Sequence[Column]
    """The first is the time, or the number of the step."""
    rows: Array
    role: str | None = None
    agent: int | None = None
    """Its slot in its env. Like `role`, it is None if an env has only one agent."""


class VariableRecorder(Protocol):
    """Records a simulator's own variables, in each episode that begins with a seed."""

    def traces(self) -> list[EpisodeTrace]:
        """Return those that have a step, in the order in which they began."""
        ...
