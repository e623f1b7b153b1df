"""SBX's SAC on its way to a score, and the updates a second of Stable-Baselines3's DQN."""

import json
import sys
import time
from typing import Any

import gymnasium
import torch
from common import report
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import Logger


class StopAtScore(BaseCallback):
    """Evaluates as podrace does. Ends training at the score, or when its time is used up."""

    def __init__(self, job: dict[str, Any]) -> None:
        super().__init__()
        self.job = job
        self.envs = make_vec_env(job["env"], job["episodes"], seed=job["seed"] + 1000)
        self.started = time.perf_counter()
        self.evaluating_s = 0.0
        self.returns: list[float] = []

    def _on_step(self) -> bool:
        if self.num_timesteps % self.job["every_steps"] == 0:
            began = time.perf_counter()
            self.returns.append(evaluate_policy(self.model, self.envs, self.job["episodes"])[0])
            self.evaluating_s += time.perf_counter() - began
        training_s = time.perf_counter() - self.started - self.evaluating_s
        return not self.reached and training_s < self.job["seconds"]

    @property
    def reached(self) -> bool:
        return bool(self.returns and self.returns[-1] >= self.job["score"])


def sac_to_score(job: dict[str, Any]) -> None:
    """These are the RL Zoo's settings. Taking 32 steps and then 32 updates is faster in SBX."""
    from sbx import SAC

    model = SAC(
        "MlpPolicy",
        gymnasium.make(job["env"], disable_env_checker=True),
        learning_starts=10_000,
        train_freq=32,
        gradient_steps=32,
        seed=job["seed"],
    )
    model.set_logger(Logger(folder=None, output_formats=[]))
    stopper = StopAtScore(job)
    model.learn(10**7, stopper, log_interval=None)
    report(
        ["sbx-rl", "jax"],
        reached=stopper.reached,
        env_steps=model.num_timesteps,
        evaluating_s=stopper.evaluating_s,
        returns=[float(value) for value in stopper.returns],
    )


def dqn_updates(job: dict[str, Any]) -> None:
    torch.set_num_threads(job["threads"])
    model = DQN(
        "MlpPolicy",
        job["env"],
        learning_starts=2000,
        batch_size=job["minibatch_size"],
        policy_kwargs={"net_arch": job["hidden"]},
        device="cpu",
    )
    model.set_logger(Logger(folder=None, output_formats=[]))
    model.learn(2200)
    updates = 0
    began = time.perf_counter()
    while (seconds := time.perf_counter() - began) < job["seconds"]:
        model.train(gradient_steps=32, batch_size=job["minibatch_size"])
        updates += 32
    report(["stable-baselines3", "torch"], updates_per_second=updates / seconds)


if __name__ == "__main__":
    requested = json.loads(sys.argv[1])
    {"sbx": sac_to_score, "sb3": dqn_updates}[requested["peer"]](requested)
