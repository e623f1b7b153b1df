"""Envs that show which life they are in, so that a replayed, lost or invented step shows."""

import os
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from podrace.core.steps import Deciding, Report, Step
from tests.support.counting import CHOICES, SPEC
from tests.support.envs import Faulty, box, vec

MORTAL = "tests.support.mortal"
EPISODE = 7


def life_of(seed):
    return seed % 2**23


class Mortal(Faulty):
    """Shows its life, the steps and episodes of that life, and a parameter. Pays its steps."""

    observation_space, action_space = box(4), spaces.Discrete(CHOICES)
    level = 0.0

    def __init__(self, only_with=None, dies_closing=False, **options):
        """With `only_with`, it is healthy until that file exists."""
        self.only_with, self.dies_closing = only_with, dies_closing
        super().__init__(**options)

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.life, self.steps, self.episode = life_of(seed), 0, 0
            self.chosen |= seed == self.victim
        else:
            self.episode += 1
            self._strike("later reset")
        self._strike("reset")
        return self._show(), {}

    def step(self, action):
        self.steps += 1
        struck = self.steps == self.at and self._strike("step")
        reward = float("nan" if struck and self.fault == "nan" else self.steps)
        return self._show(), reward, self.steps % EPISODE == 0, False, {}

    def _strike(self, phase):
        return Path(self.only_with or ".").exists() and super()._strike(phase)

    def close(self):
        if self.dies_closing and self.chosen and self.steps == self.at:
            os._exit(7)

    def _show(self):
        return vec(self.life, self.steps, self.episode, self.level)


def pair(**options):
    return gym.vector.SyncVectorEnv([lambda: Mortal(**options)] * 2)


class Duel:
    """Two agents, who both see what a `Mortal` shows."""

    possible_agents = ("player_0", "player_1")
    observation_space, action_space = Mortal.observation_space, Mortal.action_space

    def __init__(self, **options):
        self.one = Mortal(**options)

    def reset(self, seed=None):
        return self._each(self.one.reset(seed=seed)[0]), {}

    def step(self, actions):
        obs, reward, done, *_ = self.one.step(0)
        return self._each(obs), self._each(reward), {"__all__": done}, {"__all__": False}, {}

    def _each(self, value):
        return dict.fromkeys(self.possible_agents, value)


class OwnBatch:
    """One `Mortal` in podrace's own protocol."""

    num_envs = 1

    def __init__(self, **options):
        self.one, self.roles = Mortal(**options), {"agent": SPEC}

    def configure(self, samplers):
        self.one.level = samplers["level"].numbers[0]

    def reset(self, seeds):
        return self._report(self.one.reset(seed=seeds[0])[0], 0.0, 0)

    def step(self, actions):
        return self._report(*self.one.step(0)[:2], 1)

    def close(self):
        pass

    def _report(self, obs, reward, env_steps):
        first = np.zeros(1, np.int32)
        deciding = Deciding(first, first, {"": obs[None]}, np.array([reward]))
        return Step({"agent": Report(None, deciding)}, env_steps)
