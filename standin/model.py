"""The interface between the player and a game: sensors, behaviors, records and actions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

RUNNING, TERMINAL, INTERRUPTED = 0, 1, 2


@dataclass(frozen=True, eq=False)
class FloatSensor:
    """A vector sensor, or with a shape of (rows, features) an entity set."""

    name: str
    shape: tuple[int, ...]
    goal: bool = False


@dataclass(frozen=True, eq=False)
class CameraSensor:
    """An image sensor. Games observe an index into `pictures`, so each is encoded only once."""

    name: str
    pictures: np.ndarray  # uint8 [K, C, H, W]
    png: bool = True
    stack: int = 1  # The C channels are this many frames
    goal: bool = False


@dataclass(frozen=True, eq=False)
class Behavior:
    """The sensors and actions that some agents share."""

    name: str  # With its team suffix
    sensors: tuple[FloatSensor | CameraSensor, ...]
    continuous: int = 0
    branches: tuple[int, ...] = ()


class Records(NamedTuple):
    """One row for each of several agents of a behavior. A field that is None means zeros."""

    behavior: Behavior
    ids: np.ndarray
    observations: Sequence[np.ndarray]
    reward: np.ndarray | None = None
    ending: int = RUNNING
    forbidden: np.ndarray | None = None  # bool [N, sum of branch sizes]
    group_ids: np.ndarray | None = None
    group_reward: np.ndarray | None = None


class Actions(NamedTuple):
    """One row for each running record of a behavior, in the order they were reported."""

    continuous: np.ndarray
    discrete: np.ndarray


class Game(Protocol):
    """A simulated scene. To add one, write a module in `games/` and list it in `options.GAMES`."""

    def reset(self) -> list[Records]:
        """Restart every agent, without terminal records."""
        ...

    def step(self, actions: dict[Behavior, Actions]) -> list[Records]:
        """Advance one tick. `actions` answers the decisions that the previous tick asked for."""
        ...
