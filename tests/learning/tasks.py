"""Tiny tasks that one kind of learning solves, and a quick way to train on them."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import podrace
from tests.support import train
from tests.support.envs import Bandit, box, vec

WIDE_ROLLOUT = {"envs": 32, "length": 16, "groups": 1}
"""Inference costs the same for one env as for 32, so this collects steps fastest."""


def learn(target, steps=6144, algorithm=(), rollout=(), **changes):
    """Train with a high learning rate, and return the policy and the run."""
    run = train(
        target,
        algorithm={"learning_rate": {"start": 0.02, "end": 0}, **dict(algorithm)},
        rollout=WIDE_ROLLOUT | dict(rollout),
        stop={"steps": steps},
        **changes,
    )
    return podrace.load(run.path), run


class Doors(gym.Env):
    """Shows which of two doors is right. The reward comes one step after going through it."""

    RIGHT_ROOM, WRONG_ROOM = 2, 3
    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(2))
        return self.state, {}

    def step(self, action):
        if self.state in (self.RIGHT_ROOM, self.WRONG_ROOM):
            return self.state, float(self.state == self.RIGHT_ROOM), True, False, {}
        self.state = self.RIGHT_ROOM if action == self.state else self.WRONG_ROOM
        return self.state, 0.0, False, False, {}


class TeamDoors:
    """Two agents play `Doors` side by side, and each is paid the mean of their rewards."""

    possible_agents = ("agent_0", "agent_1")
    observation_space, action_space = Doors.observation_space, Doors.action_space

    def __init__(self):
        self.games = {agent: Doors() for agent in self.possible_agents}

    def reset(self, seed=None):
        obs = {}
        for offset, (agent, game) in enumerate(self.games.items()):
            obs[agent], _ = game.reset(seed=None if seed is None else seed + offset)
        return obs, {}

    def step(self, actions):
        obs, total = {}, 0.0
        for agent, game in self.games.items():
            obs[agent], reward, over, _, _ = game.step(actions[agent])
            total += reward
        return obs, dict.fromkeys(obs, total / 2), {"__all__": over}, {"__all__": False}, {}


class Cue(gym.Env):
    """Shows a cue, then nothing for four steps, and then pays for naming the cue."""

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.t = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action):
        self.t += 1
        return 2 + (self.t == 4), float(self.t == 5 and action == self.cue), self.t == 5, False, {}


class Spots(Bandit):
    """A dark frame with a bright patch in one of its four quarters. Naming the quarter pays."""

    def __init__(self, side):
        space = spaces.Box(0, 255, (3, side, side), np.uint8)
        super().__init__(space, spaces.Discrete(4), lambda obs, action: action == self.quarter)

    def reset(self, *, seed=None, options=None):
        gym.Env.reset(self, seed=seed)
        self.obs = np.zeros(self.observation_space.shape, np.uint8)
        half = self.obs.shape[1] // 2
        self.quarter = self.np_random.integers(4)
        corner = np.multiply(divmod(self.quarter, 2), half)
        row, column = corner + self.np_random.integers(half // 2, size=2)
        self.obs[:, row : row + half // 2, column : column + half // 2] = 255
        return self.obs, {}


class Hybrid(gym.Env):
    """Three steps. The best choice is never legal, and at the end nothing is."""

    PAY = np.array([0.0, 0.5, 9.0]), np.array([0.8, 0.0])
    LEGAL = np.array([1, 1, 0, 1, 1], bool)
    observation_space = box(1)
    action_space = spaces.Dict(
        push=spaces.Box(vec(300, -1), vec(500, 0)), pick=spaces.MultiDiscrete([3, 2], start=[-1, 0])
    )

    def __init__(self, pushing=1.0):
        self.pushing = pushing

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return vec(0), {"action_mask": self.LEGAL}

    def step(self, action):
        assert self.action_space.contains(action) and action["pick"][0] < 1
        miss = (action["push"] - [450, -0.7]) / [100, 0.5]
        pay = self.PAY[0][action["pick"][0] + 1] + self.PAY[1][action["pick"][1]]
        self.t += 1
        info = {"action_mask": self.LEGAL & (self.t < 3)}
        return vec(0), pay - self.pushing * miss @ miss, False, self.t == 3, info
