"""PPO by Stable-Baselines3, or by SBX, its JAX port.

SB3's layout has "threads" for PyTorch and "subprocesses", which gives each env a process. It
may name a "device".
SBX's `target_kl` adapts the learning rate and never stops an update, so SBX ignores `kl_limit`.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
import torch
from common import Job, ScoreTracker, ThroughputMeter, read_job, report
from stable_baselines3.common import vec_env
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger

# SB3 stops an update when the approximate KL exceeds this multiple of `target_kl`.
KL_MARGIN = 1.5


class StopAfterSeconds(BaseCallback):
    """Ends a throughput run. An update ends where the next rollout starts."""

    def __init__(self, meter: ThroughputMeter) -> None:
        super().__init__()
        self.meter = meter

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps:
            self.meter.end_update()

    def _on_step(self) -> bool:
        return not self.meter.done


class StopAtScore(BaseCallback):
    def __init__(self, tracker: ScoreTracker) -> None:
        super().__init__()
        self.tracker = tracker

    def _on_step(self) -> bool:
        self.tracker.steps = self.num_timesteps
        for index in self.locals["dones"].nonzero()[0]:
            self.tracker.end_episode(float(self.locals["infos"][index]["episode"]["r"]))
        return not self.tracker.done


def make_env(job: Job) -> gymnasium.Env:
    if not job.atari:
        return gymnasium.make(job.env, disable_env_checker=True)
    import ale_py
    from stable_baselines3.common.atari_wrappers import AtariWrapper

    gymnasium.register_envs(ale_py)
    # The wrapper skips frames, so the emulator must not.
    return AtariWrapper(gymnasium.make(job.env, frameskip=1, disable_env_checker=True))


def make_envs(job: Job) -> vec_env.VecEnv:
    makers = [partial(make_env, job)] * job.envs
    if job.layout.get("subprocesses"):
        envs = vec_env.SubprocVecEnv(makers, start_method="fork")
    else:
        envs = vec_env.DummyVecEnv(makers)
    if job.atari:
        envs = vec_env.VecFrameStack(envs, 4)
    if job.seconds is None:
        envs = vec_env.VecMonitor(envs)
    if job.normalize_observations or job.normalize_rewards:
        envs = vec_env.VecNormalize(
            envs,
            norm_obs=job.normalize_observations,
            norm_reward=job.normalize_rewards,
            gamma=job.gamma,
        )
    return envs


def decaying(value: float, job: Job) -> float | Callable[[float], float]:
    """Return a schedule that reaches 0 at `decay_steps`. SB3 passes the share of `steps` left."""
    if not (job.decay_steps and job.steps):
        return value
    return lambda left: value * max(0.0, 1 - (1 - left) * job.steps / job.decay_steps)


def make_model(job: Job, envs: vec_env.VecEnv) -> BaseAlgorithm:
    options: dict[str, Any] = {}
    if job.peer == "sbx":
        import jax
        from sbx import PPO

        activation = getattr(jax.nn, job.activation)
    else:
        from stable_baselines3 import PPO

        activation = {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU}[job.activation]
        torch.set_num_threads(job.layout["threads"])
        torch.distributions.Distribution.set_default_validate_args(False)
        options["target_kl"] = job.kl_limit / KL_MARGIN if job.kl_limit else None
    if not job.atari:
        layers = {"pi": job.hidden, "vf": job.hidden}
        options["policy_kwargs"] = {"net_arch": layers, "activation_fn": activation}
    model = PPO(
        "CnnPolicy" if job.atari else "MlpPolicy",
        envs,
        learning_rate=decaying(job.learning_rate, job),
        n_steps=job.length,
        batch_size=job.minibatch_size,
        n_epochs=job.epochs,
        gamma=job.gamma,
        gae_lambda=job.gae_lambda,
        clip_range=decaying(job.clip_range, job) if job.decay_clip else job.clip_range,
        ent_coef=job.entropy_coef,
        seed=job.seed,
        device=job.layout.get("device", "cpu"),
        **options,
    )
    # The default logger makes a folder even when it writes nothing.
    model.set_logger(Logger(folder=None, output_formats=[]))
    return model


def main() -> None:
    job = read_job()
    envs = make_envs(job)
    try:
        model = make_model(job, envs)
        if job.seconds is None:
            tracker = ScoreTracker(job)
            model.learn(job.steps, StopAtScore(tracker), log_interval=None)
            result = tracker.result
        else:
            meter = ThroughputMeter(job)
            model.learn(sys.maxsize, StopAfterSeconds(meter), log_interval=None)
            result = meter.result
    finally:
        envs.close()
    packages = ["sbx-rl", "jax"] if job.peer == "sbx" else ["stable-baselines3", "torch"]
    packages.append("gymnasium")
    if job.atari:
        packages.append("ale-py")
    report(packages, **result)


if __name__ == "__main__":
    main()
