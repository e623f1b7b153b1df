"""Trains a Godot game to a score with godot-rl's wrapper and Stable-Baselines3's PPO.

The job has the game's "path", a "seed", a "target", a "limit_s", PyTorch's "threads", and keyword
arguments for the wrapper, in "game", and for PPO, in "ppo".
"""

import json
import socket
import sys
import time
from collections import deque

import torch
from common import EPISODE_WINDOW, report
from godot_rl.wrappers.stable_baselines_wrapper import StableBaselinesGodotEnv
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import VecMonitor


class StopAtScore(BaseCallback):
    def __init__(self, target: float, limit_s: float) -> None:
        super().__init__()
        self.reached = False
        self._target = target
        self._deadline = time.perf_counter() + limit_s
        self._returns: deque[float] = deque(maxlen=EPISODE_WINDOW)

    def _on_step(self) -> bool:
        for index in self.locals["dones"].nonzero()[0]:
            self._returns.append(float(self.locals["infos"][index]["episode"]["r"]))
        is_full = len(self._returns) == EPISODE_WINDOW
        self.reached = is_full and sum(self._returns) / EPISODE_WINDOW >= self._target
        return not self.reached and time.perf_counter() < self._deadline


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as trial:
        return trial.getsockname()[1]


def main() -> None:
    job = json.loads(sys.argv[1])
    torch.set_num_threads(job["threads"])
    torch.distributions.Distribution.set_default_validate_args(False)
    set_random_seed(job["seed"])  # PPO's own `seed` calls a method that the wrapper lacks.
    games = StableBaselinesGodotEnv(job["path"], seed=job["seed"], port=free_port(), **job["game"])
    stop = StopAtScore(job["target"], job["limit_s"])
    try:
        model = PPO("MultiInputPolicy", VecMonitor(games), device="cpu", **job["ppo"])
        model.set_logger(Logger(folder=None, output_formats=[]))
        model.learn(10**9, stop, log_interval=None)
    finally:
        closing_began = time.perf_counter()
        games.close()
        for game in games.envs:
            game.proc.wait()
    report(
        ["godot-rl", "stable-baselines3", "torch"],
        reached=stop.reached,
        decisions=model.num_timesteps,
        closing_s=time.perf_counter() - closing_began,
    )


if __name__ == "__main__":
    main()
