"""PPO by PufferLib, on Gymnasium's Python env with discrete actions.

The layout has "workers" (0 steps the envs in the main process) and "threads" for PyTorch.

PufferLib draws each minibatch afresh, as whole trajectories, and recomputes advantages for it.
The gradient steps are as many and as large as those of `epochs` passes. It spends a step on each
reset, which counts as a sample. It clips rewards to 1, and its rate decays along a cosine.
"""

import sys
from itertools import pairwise
from typing import Any

import torch
from common import Job, read_job, report, run_monitor, scratch_folder
from scored_env import make_env
from torch import nn


def mlp(job: Job, inputs: int, outputs: int, last_gain: float) -> nn.Sequential:
    from pufferlib.pytorch import layer_init

    sizes = [inputs, *job.hidden]
    activation = {"tanh": nn.Tanh, "relu": nn.ReLU}[job.activation]
    hidden = [layer_init(nn.Linear(*shape)) for shape in pairwise(sizes)]
    layers = [layer for linear in hidden for layer in (linear, activation())]
    return nn.Sequential(*layers, layer_init(nn.Linear(sizes[-1], outputs), last_gain))


class Policy(nn.Module):
    """A separate actor and critic."""

    def __init__(self, job: Job, inputs: int, actions: int) -> None:
        super().__init__()
        self.actor = mlp(job, inputs, actions, 0.01)
        self.critic = mlp(job, inputs, 1, 1.0)

    def forward(self, observations: torch.Tensor, state: Any) -> tuple[torch.Tensor, torch.Tensor]:
        return self.actor(observations), self.critic(observations)

    forward_eval = forward


def puffer_env(job: Job, buf: Any = None, seed: int | None = None) -> Any:
    from pufferlib.emulation import GymnasiumPufferEnv

    return GymnasiumPufferEnv(make_env(job), buf=buf, seed=seed)


def settings(job: Job) -> dict[str, Any]:
    """Plain PPO: Adam, and minibatches drawn uniformly."""
    return {
        "env": job.env,
        "seed": job.seed,
        "device": "cpu",
        "precision": "float32",
        "cpu_offload": False,
        "compile": False,
        "torch_deterministic": False,
        "use_rnn": False,
        "total_timesteps": job.decay_steps or sys.maxsize,
        "checkpoint_interval": sys.maxsize,
        "batch_size": job.batch_size,
        "bptt_horizon": job.length,
        "minibatch_size": job.minibatch_size,
        "max_minibatch_size": job.minibatch_size,
        "update_epochs": job.epochs,
        "optimizer": "adam",
        "learning_rate": job.learning_rate,
        "anneal_lr": bool(job.decay_steps),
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


def measure(job: Job) -> dict[str, Any]:
    # Importing PufferLib leaves a link in the working directory.
    from pufferlib import pufferl, vector

    class QuietTrainer(pufferl.PuffeRL):
        def print_dashboard(self, *_: Any, **__: Any) -> None:
            pass

        def mean_and_log(self) -> None:
            pass

        def save_checkpoint(self) -> None:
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
    monitor = run_monitor()
    envs = vector.make(puffer_env, env_args=[job], num_envs=job.envs, **backend)
    try:
        (inputs,) = envs.single_observation_space.shape
        policy = Policy(job, inputs, int(envs.single_action_space.n))
        trainer = QuietTrainer(settings(job), envs, policy)
        trainer.utilization.stop()
        while not monitor.done:
            trainer.evaluate()
            trainer.train()
            monitor.end_update()
    finally:
        envs.close()
    return monitor.result


def main() -> None:
    job = read_job()
    with scratch_folder():
        result = measure(job)
    report(["pufferlib", "torch", "gymnasium"], **result)


if __name__ == "__main__":
    main()
