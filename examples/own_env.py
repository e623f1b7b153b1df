"""Trains on an env of your own until it succeeds 95% of the time, and then uses the policy.

The command line does the same with:
    podrace train examples/own_env.py:Reach --set "stop.when=info/is_success >= 0.95"
"""

from typing import Any

import gymnasium
import numpy as np

import podrace


class Reach(gymnasium.Env):
    """Steer a point to within 0.1 of a goal, in 50 steps or fewer."""

    observation_space = gymnasium.spaces.Box(-2, 2, (2,))
    action_space = gymnasium.spaces.Box(-0.1, 0.1, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.offset = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        self.steps = 0
        return self.offset, {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.offset = np.clip(self.offset + action, -2, 2)
        self.steps += 1
        distance = float(np.linalg.norm(self.offset))
        terminated = distance < 0.1
        truncated = self.steps == 50
        return self.offset, -distance, terminated, truncated, {"is_success": terminated}


def main() -> None:
    run = podrace.train(Reach, stop={"steps": 200_000, "when": "info/is_success >= 0.95"})
    print("Success rate:", podrace.evaluate(run.path, episodes=50).info["is_success"])
    print("From (1, -1) it moves by", podrace.load(run.path).act([1.0, -1.0]))


if __name__ == "__main__":
    main()
