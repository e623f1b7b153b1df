"""Envs that isolate one cost or one difficulty."""

import time
from typing import Any

import gymnasium
import numpy as np


class Costly(gymnasium.Wrapper):
    """CartPole with a chosen cost for each step."""

    def __init__(self, busy_s: float = 0.0, sleep_s: float = 0.0) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))
        self._busy_s = busy_s
        self._sleep_s = sleep_s

    def step(self, action: Any) -> Any:
        if self._sleep_s:
            time.sleep(self._sleep_s)
        until = time.thread_time() + self._busy_s
        while time.thread_time() < until:
            sum(range(200))
        return self.env.step(action)


class Frames(gymnasium.Env):
    """An env with observations of Atari's size, whose steps cost nothing."""

    observation_space = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gymnasium.spaces.Discrete(6)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._frames = self.np_random.integers(1, 256, (4, 84, 84), np.uint8)
        return self._frames, {}

    def step(self, action: Any) -> Any:
        return self._frames, float(action), self.np_random.random() < 0.002, False, {}


class Grid(gymnasium.Env):
    """An env with MiniGrid's observations and actions, whose steps cost almost nothing."""

    observation_space = gymnasium.spaces.Box(0, 255, (7, 7, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(7)

    def __init__(self) -> None:
        self._views = np.random.default_rng(0).integers(0, 11, (64, 7, 7, 3), np.uint8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._index = int(self.np_random.integers(32))
        return self._views[self._index], {}

    def step(self, action: Any) -> Any:
        reward = float(action == self._index % 7)
        self._index += 1
        return self._views[self._index], reward, self._index == len(self._views) - 1, False, {}


def cartpole_without_velocities() -> gymnasium.Env:
    space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    return gymnasium.wrappers.TransformObservation(
        gymnasium.make("CartPole-v1"), lambda obs: obs[::2], space
    )


class Straggler(Costly):
    """CartPole that sleeps in each step. The env seeded with `slow_seed` sleeps 6 times longer."""

    def __init__(self, sleep_s: float, slow_seed: int) -> None:
        super().__init__(sleep_s=sleep_s)
        self._slow_seed = slow_seed

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed == self._slow_seed:
            self._sleep_s *= 6
        return self.env.reset(seed=seed)


class IgnoresActions(gymnasium.Wrapper):
    """CartPole that ignores its agent after some steps, and acts at random."""

    def __init__(self, after: int) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))
        self._steps_left = after

    def step(self, action: Any) -> Any:
        self._steps_left -= 1
        return self.env.step(action if self._steps_left >= 0 else self.np_random.integers(2))


class Chorus:
    """A game in which two agents are rewarded if each repeats its own note. A step takes 1 ms."""

    def __init__(self, notes: int = 4) -> None:
        self.possible_agents = ["singer_0", "singer_1"]
        self.observation_space = self.action_space = gymnasium.spaces.Discrete(notes)
        self._rng = np.random.default_rng()

    def reset(self, *, seed: int | None = None) -> tuple[dict, dict]:
        self._rng = self._rng if seed is None else np.random.default_rng(seed)
        notes = self._rng.integers(self.action_space.n, size=2)
        self._notes = dict(zip(self.possible_agents, notes, strict=True))
        return self._notes, {}

    def step(self, actions: dict) -> tuple[dict, ...]:
        time.sleep(0.001)
        rewards = dict.fromkeys(actions, float(actions == self._notes))
        return self._notes, rewards, {"__all__": True}, {"__all__": False}, {}


class ManyAgents:
    """A game of 20 steps. Each agent is rewarded for giving the sign of its first observation."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (8,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, agents: int) -> None:
        self.possible_agents = [f"agent_{i}" for i in range(agents)]
        self._rng = np.random.default_rng()

    def reset(self, *, seed: int | None = None) -> tuple[dict, dict]:
        self._rng = self._rng if seed is None else np.random.default_rng(seed)
        self._steps_left = 20
        return self._observe(), {}

    def step(self, actions: dict) -> tuple[dict, ...]:
        rewards = {
            name: float(action == (self._obs[name][0] > 0)) for name, action in actions.items()
        }
        self._steps_left -= 1
        return self._observe(), rewards, {"__all__": not self._steps_left}, {"__all__": False}, {}

    def _observe(self) -> dict:
        rows = self._rng.standard_normal((len(self.possible_agents), 8), np.float32)
        self._obs = dict(zip(self.possible_agents, rows, strict=True))
        return self._obs
