"""Trains Stable-Baselines3 or SBX until its deterministic policy reaches a target."""

import importlib
import json
import pkgutil
import sys
import time
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, sync_envs_normalization

_EPISODES = 5
_CONFIRMING_BATCHES = 4
_TRAINING_PER_EVALUATION = 10
_WARM_UP_ROLLOUTS = 1


class StopAtTarget(BaseCallback):
    """Like podrace, it screens with 5 episodes, confirms with 20, and spends a tenth on that."""

    def __init__(self, job: dict[str, Any], envs: VecEnv) -> None:
        super().__init__()
        self.job, self.envs = job, envs
        self.due_at = time.time() + 1
        self.reached = False
        self.best: float | None = None

    def _on_step(self) -> bool:
        if (began := time.time()) >= self.due_at:
            sync_envs_normalization(self.training_env, self.envs)
            self.reached = self._confirm()
            self.due_at = time.time() + _TRAINING_PER_EVALUATION * (time.time() - began)
        return not self.reached and time.time() < self.job["deadline"]

    def _confirm(self) -> bool:
        returns: list[float] = []
        for _ in range(_CONFIRMING_BATCHES):
            returns += evaluate_policy(
                self.model, self.envs, _EPISODES, return_episode_rewards=True
            )[0]
            mean, error = float(np.mean(returns)), np.std(returns, ddof=1) / len(returns) ** 0.5
            if mean + error < self.job["target"]:
                break
        self.best = mean if self.best is None else max(mean, self.best)
        return len(returns) >= _EPISODES * _CONFIRMING_BATCHES and mean >= self.job["target"]


class Trial(BaseCallback):
    """Counts the steps of a few seconds of whole rollouts, once the first updates have compiled."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.seconds = seconds
        self.marks: list[tuple[float, int]] = []

    @property
    def result(self) -> dict[str, float]:
        (began, first), (ended, last) = self.marks[_WARM_UP_ROLLOUTS], self.marks[-1]
        return {"seconds": ended - began, "env_steps": last - first}

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps > getattr(self.model, "learning_starts", 0):
            self.marks.append((time.time(), self.model.num_timesteps))

    def _on_step(self) -> bool:
        return len(self.marks) <= _WARM_UP_ROLLOUTS or self.result["seconds"] < self.seconds


def main(job: dict[str, Any]) -> None:
    torch.set_num_threads(job["threads"])
    settings = dict(job["settings"])
    wrapper = pkgutil.resolve_name(settings.pop("wrapper")) if "wrapper" in settings else None
    normalize, steps = settings.pop("normalize", False), settings.pop("steps", 10**8)

    def make_env() -> gymnasium.Env[Any, Any]:
        if job["env"].startswith("benchmarks."):
            return pkgutil.resolve_name(job["env"])()
        env = gymnasium.make(job["env"], disable_env_checker=True)
        is_discrete = isinstance(env.observation_space, gymnasium.spaces.Discrete)
        # SBX would read it as a number. Stable-Baselines3 makes it one-hot itself.
        return gymnasium.wrappers.FlattenObservation(env) if is_discrete else env

    def wrap(env: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any]:
        """A rollout buffer has the space's type, and bytes would ruin normalised observations."""
        return gymnasium.wrappers.DtypeObservation(wrapper(env), np.float32)

    def make_envs(count: int, seed: int, *, training: bool) -> VecEnv:
        envs = make_vec_env(make_env, count, seed, wrapper_class=wrapper and wrap)
        if not normalize:
            return envs
        gamma = settings.get("gamma", 0.99)
        return VecNormalize(envs, training=training, norm_reward=training, gamma=gamma)

    envs = make_envs(settings.pop("envs", 1), job["seed"], training=True)
    if settings.pop("hindsight", False):
        settings["replay_buffer_class"] = HerReplayBuffer
    library = importlib.import_module({"sb3": "stable_baselines3", "sbx": "sbx"}[job["peer"]])
    name = settings.pop("algorithm")
    if job["peer"] == "sbx" and name == "SAC":  # It is faster with its updates in batches.
        settings = {"train_freq": 32, "gradient_steps": 32} | settings
    is_dict = isinstance(envs.observation_space, gymnasium.spaces.Dict)
    policy = "MultiInputPolicy" if is_dict else "MlpPolicy"
    model = getattr(library, name)(policy, envs, seed=job["seed"], **settings)
    model.set_logger(Logger(folder=None, output_formats=[]))
    if "trial_s" in job:
        model.learn(steps, trial := Trial(job["trial_s"]), log_interval=None)
        print(json.dumps(trial.result))
        return
    stopper = StopAtTarget(job, make_envs(_EPISODES, job["seed"] + 1000, training=False))
    model.learn(steps, stopper, log_interval=None)
    result = {"reached": stopper.reached, "env_steps": model.num_timesteps, "best": stopper.best}
    print(json.dumps(result))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
