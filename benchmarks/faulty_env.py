"""An env that mostly sleeps, and fails when a file asks for a fault."""

import ctypes
import os
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

REQUEST_FILE = "fault request"


def request_fault(folder: Path, fault: str) -> None:
    """Ask for a fault. It happens in whichever env steps next."""
    (draft := folder / "draft").write_text(fault)
    draft.replace(folder / REQUEST_FILE)


class FaultyEnv(gymnasium.Env[Any, Any]):
    observation_space = gymnasium.spaces.Box(-1, 1, (4,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, request_folder: str, sleep_s: float) -> None:
        self._request_folder = Path(request_folder)
        self._sleep_s = sleep_s

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        time.sleep(self._sleep_s)
        self._steps += 1
        reward = float(action == (self._obs[0] > 0))
        obs = self._observe()
        match self._take_request():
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

    def _observe(self) -> Any:
        self._obs = self.np_random.uniform(-1, 1, 4).astype(np.float32)
        return self._obs.copy()

    def _take_request(self) -> str | None:
        """Return the requested fault, if any. The rename ensures that only one env gets it."""
        claimed = self._request_folder / f"taken by {os.getpid()}"
        try:
            (self._request_folder / REQUEST_FILE).replace(claimed)
        except FileNotFoundError:
            return None
        fault = claimed.read_text()
        claimed.unlink()
        return fault
