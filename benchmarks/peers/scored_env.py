"""The env of a run to the score, for the peers that have no vector wrappers to do its work.

All the envs are in one process, where they share a `Race` and the scale of their rewards.
"""

import math
from typing import Any

import gymnasium
from common import Job, Race, the_referee

REWARD_CLIP = 10.0
# Gymnasium 0.29 has only this version, which is the same task while the wind is off.
OLDER = {"LunarLander-v3": "LunarLander-v2"}


class Spread:
    """A running standard deviation, by Welford's method."""

    def __init__(self) -> None:
        self._count, self._mean, self._squares = 0, 0.0, 1.0

    def including(self, value: float) -> float:
        self._count += 1
        change = value - self._mean
        self._mean += change / self._count
        self._squares += change * (value - self._mean)
        return math.sqrt(self._squares / self._count)


_RETURNS = Spread()


class ScoredEnv(gymnasium.Wrapper):
    """Tells the race of raw returns, and scales rewards as SB3's `VecNormalize` does."""

    def __init__(self, job: Job, race: Race) -> None:
        name = job.env if job.env in gymnasium.registry else OLDER[job.env]
        super().__init__(gymnasium.make(name, disable_env_checker=True))
        self._job, self._race = job, race
        self._raw = self._discounted = 0.0

    def reset(self, **options: Any) -> Any:
        self._raw = self._discounted = 0.0
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        reward = float(reward)
        self._race.steps += 1
        self._raw += reward
        if terminated or truncated:
            self._race.end_episode(self._raw)
        if self._job.normalize_rewards:
            self._discounted = self._discounted * self._job.gamma + reward
            reward /= _RETURNS.including(self._discounted)
            reward = max(-REWARD_CLIP, min(reward, REWARD_CLIP))
        return observation, reward, terminated, truncated, info


def make_env(job: Job, *_: Any, **__: Any) -> gymnasium.Env:
    """A run that measures throughput has the plain env."""
    referee = the_referee()
    if isinstance(referee, Race):
        return ScoredEnv(job, referee)
    return gymnasium.make(job.env, disable_env_checker=True)
