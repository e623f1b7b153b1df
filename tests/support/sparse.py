"""Tasks that chance seldom solves, or that pay nothing, and experts for them."""

import gymnasium as gym
import numpy as np

from podrace.core.actions import ActionDecoder
from podrace.core.demonstrations import Demonstrations
from podrace.extend.envs import role_spec
from podrace.runs import recordings


class Rooms(gym.Env):
    """A row of square rooms, each with its door in the far corner. Only the last corner pays."""

    action_space = gym.spaces.Discrete(4)

    def __init__(self, rooms=3, side=5, limit=80):
        self.width, self.side, self.limit = rooms * side, side, limit
        self.observation_space = gym.spaces.MultiDiscrete([self.width, side])

    def door(self, x):
        return (self.side - 1) * (1 - x // self.side % 2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.y = self.steps = 0
        return np.array([0, 0]), {}

    def step(self, action):
        x, y = self.x + (1, -1, 0, 0)[action], self.y + (0, 0, 1, -1)[action]
        walled = x // self.side != self.x // self.side and y != self.door(min(x, self.x))
        if 0 <= x < self.width and 0 <= y < self.side and not walled:
            self.x, self.y = x, y
        self.steps += 1
        won = self.x == self.width - 1 and self.y == self.door(self.x)
        return np.array([self.x, self.y]), float(won), won, self.steps >= self.limit, {}


class Lock(gym.Env):
    """A combination lock. A wrong digit ends the episode, and only the whole code pays."""

    CODE = (2, 0, 3, 1, 1, 2, 0, 3, 2, 1)
    observation_space = gym.spaces.Discrete(len(CODE) + 1)
    action_space = gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.digits = 0
        return 0, {}

    def step(self, action):
        if action != self.CODE[self.digits]:
            return 0, 0.0, True, False, {}
        self.digits += 1
        opened = self.digits == len(self.CODE)
        return self.digits, float(opened), opened, False, {}


class Homing(gym.Env):
    """A point that is paid for being near a goal, which is elsewhere in each episode."""

    observation_space = gym.spaces.Box(-1, 1, (4,))
    action_space = gym.spaces.Box(-2, 2, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.steps = self.np_random.uniform(-1, 1, 4).astype(np.float32), 0
        return self.state.copy(), {}

    def step(self, action):
        self.state[:2] = np.clip(self.state[:2] + 0.1 * action, -1, 1)
        self.steps += 1
        near = np.linalg.norm(self.state[:2] - self.state[2:]) < 0.3
        return self.state.copy(), float(near), False, self.steps >= 20, {}


def homing_expert(obs):
    return np.clip(5 * (obs[2:] - obs[:2]), -2, 2)


class Basic(gym.Env):
    """As Unity's example of that name: a line with a small prize near, and a large one further."""

    LEFT, RIGHT = 1, 2
    observation_space = gym.spaces.Box(0, 1, (20,))
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = 10, 0
        return np.eye(20, dtype=np.float32)[10], {}

    def step(self, action):
        self.place, self.steps = self.place + (0, -1, 1)[action], self.steps + 1
        prize = {7: 0.1, 17: 1.0}.get(self.place, 0.0)
        obs = np.eye(20, dtype=np.float32)[self.place]
        return obs, prize - 0.01, prize > 0, self.steps >= 100, {}


def record(path, env, expert, episodes):
    """Write what `expert` does as a recording."""
    spec = role_spec(env.observation_space, env.action_space)
    rows = []
    for seed in range(episodes):
        obs, done = env.reset(seed=seed)[0], False
        while not done:
            following, reward, terminated, truncated, _ = env.step(action := expert(obs))
            rows.append((obs, action, reward, terminated, done := terminated or truncated))
            obs = following
    obs, action, reward, terminated, done = map(np.array, zip(*rows, strict=True))
    sampled = ActionDecoder(spec).encode({"": action})
    obs = spec.observation.copy_batch(obs, len(obs))
    demos = Demonstrations(spec, obs, sampled, reward, terminated, done)
    recordings.write(path, {"agent": demos})
    return str(path)
