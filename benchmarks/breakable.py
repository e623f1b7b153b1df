"""An env that mostly sleeps, and goes wrong when a file tells it to."""

import ctypes
import os
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

ORDER = "order"


def give_order(folder: Path, fault: str) -> None:
    """Whichever env steps next carries it out."""
    (draft := folder / "draft").write_text(fault)
    draft.replace(folder / ORDER)


class Breakable(gymnasium.Env[Any, Any]):
    observation_space = gymnasium.spaces.Box(-1, 1, (4,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, orders: str, sleep_s: float) -> None:
        self._orders, self._sleep_s = Path(orders), sleep_s

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        return self._look(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        time.sleep(self._sleep_s)
        self._steps += 1
        reward, obs = float(action == (self._obs[0] > 0)), self._look()
        match self._take_order():
            case "exception":
                raise RuntimeError("the solver gave up")
            case "segfault":
                ctypes.string_at(0)
            case "exit":
                os._exit(0)
            case "hang":
                time.sleep(3600)
            case "NaN observation":
                obs[2] = np.nan
            case "infinite reward":
                reward = np.inf
        return obs, reward, self._steps == 10, False, {}

    def _look(self) -> Any:
        self._obs = self.np_random.uniform(-1, 1, 4).astype(np.float32)
        return self._obs.copy()

    def _take_order(self) -> str | None:
        try:
            mine = (self._orders / ORDER).replace(self._orders / f"taken by {os.getpid()}")
        except FileNotFoundError:
            return None
        fault = mine.read_text()
        mine.unlink()
        return fault
