"""A team that succeeds only if one of its agents dies for it.

    podrace train examples/sacrifice.py:Sacrifice --set algorithm.name=poca --steps 1e5

One agent of three, chosen at random, can give its life in the first step to open the door. The
others must then walk out. Dying costs 0.5, and the dead get no share of the prize of 2, so an agent
that counts only its own rewards never opens the door.
"""

import numpy as np
from gymnasium import spaces

WAIT, WALK, DIE = range(3)
DISTANCE = 2
TIME_LIMIT = 6


class Sacrifice:
    """An agent observes whether it can open the door, its progress, the door and the time."""

    def __init__(self) -> None:
        self.possible_agents = ["agent_0", "agent_1", "agent_2"]
        self.observation_space = spaces.Box(0, 1, (4,))
        self.action_space = spaces.Discrete(3)
        self._rng = np.random.default_rng()

    def reset(self, *, seed: int | None = None) -> tuple[dict, dict]:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self._keeper = self.possible_agents[self._rng.integers(3)]
        self._walked = dict.fromkeys(self.possible_agents, 0)
        self._open = False
        self._steps = 0
        return self._observe(), {}

    def step(self, actions: dict) -> tuple[dict, dict, dict, dict, dict]:
        self._steps += 1
        for agent, action in actions.items():
            self._walked[agent] += int(self._open and action == WALK)
        obs = self._observe()
        dead = [agent for agent in actions if actions[agent] == DIE and self._steps == 1]
        self._open |= self._keeper in dead
        for agent in dead:
            del self._walked[agent]
        escaped = max(self._walked.values(), default=0) >= DISTANCE
        over = escaped or not self._walked or self._steps == TIME_LIMIT
        rewards = dict.fromkeys(dead, -0.5)
        final_info = (
            {"is_success": escaped, "group_reward": 2.0 if escaped else 0.0} if over else {}
        )
        infos = dict.fromkeys(self._walked, final_info) or dict.fromkeys(dead, final_info)
        terminated = dict.fromkeys(dead, True) | {"__all__": over}
        return obs | self._observe(), rewards, terminated, {"__all__": False}, infos

    def _observe(self) -> dict:
        shared = [self._open, self._steps / TIME_LIMIT]
        return {
            agent: np.array([agent == self._keeper, walked / DISTANCE, *shared], np.float32)
            for agent, walked in self._walked.items()
        }
