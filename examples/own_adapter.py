"""Adds an env adapter, for a simulator that steps a whole batch and knows nothing of Gymnasium.

podrace train examples/own_adapter.py:Adapter --set "stop.when=info/is_success >= 0.95"
"""

from collections.abc import Sequence

import numpy as np
from gymnasium.spaces import Box

from podrace.extend.envs import SOLE_ROLE, Actions, Deciding, Ended, Report, Step, role_spec


class Boats:
    """Stands for your simulator. It overwrites its arrays, and never starts an episode itself."""

    def __init__(self, count: int) -> None:
        self.position = np.zeros((count, 2), np.float32)
        self.seconds = np.zeros(count, int)

    def place(self, boat: int, position: np.ndarray) -> None:
        self.position[boat] = position
        self.seconds[boat] = 0

    def advance(self, thrust: np.ndarray) -> None:
        self.position += 0.1 * thrust
        self.seconds += 1


class Adapter:
    """Rewards a boat for reaching the dock at the origin, and gives it 50 seconds.

    podrace sets `num_envs`, and makes one of these for each group of envs, in any process.
    """

    def __init__(self, num_envs: int) -> None:
        self.num_envs = num_envs
        self.roles = {SOLE_ROLE: role_spec(Box(-6, 6, (2,)), Box(-1, 1, (2,)))}
        self._boats = Boats(num_envs)
        self._env = np.arange(num_envs)
        self._slot = np.zeros(num_envs, int)  # Each env has one agent, in slot 0.

    def reset(self, seeds: Sequence[int]) -> Step:
        self._rngs = [np.random.default_rng(seed) for seed in seeds]
        deciding = self._begin(self._env, np.zeros(self.num_envs))
        return Step({SOLE_ROLE: Report(None, deciding)}, env_steps=0)

    def step(self, actions: Actions) -> Step:
        self._boats.advance(actions[SOLE_ROLE][""])  # A space that is not nested has the name "".
        distance = np.linalg.norm(self._boats.position, axis=1)
        docked = distance < 0.1
        over = docked | (self._boats.seconds == 50)
        ended = Ended(
            self._env[over],
            self._slot[over],
            obs={"": self._boats.position[over]},
            reward=-distance[over],
            terminated=docked[over],  # Running out of time truncates the episode instead.
            info={"is_success": docked[over].astype(float)},
        )
        deciding = self._begin(self._env[over], np.where(over, 0.0, -distance))
        return Step({SOLE_ROLE: Report(ended, deciding)}, env_steps=self.num_envs)

    def close(self) -> None:
        """Release the simulator here."""

    def _begin(self, envs: np.ndarray, reward: np.ndarray) -> Deciding:
        """Start new episodes in `envs`, and ask for every boat's action."""
        for env in envs:
            self._boats.place(env, self._rngs[env].uniform(-1, 1, 2))
        # podrace keeps the arrays that it is given, so the simulator's own must be copied.
        return Deciding(self._env, self._slot, {"": self._boats.position.copy()}, reward)
