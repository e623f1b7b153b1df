"""The env of a run to the score, for the peers that have no vector wrappers to do its work.

All the envs are in one process, where they share a `ScoreTracker` and the scale of their rewards.
"""

import math
from typing import Any

import gymnasium
from common import Job, ScoreTracker, run_monitor

REWARD_CLIP = 10.0
# Gymnasium 0.29 has only this version, which is the same task while the wind is off.
OLDER_VERSIONS = {"LunarLander-v3": "LunarLander-v2"}


class RunningStd:
    """A running standard deviation, by Welford's method."""

    def __init__(self) -> None:
        self._count = 0
        self._mean = 0.0
        self._squares = 1.0

    def update(self, value: float) -> float:
        """Add a value, and return the new standard deviation."""
        self._count += 1
        change = value - self._mean
        self._mean += change / self._count
        self._squares += change * (value - self._mean)
        return math.sqrt(self._squares / self._count)


_RETURN_STD = RunningStd()


class ScoredEnv(gymnasium.Wrapper):
    """An env that reports its raw returns, and scales rewards as SB3's `VecNormalize` does."""

    def __init__(self, job: Job, tracker: ScoreTracker) -> None:
        name = job.env if job.env in gymnasium.registry else OLDER_VERSIONS[job.env]
        super().__init__(gymnasium.make(name, disable_env_checker=True))
        self._job = job
        self._tracker = tracker
        self._raw_return = self._discounted_return = 0.0

    def reset(self, **options: Any) -> Any:
        self._raw_return = self._discounted_return = 0.0
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        reward = float(reward)
        self._tracker.steps += 1
        self._raw_return += reward
        if terminated or truncated:
            self._tracker.end_episode(self._raw_return)
        if self._job.normalize_rewards:
            self._discounted_return = self._discounted_return * self._job.gamma + reward
            reward /= _RETURN_STD.update(self._discounted_return)
            reward = max(-REWARD_CLIP, min(reward, REWARD_CLIP))
        return observation, reward, terminated, truncated, info


def make_env(job: Job, *_: Any, **__: Any) -> gymnasium.Env:
    """Return the job's env. A run that measures throughput gets it with no wrapper."""
    monitor = run_monitor()
    if isinstance(monitor, ScoreTracker):
        return ScoredEnv(job, monitor)
    return gymnasium.make(job.env, disable_env_checker=True)
