"""Envs that a first choice of learner cannot solve, and controls that it can."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Recall(gym.Env):
    """Pays for naming the symbol of `delay` steps ago. An episode pays at most 1."""

    observation_space = action_space = spaces.Discrete(3)
    LENGTH = 20

    def __init__(self, delay=2):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.symbols = self.np_random.integers(3, size=self.LENGTH + 1)
        self.t = 0
        return int(self.symbols[0]), {}

    def step(self, action):
        is_right = self.t >= self.delay and action == self.symbols[self.t - self.delay]
        self.t += 1
        reward = is_right / (self.LENGTH - self.delay)
        return int(self.symbols[self.t]), float(reward), self.t == self.LENGTH, False, {}


class Alternate(gym.Env):
    """Pays for changing the action, and shows nothing. Only a sampling policy earns anything."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.t, self.previous = 0, None
        return np.zeros(1, np.float32), {}

    def step(self, action):
        reward = float(self.previous is not None and action != self.previous)
        self.t, self.previous = self.t + 1, action
        return np.zeros(1, np.float32), reward, self.t == 20, False, {}
