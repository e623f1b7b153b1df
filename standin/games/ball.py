"""Keep a ball on a platform by tilting it."""

import numpy as np

from standin.model import INTERRUPTED, TERMINAL, Actions, Behavior, FloatSensor, Records
from standin.world import World

_TILT_RATE = 0.7
_PUSH = 0.16
_DAMPING = 0.6
_DOME = 0.015  # The platform is slightly convex, so doing nothing loses the ball


class Ball:
    """Like Unity's 3DBall: the reward is +0.1 for each step and -1 for a fall.

    A larger `mass` makes the ball react more slowly. A larger `scale` leaves it less room.
    """

    def __init__(self, world: World) -> None:
        (name,) = world.options.names("3DBall")
        count = world.agents(12)
        self._world = world
        self._behavior = Behavior(f"{name}?team=0", (FloatSensor("VectorSensor_size8", (8,)),), 2)
        self._limit = world.options.episode_steps or 1000
        self._ids = world.new_ids(count)
        self._tilt, self._position, self._velocity = np.zeros((3, count, 2))
        self._push, self._edge = np.ones((2, count, 1))
        self._age = np.zeros(count, int)

    def reset(self) -> list[Records]:
        self._restart(np.arange(len(self._ids)))
        return [Records(self._behavior, self._ids, [self._observe()])]

    def step(self, actions: dict[Behavior, Actions]) -> list[Records]:
        target_tilt = np.minimum(np.maximum(actions[self._behavior].continuous, -1.0), 1.0)
        self._tilt += _TILT_RATE * (target_tilt - self._tilt)
        self._velocity *= _DAMPING
        self._velocity += self._push * self._tilt + _DOME * self._position
        self._position += self._velocity
        self._age += 1
        fell = (np.abs(self._position) > self._edge).any(axis=1)
        reward = np.where(fell, -1.0, 0.1)
        over = fell | (self._age >= self._limit)
        reports = []
        if over.any():
            last = self._observe()
            for ending, rows in ((TERMINAL, fell), (INTERRUPTED, over & ~fell)):
                if rows.any():
                    ids = self._ids[rows]
                    reports.append(Records(self._behavior, ids, [last[rows]], reward[rows], ending))
            reward[over] = 0.0
            self._restart(np.flatnonzero(over))
        return [*reports, Records(self._behavior, self._ids, [self._observe()], reward)]

    def _observe(self) -> np.ndarray:
        """Return tilt, position and velocity on two axes, then the ball's height and its rate."""
        observation = np.empty((len(self._ids), 8), np.float32)
        observation[:, 0:2] = self._tilt
        observation[:, 2:4] = self._position
        observation[:, 4:6] = self._velocity
        observation[:, 6] = np.vecdot(self._tilt, self._position)
        observation[:, 7] = np.vecdot(self._tilt, self._velocity)
        return observation

    def _restart(self, rows: np.ndarray) -> None:
        sample = self._world.channels.sample
        self._tilt[rows], self._position[rows] = self._world.rng.uniform(
            -0.4, 0.4, (2, len(rows), 2)
        )
        self._velocity[rows] = 0.0
        self._age[rows] = 0
        for row in rows.tolist():
            self._push[row] = _PUSH / max(sample("mass", 1.0), 0.1) ** 0.25
            self._edge[row] = max(1.05 - 0.05 * sample("scale", 1.0), 0.5)
