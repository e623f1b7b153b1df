"""The interface between the training loop and a learner, and the data that crosses it."""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from podrace.core.matchups import EVERYONE_LEARNS, Matchups
from podrace.core.spaces import Array, Arrays, RoleSpec
from podrace.core.steps import Lesson
from podrace.core.transitions import Round, Transitions


class PolicyVersion(NamedTuple):
    """Everything that decides how agents act for one round. Nobody may change its arrays."""

    number: int
    """How many rounds had been learned from when it was published."""
    weights: dict[str, Arrays]
    """Each role's acting weights. A role that is not here yet acts with its initial weights."""
    matchups: Matchups = EVERYONE_LEARNS
    lesson: Lesson = Lesson()


class Clock(NamedTuple):
    """How far the run has come when a round reaches a learner."""

    version: int
    """The number of the newest version. Transitions from a lower one are stale."""
    env_steps: int
    """The env steps taken before this round."""
    total_env_steps: int


def clock_after_round(clock: Clock, env_steps: int) -> Clock:
    return clock._replace(version=clock.version + 1, env_steps=clock.env_steps + env_steps)


class LearnerState(NamedTuple):
    """A learner's part of a checkpoint, as named arrays."""

    weights: Arrays
    """What `podrace.load` and `--init-from` read: the acting state, and the critic if any."""
    training: Arrays
    """What else a resume needs, such as optimiser state and counters."""


class Learner(Protocol):
    """Learns for one role. It owns batching, values, normalisers and any replay."""

    def learn(self, transitions: Transitions, clock: Clock) -> Mapping[str, float]:
        """Take one round's transitions, make zero or more updates and return their metrics.

        The learner may keep the arrays. If it raises `NonFiniteError`, its state is still clean.
        """
        ...

    def acting_state(self) -> Arrays:
        """Return the Policy's weights, in arrays that later learning leaves unchanged."""
        ...

    def save(self) -> LearnerState:
        """Return what a checkpoint should hold, in arrays that later learning leaves unchanged."""
        ...

    def restore(self, state: LearnerState) -> None:
        """Load what `save` returned. If `training` is empty, a new run starts from the weights."""
        ...


class Column(Protocol):
    """An array, or one on disk that is read some rows at a time."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice, /) -> Array: ...


@runtime_checkable
class Replaying(Protocol):
    """A learner with arrays too large for every checkpoint. A run keeps only their newest copy."""

    def replay(self) -> Arrays:
        """Return the arrays to keep, if any. They must stay valid only until the next `learn`."""
        ...

    def restore_replay(self, stored: dict[str, Column]) -> None:
        """Load those arrays after `restore`. They may be older or newer than the checkpoint."""
        ...


class RoleStates(NamedTuple):
    """The roles, as they are about to be published."""

    specs: Mapping[str, RoleSpec]
    weights: Mapping[str, Arrays]
    resting: frozenset[str]
    """The roles that have finished learning."""


class LessonSource(Protocol):
    def next_lesson(self, played: Round | None, clock: Clock) -> Lesson:
        """Return the lesson of version `clock.version`, given the round just learned from."""
        ...


def digest(groups: Mapping[str, Arrays]) -> str:
    """Return the SHA-256 of named arrays: their names, types, shapes and bytes."""
    sha = hashlib.sha256()
    for group, arrays in sorted(groups.items()):
        for name in sorted(arrays):
            values = np.asarray(arrays[name])
            sha.update(repr((group, name, values.dtype.str, values.shape)).encode())
            sha.update(values.tobytes())
    return sha.hexdigest()
