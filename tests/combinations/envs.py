"""One task in many spaces, for one agent or for several. Workers import it, so it avoids JAX."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

STATES = 12
EPISODE = 4
"""Every episode takes that many env steps. Odd states end it by a time limit."""
SHORT_EPISODE = 2
"""An agent whose name ends in 1 dies after that many steps."""

_MASKS = np.array([[1, 0, 0, 1, 1], [0, 1, 1, 0, 1], [1, 1, 0, 1, 0], [0, 0, 1, 1, 1]], np.int8)
"""For the three gears, and then the two grips."""


def _spaces(name):
    vector = Box(-1, 1, (3,))
    arm = Tuple([Discrete(3, start=2), Box(100, 200, (2,))])
    hand = Tuple([Discrete(2), Box(0, 1, ())])
    return {
        "plain": (vector, Discrete(3)),
        "nested": (
            Dict(action_mask=MultiBinary(5), body=Dict(arm=arm, speed=vector)),
            Dict(force=Box(-2, 2, (2,)), gear=Discrete(3, start=-1), hand=hand),
        ),
        "goals": (Dict(achieved_goal=vector, desired_goal=vector, speed=vector), Discrete(3)),
        "image": (Box(0, 255, (6, 6, 3), np.uint8), Discrete(2, start=1)),
        "bounded": (
            Box(-5, 5, (2, 2), np.float64),
            Box(np.float32([300, -0.1]), np.float32([500, 0.3])),
        ),
        "unbounded": (vector, Box(np.float32([-np.inf, 0]), np.inf)),
        "multi": (
            Tuple([MultiDiscrete([3, 2], start=[1, -1]), MultiBinary(3)]),
            Tuple([MultiDiscrete([2, 3], start=[-1, 4]), MultiBinary(2)]),
        ),
    }[name]


def leaves(value, name=""):
    """Return the leaves of a space, or of a value in one, by their dotted paths."""
    if isinstance(value, dict | Dict):
        children = sorted(value.items())
    elif isinstance(value, tuple | Tuple):
        children = enumerate(value)
    else:
        return {name: value}
    by_path = {}
    for key, child in children:
        by_path |= leaves(child, f"{name}.{key}")
    return by_path


def _limits(space):
    if isinstance(space, Box):
        return space.low, space.high
    if isinstance(space, MultiBinary):
        return 0, 1
    return space.start, space.start + (space.n if isinstance(space, Discrete) else space.nvec) - 1


class Task:
    """The spaces, an observation for each state, and the reward."""

    def __init__(self, spaces):
        self.observation_space, self.action_space = _spaces(spaces)
        self.observation_space.seed(0)
        self.observations = [self.observation_space.sample() for _ in range(STATES)]
        self.masked = spaces == "nested"
        if self.masked:
            for state, obs in enumerate(self.observations):
                obs["action_mask"] = _MASKS[state % len(_MASKS)]

    def reward(self, state, action, xp=np):
        """Return the reward. It is NaN, which ends a run, for a masked or out-of-bounds action."""
        total = 0.0
        legal = True
        values = leaves(action)
        for name, space in leaves(self.action_space).items():
            value = xp.asarray(values[name])
            low, high = _limits(space)
            legal &= xp.all((low <= value) & (value <= high))
            total += xp.cos(value + state * 1.0).sum()
        if self.masked:
            mask = xp.asarray(_MASKS)[state % len(_MASKS)] == 1
            legal &= mask[action["gear"] + 1] & mask[3 + action["hand"][0]]
        return xp.where(legal, total, np.nan)

    def allows(self, state, action):
        return self.action_space.contains(action) and np.isfinite(self.reward(state, action))

    def checked_reward(self, state, action):
        assert self.allows(state, action), f"{action} is not allowed in state {state}"
        return float(self.reward(state, action))


class PaysNothingForGoals:
    """Makes an env fit for hindsight replay, if its observations have goals."""

    def compute_reward(self, achieved, desired, info):
        return np.zeros(achieved.shape[:-1])


class SingleAgent(PaysNothingForGoals, gymnasium.Env):
    def __init__(self, spaces):
        self.task = task = Task(spaces)
        self.observation_space, self.action_space = task.observation_space, task.action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.state = self.np_random.integers(STATES)
        return self.task.observations[self.state], {}

    def step(self, action):
        reward = self.task.checked_reward(self.state, action)
        self.time += 1
        self.state = self.np_random.integers(STATES)
        over = self.time == EPISODE
        odd = bool(self.state % 2)
        return self.task.observations[self.state], reward, over and not odd, over and odd, {}


class MultiAgent(PaysNothingForGoals):
    """A dict env. An agent's team is its name's first letter. Other teams lose what it earns."""

    def __init__(self, spaces, agents, alternate=False):
        self.task = Task(spaces)
        self.possible_agents = list(agents)
        self.alternate = alternate
        self.observation_spaces = dict.fromkeys(agents, self.task.observation_space)
        self.action_spaces = dict.fromkeys(agents, self.task.action_space)
        self.rng = np.random.default_rng(0)

    def reset(self, *, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.time = 0
        self.living = self.possible_agents
        return self._observe(), {}

    def step(self, actions):
        earned = {
            agent: self.task.checked_reward(self.states[agent], action)
            for agent, action in actions.items()
        }
        rewards = {
            agent: sum(
                amount if other[0] == agent[0] else -amount for other, amount in earned.items()
            )
            for agent in self.living
        }
        self.time += 1
        observations = self._observe()
        over = self.time == EPISODE
        odd = bool(self.states[self.living[0]] % 2)
        dead = {agent: agent.endswith("1") and self.time == SHORT_EPISODE for agent in self.living}
        self.living = [agent for agent in self.living if not dead[agent]]
        terminated = dead | {"__all__": over and not odd}
        truncated = {"__all__": over and odd}
        return observations, rewards, terminated, truncated, {}

    def _observe(self):
        self.states = {agent: self.rng.integers(STATES) for agent in self.living}
        one_moves = self.alternate and self.time < EPISODE
        deciding = [self.living[self.time % 2]] if one_moves else self.living
        return {agent: self.task.observations[self.states[agent]] for agent in deciding}
