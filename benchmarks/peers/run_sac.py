"""The steps a second of SAC by Stable-Baselines3 or SBX, at one gradient step a transition."""

import json
import sys
import time

import gymnasium
import torch
from common import WARM_UP_UPDATES, report
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv


class RoundTimer(BaseCallback):
    """Notes the time and the steps whenever a round's updates have ended."""

    def __init__(self, warmup: int, seconds: float) -> None:
        super().__init__()
        self.warmup = warmup
        self.seconds = seconds
        self.round_ends: list[tuple[float, int]] = []

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps > self.warmup:
            self.round_ends.append((time.perf_counter(), self.model.num_timesteps))

    def _on_step(self) -> bool:
        timed = self.round_ends[WARM_UP_UPDATES - 1 :]
        return not timed or timed[-1][0] - timed[0][0] < self.seconds


def main() -> None:
    job = json.loads(sys.argv[1])
    if job["peer"] == "sbx":
        from sbx import SAC
    else:
        from stable_baselines3 import SAC

        torch.set_num_threads(job["threads"])
        torch.distributions.Distribution.set_default_validate_args(False)
    model = SAC(
        "MlpPolicy",
        DummyVecEnv([lambda: gymnasium.make(job["env"], disable_env_checker=True)] * job["envs"]),
        learning_starts=job["warmup"],
        batch_size=job["minibatch_size"],
        train_freq=job["length"],
        gradient_steps=job["envs"] * job["length"],
        policy_kwargs={"net_arch": job["hidden"]},
        seed=0,
        device="cpu",
    )
    model.set_logger(Logger(folder=None, output_formats=[]))
    timer = RoundTimer(job["warmup"], job["seconds"])
    model.learn(10**9, timer, log_interval=None)
    began, first = timer.round_ends[WARM_UP_UPDATES - 1]
    ended, last = timer.round_ends[-1]
    packages = ["sbx-rl", "jax"] if job["peer"] == "sbx" else ["stable-baselines3", "torch"]
    report(packages, steps_per_second=(last - first) / (ended - began))


if __name__ == "__main__":
    main()
