"""A game of two different sides: podrace train examples/upgrades.yaml

A player fights one monster at each step. Every 500 steps a generator upgrades one kind of monster,
which then comes more often, hurts more and carries more loot. So an upgrade can pay both sides, and
the game is not zero-sum. It is a plain class that takes and returns dicts by agent.
"""

import random

import numpy as np
from gymnasium import spaces

KINDS = 4
"""The number of kinds of monster, and of weapon. Weapon `k + 1` suits monster `k`."""
WAVE = 500
"""The steps between two upgrades."""
WAVES = 4
"""The upgrades in an episode."""


class Upgrades:
    """The player chooses a weapon, and the generator chooses a kind of monster to upgrade."""

    def __init__(self) -> None:
        self.possible_agents = ["player", "generator"]
        self.observation_spaces = {
            "player": spaces.Box(0, WAVES + 1, (3 * KINDS,)),
            "generator": spaces.Box(0, WAVES + 1, (2 * KINDS,)),
        }
        self.action_spaces = dict.fromkeys(self.possible_agents, spaces.Discrete(KINDS))
        self._rng = random.Random()

    def reset(self, *, seed: int | None = None) -> tuple[dict, dict]:
        if seed is not None:
            self._rng.seed(seed)
        self._skills = [self._rng.uniform(0.4, 1.0) for _ in range(KINDS)]
        self._levels = [1] * KINDS
        self._steps = 0
        return self._observe(), {}

    def step(self, actions: dict) -> tuple[dict, dict, dict, dict, dict]:
        if "generator" in actions:
            self._levels[actions["generator"]] += 1
        weapon = int(actions["player"])
        stake = self._levels[self._monster] / 100
        chance = self._skills[weapon] * (1.0 if weapon == (self._monster + 1) % KINDS else 0.3)
        slain = self._rng.random() < chance
        rewards = {"player": stake} if slain else {"player": -stake / 2, "generator": stake}
        self._steps += 1
        over = self._steps == WAVE * WAVES
        return self._observe(), rewards, {"__all__": over}, {"__all__": False}, {}

    def _observe(self) -> dict:
        """An agent decides when it is given an observation."""
        (self._monster,) = self._rng.choices(range(KINDS), self._levels)
        obs = np.array([0] * KINDS + self._skills + self._levels, np.float32)
        obs[self._monster] = 1
        observations = {"player": obs}
        if self._steps % WAVE == 0:
            observations["generator"] = obs[KINDS:]
        return observations


def expert(obs: np.ndarray) -> int:
    """A player to measure a generator by: podrace eval RUN --against examples/upgrades.py:expert"""
    return (int(obs[:KINDS].argmax()) + 1) % KINDS
