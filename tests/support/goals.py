"""Goal-conditioned envs."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class BitFlip(gym.Env):
    """Flip bits, one a step, until they equal the goal (Andrychowicz et al. 2017)."""

    def __init__(self, bits=10):
        pattern = spaces.MultiBinary(bits)
        self.observation_space = spaces.Dict(achieved_goal=pattern, desired_goal=pattern)
        self.action_space = spaces.Discrete(bits)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, self.action_space.n), dtype="i1")
        self.steps = 0
        return self._observe(), {}

    def step(self, action):
        self.bits[action] ^= 1
        self.steps += 1
        done = bool((self.bits == self.goal).all())
        late = self.steps == len(self.bits)
        return self._observe(), done - 1.0, done, late, {"is_success": done}

    def compute_reward(self, achieved, desired, info):
        return (achieved == desired).all(axis=-1) - 1.0

    def compute_terminated(self, achieved, desired, info):
        return (achieved == desired).all(axis=-1)

    def _observe(self):
        return {"achieved_goal": self.bits.copy(), "desired_goal": self.goal.copy()}


class NeedsInfo(BitFlip):
    def compute_reward(self, achieved, desired, info):
        return info["distance"]


class Needle(gym.Env):
    """Move a point to within 0.15 of a goal in four dimensions. Each step there pays 1."""

    point = spaces.Box(-1, 1, (4,))
    observation_space = spaces.Dict(achieved_goal=point, desired_goal=point)
    action_space = point

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = np.zeros(4, np.float32)
        self.goal = self.np_random.uniform(-0.8, 0.8, 4).astype(np.float32)
        self.steps = 0
        return {"achieved_goal": self.position, "desired_goal": self.goal}, {}

    def step(self, action):
        self.position = np.clip(self.position + 0.25 * action, -1, 1)
        self.steps += 1
        reward = float(self.compute_reward(self.position, self.goal, {}))
        obs = {"achieved_goal": self.position, "desired_goal": self.goal}
        return obs, reward, False, self.steps == 12, {"is_success": reward}

    def compute_reward(self, achieved, desired, info):
        return np.linalg.norm(achieved - desired, axis=-1) < 0.15
