"""Envs that observe their own seed and step count, so a repeated, lost or invented step shows."""

import os
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from podrace.core.steps import Deciding, Report, Step
from tests.support.counting import CHOICES, SPEC
from tests.support.envs import Faulty, box, vec

EPISODE_LENGTH = 7
INSTANCE, STEPS, EPISODES, LEVEL = range(4)
"""The columns of an observation."""


def instance_id(seed):
    """Return a number that a float32 can hold exactly."""
    return seed % 2**23


class StepCounter(Faulty):
    """Observes its instance id, its steps and episodes, and a parameter. The reward is `steps`."""

    observation_space = box(4)
    action_space = spaces.Discrete(CHOICES)
    level = 0.0

    def __init__(self, healthy_until=None, exits_in_close=False, **options):
        """With `healthy_until`, it has no fault until that file exists."""
        self.healthy_until = healthy_until
        self.exits_in_close = exits_in_close
        super().__init__(**options)

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.instance = instance_id(seed)
            self.steps = self.episodes = 0
            self.chosen |= seed == self.victim
        else:
            self.episodes += 1
            self._strike("later reset")
        self._strike("reset")
        return self._observe(), {}

    def step(self, action):
        self.steps += 1
        faulted = self.steps == self.at and self._strike("step")
        reward = float("nan" if faulted and self.fault == "nan" else self.steps)
        return self._observe(), reward, self.steps % EPISODE_LENGTH == 0, False, {}

    def close(self):
        if self.exits_in_close and self.chosen and self.steps == self.at:
            os._exit(7)

    def _strike(self, phase):
        return Path(self.healthy_until or ".").exists() and super()._strike(phase)

    def _observe(self):
        return vec(self.instance, self.steps, self.episodes, self.level)


def vector_of_two(**options):
    return gym.vector.SyncVectorEnv([lambda: StepCounter(**options)] * 2)


class TwoPlayers:
    """Two agents, who both get the observations and rewards of one `StepCounter`."""

    possible_agents = ("player_0", "player_1")
    observation_space = StepCounter.observation_space
    action_space = StepCounter.action_space

    def __init__(self, **options):
        self.env = StepCounter(**options)

    def reset(self, seed=None):
        obs, _ = self.env.reset(seed=seed)
        return self._for_both(obs), {}

    def step(self, actions):
        obs, reward, done, *_ = self.env.step(0)
        terminated, truncated = {"__all__": done}, {"__all__": False}
        return self._for_both(obs), self._for_both(reward), terminated, truncated, {}

    def _for_both(self, value):
        return dict.fromkeys(self.possible_agents, value)


class NativeBatch:
    """One `StepCounter` behind podrace's own `Env` protocol."""

    num_envs = 1

    def __init__(self, **options):
        self.env = StepCounter(**options)
        self.roles = {"agent": SPEC}

    def configure(self, samplers):
        self.env.level = samplers["level"].numbers[0]

    def reset(self, seeds):
        obs, _ = self.env.reset(seed=seeds[0])
        return self._report(obs, reward=0.0, env_steps=0)

    def step(self, actions):
        obs, reward, *_ = self.env.step(0)
        return self._report(obs, reward, env_steps=1)

    def close(self):
        pass

    def _report(self, obs, reward, env_steps):
        first = np.zeros(1, np.int32)
        deciding = Deciding(env=first, slot=first, obs={"": obs[None]}, reward=np.array([reward]))
        return Step({"agent": Report(None, deciding)}, env_steps)
