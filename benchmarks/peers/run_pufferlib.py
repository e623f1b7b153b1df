"""PPO by PufferLib, on Gymnasium's Python env with discrete actions.

The layout has "workers" (0 steps the envs in the main process) and "threads" for PyTorch.

PufferLib draws each minibatch afresh, as whole trajectories, and recomputes advantages for it.
The gradient steps are as many and as large as those of `epochs` passes. It spends a step on each
reset, which counts as a sample.
"""

import sys
from itertools import pairwise
from typing import Any

import gymnasium
import torch
from common import Job, Stopwatch, read_job, report, scratch_folder
from torch import nn


def mlp(inputs: int, hidden: list[int], outputs: int) -> nn.Sequential:
    sizes = [inputs, *hidden]
    layers = [layer for shape in pairwise(sizes) for layer in (nn.Linear(*shape), nn.Tanh())]
    return nn.Sequential(*layers, nn.Linear(sizes[-1], outputs))


class Policy(nn.Module):
    """A separate actor and critic."""

    def __init__(self, inputs: int, hidden: list[int], actions: int) -> None:
        super().__init__()
        self.actor = mlp(inputs, hidden, actions)
        self.critic = mlp(inputs, hidden, 1)

    def forward(self, observations: torch.Tensor, state: Any) -> tuple[torch.Tensor, torch.Tensor]:
        return self.actor(observations), self.critic(observations)

    forward_eval = forward


def make_env(name: str, buf: Any = None, seed: int | None = None) -> gymnasium.Env:
    from pufferlib.emulation import GymnasiumPufferEnv

    return GymnasiumPufferEnv(gymnasium.make(name, disable_env_checker=True), buf=buf, seed=seed)


def settings(job: Job) -> dict[str, Any]:
    """Plain PPO: Adam, a constant rate and minibatches drawn uniformly."""
    return {
        "env": job.env,
        "seed": job.seed,
        "device": "cpu",
        "precision": "float32",
        "cpu_offload": False,
        "compile": False,
        "torch_deterministic": False,
        "use_rnn": False,
        "total_timesteps": sys.maxsize,
        "checkpoint_interval": sys.maxsize,
        "batch_size": job.batch_size,
        "bptt_horizon": job.length,
        "minibatch_size": job.minibatch_size,
        "max_minibatch_size": job.minibatch_size,
        "update_epochs": job.epochs,
        "optimizer": "adam",
        "learning_rate": job.learning_rate,
        "anneal_lr": False,
        "adam_beta1": 0.9,
        "adam_beta2": 0.999,
        "adam_eps": 1e-5,
        "max_grad_norm": 0.5,
        "gamma": job.gamma,
        "gae_lambda": job.gae_lambda,
        "clip_coef": job.clip_range,
        "ent_coef": job.entropy_coef,
        "vf_coef": 0.5,
        "vf_clip_coef": 0.2,
        "vtrace_rho_clip": 1.0,
        "vtrace_c_clip": 1.0,
        "prio_alpha": 0.0,
        "prio_beta0": 0.0,
    }


def measure(job: Job) -> float:
    # Importing PufferLib leaves a link in the working directory.
    from pufferlib import pufferl, vector

    class QuietTrainer(pufferl.PuffeRL):
        def print_dashboard(self, *_: Any, **__: Any) -> None:
            pass

        def mean_and_log(self) -> None:
            pass

    # It takes nvcc on the path to mean that its CUDA kernel was built.
    pufferl.ADVANTAGE_CUDA = False
    torch.set_num_threads(job.layout["threads"])
    torch.manual_seed(job.seed)
    if workers := job.layout["workers"]:
        backend = {"backend": vector.Multiprocessing, "num_workers": workers, "overwork": True}
        if workers % 2 == 0:
            # Half of the envs step while the policy acts for the other half.
            backend["batch_size"] = job.envs // 2
    else:
        backend = {"backend": vector.Serial}
    envs = vector.make(make_env, env_args=[job.env], num_envs=job.envs, **backend)
    try:
        (inputs,) = envs.single_observation_space.shape
        policy = Policy(inputs, job.hidden, int(envs.single_action_space.n))
        trainer = QuietTrainer(settings(job), envs, policy)
        trainer.utilization.stop()
        stopwatch = Stopwatch(job)
        while not stopwatch.done:
            trainer.evaluate()
            trainer.train()
            stopwatch.lap()
    finally:
        envs.close()
    return stopwatch.steps_per_second


def main() -> None:
    job = read_job()
    with scratch_folder():
        steps_per_second = measure(job)
    report(["pufferlib", "torch", "gymnasium"], steps_per_second=steps_per_second)


if __name__ == "__main__":
    main()
