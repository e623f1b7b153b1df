"""Envs that isolate one cost or one difficulty."""

import time
from typing import Any

import gymnasium
import numpy as np


class Costly(gymnasium.Wrapper):
    """CartPole with a chosen cost for each step."""

    def __init__(self, busy_s: float = 0.0, sleep_s: float = 0.0) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))
        self._busy_s, self._sleep_s = busy_s, sleep_s

    def step(self, action: Any) -> Any:
        if self._sleep_s:
            time.sleep(self._sleep_s)
        until = time.thread_time() + self._busy_s
        while time.thread_time() < until:
            sum(range(200))
        return self.env.step(action)


class Frames(gymnasium.Env):
    """Atari's observations, at no cost."""

    observation_space = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gymnasium.spaces.Discrete(6)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._frames = self.np_random.integers(1, 256, (4, 84, 84), np.uint8)
        return self._frames, {}

    def step(self, action: Any) -> Any:
        return self._frames, float(action), self.np_random.random() < 0.002, False, {}


def cartpole_without_velocities() -> gymnasium.Env:
    space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    return gymnasium.wrappers.TransformObservation(
        gymnasium.make("CartPole-v1"), lambda obs: obs[::2], space
    )
