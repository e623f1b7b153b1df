"""Envs of named agents, whose every event is known beforehand or logged."""

import itertools
import json
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

from tests.support.envs import Jitter, box

GAMES = "tests.support.games"
CHOICES = 64
ALL = "__all__"


def game_with(name, **kwargs):
    return {"id": f"{GAMES}:{name}", "kwargs": kwargs}


def float_vector(*values):
    return np.array(values, np.float32)


class Lives:
    """unit_0 dies in step 3 with -1, unit_1 joins in step 5, and the rest time out in step 10."""

    observation_space, action_space = box(2), spaces.Discrete(2)

    def __init__(self):
        self.possible_agents = ["unit_0", "unit_1", "unit_2"]
        self.resets = 0
        self.asked = []
        """The agents that were given actions, at each step."""

    def reset(self, seed=None, options=None):
        self.tick = 0
        self.agents = ["unit_0", "unit_2"]
        self.resets += 1
        return self._observe(), {}

    def step(self, actions):
        self.asked.append(sorted(actions))
        self.tick += 1
        dead = ["unit_0"] if self.tick == 3 else []
        rewards = {agent: -1 if agent in dead else 0.5 for agent in self.agents}
        if self.tick == 5:
            self.agents.append("unit_1")
        obs = self._observe()
        result = obs, rewards, *self._flags(dead), {}
        self.agents = [agent for agent in self.agents if agent not in dead and self.tick < 10]
        return result

    def _observe(self):
        return {agent: float_vector(int(agent[-1]), self.tick) for agent in self.agents}

    def _flags(self, dead):
        return dict.fromkeys(dead, True) | {ALL: False}, {ALL: self.tick == 10}


def parallel_lives():
    from pettingzoo import ParallelEnv

    class Parallel(Lives, ParallelEnv):
        def _flags(self, dead):
            """It goes on flagging the dead, as many real envs do."""
            return {"unit_0": self.tick >= 3}, dict.fromkeys(self.agents, self.tick == 10)

    return Parallel()


class Duel:
    """Each agent earns its action over CHOICES. The second decides every `period` steps.

    On closing, it writes to `log_dir` each match's (tick, action) pairs for each agent.
    """

    def __init__(
        self,
        names=("player_0", "player_1"),
        period=1,
        log_dir=None,
        jitter=None,
        sizes=(3, 3),
        outcome=None,
        legal=None,
    ):
        self.possible_agents = list(names)
        self.period = period
        self.log_dir = log_dir
        self.observation_spaces = {name: box(size) for name, size in zip(names, sizes, strict=True)}
        self.action_space = spaces.Discrete(CHOICES)
        self.jitter = jitter and Jitter(jitter)
        self.outcome = outcome
        self.legal = legal
        self.tick = 0
        self.matches = []

    def reset(self, seed=None):
        if seed is not None:
            self.seed = seed
            self.rng = np.random.default_rng(seed)
            self.tick = 0
            self.matches = []
        self.began = self.tick
        self.length = self.period * int(self.rng.integers(3, 10))
        self.matches.append([[], []])
        return self._observe(), self._infos()

    def step(self, actions):
        if self.jitter:
            self.jitter()
        for name, action in actions.items():
            self.matches[-1][self.possible_agents.index(name)].append((self.tick, int(action)))
        self.tick += 1
        over = self.tick - self.began == self.length
        rewards = {name: action / CHOICES for name, action in actions.items()}
        infos = {self.possible_agents[1]: {"outcome": self.outcome}} if over else self._infos()
        return self._observe(), rewards, {ALL: over}, {ALL: False}, infos

    def close(self):
        if self.log_dir:
            Path(self.log_dir, f"{self.seed}.json").write_text(json.dumps(self.matches))

    def _infos(self):
        mask = {} if self.legal is None else {"action_mask": np.arange(CHOICES) < self.legal}
        return dict.fromkeys(self.possible_agents, mask)

    def _observe(self):
        due = self.possible_agents[: 1 if (self.tick - self.began) % self.period else 2]
        obs = {}
        for team, name in enumerate(due):
            (size,) = self.observation_spaces[name].shape
            values = itertools.cycle([team, self.tick, self.seed % 100_000])
            obs[name] = np.fromiter(values, np.float32, size)
        return obs


def always_seven(obs):
    return 7


class Crowd:
    """Agents of two roles are born with names never used before, and die at random.

    An observation is (number, tick). The log has, for each tick, each agent's action and what
    it then earned. No agent outlives `lifespan` steps, and the match ends every `length`.
    """

    observation_space, action_space = box(2), spaces.Discrete(5)

    def __init__(self, length=None, lifespan=4):
        self.length = length
        self.lifespan = lifespan
        self.born = self.tick = 0
        self.log = [] if length else None

    def reset(self, seed=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.ages = {}
        for role in ("ant", "ant", "bee"):
            self._spawn(role)
        return self._observe(), {}

    def step(self, actions):
        self.tick += 1
        rewards = {name: float(self.rng.integers(10)) for name in actions}
        self.ages = {name: age + 1 for name, age in self.ages.items()}
        dead = [name for name, age in self.ages.items() if age > self.rng.integers(self.lifespan)]
        over = bool(self.length) and self.tick % self.length == 0
        for role in ("ant", "bee"):
            if not over and self.rng.random() < 0.6:
                self._spawn(role)
        obs = self._observe()
        for name in dead:
            del self.ages[name]
        if self.log is not None:
            self.log.append({"actions": actions, "rewards": rewards, "living": [*self.ages]})
        infos = {name: {"group_reward": 100} for name in actions}
        return obs, rewards, dict.fromkeys(dead, True) | {ALL: False}, {ALL: over}, infos

    def _spawn(self, role):
        self.born += 1
        self.ages[f"{role}_{self.born}"] = 0

    def _observe(self):
        return {name: float_vector(int(name[4:]), self.tick) for name in self.ages}


class Secret:
    """Both earn a number that only the scout sees."""

    possible_agents = ("guard", "scout")
    observation_space, action_space = box(1), spaces.Box(-1, 1, (1,))

    def reset(self, seed=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.number = self.rng.normal()
        return {"guard": float_vector(0), "scout": float_vector(self.number)}, {}

    def step(self, actions):
        return {}, dict.fromkeys(actions, self.number), {ALL: True}, {}, {}


class Foragers(gymnasium.Env):
    """In the tuple style. Each agent earns its action, and ends after its own number of steps."""

    def __init__(self, lifespans=(3, 3), choices=(4, 4), combine=list):
        self.observation_space = spaces.Tuple([box(2)] * len(lifespans))
        self.action_space = spaces.Tuple([spaces.Discrete(count) for count in choices])
        self.lifespans = lifespans
        self.combine = combine
        self.actions = []
        """Those of the current episode."""

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.previous_actions, self.actions = self.actions, []
        return self._observe(), {}

    def step(self, actions):
        assert self.action_space.contains(actions)
        self.actions.append(actions)
        ended = [len(self.actions) >= lifespan for lifespan in self.lifespans]
        terminated = ended[0] if len(set(self.lifespans)) == 1 else ended
        return self._observe(), self.combine(list(map(float, actions))), terminated, False, {}

    def _observe(self):
        return tuple(float_vector(index, len(self.actions)) for index in range(len(self.lifespans)))
