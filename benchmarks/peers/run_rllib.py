"""PPO by RLlib, with the learner in the main process.

The layout has "workers", its remote env runners (0 collects in the main process), and "threads"
for the learner's PyTorch.

RLlib pads each episode with a row for its last observation, so an update can take one more
gradient step than the job's: 17 for 16 on CartPole. It collects up to 1% more steps than counted.
"""

import logging
import os
import sys
from functools import partial
from typing import Any

from common import Job, read_job, report, run_monitor, scratch_folder

LOOPBACK = "127.0.0.1"
PETTINGZOO = "pettingzoo:"


def with_a_policy_for_each_role(config: Any, env_id: str) -> Any:
    """RLlib gives every policy as many gradient steps as the one with the most agents."""
    from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
    from ray.tune.registry import register_env

    def make(_: object = None) -> Any:
        import mpe2  # noqa: F401
        import pettingzoo

        return ParallelPettingZooEnv(pettingzoo.make("parallel", env_id))

    def role(agent: str, *_: object, **__: object) -> str:
        return agent.rpartition("_")[0]

    register_env("game", make)
    roles = set(map(role, make().par_env.possible_agents))
    return config.environment("game").multi_agent(policies=roles, policy_mapping_fn=role)


def with_scored_env(config: Any, job: Job) -> Any:
    from ray.tune.registry import register_env
    from scored_env import make_env

    register_env("scored", partial(make_env, job))
    rate = [[0, job.learning_rate], [job.decay_steps, 0]] if job.decay_steps else job.learning_rate
    return config.environment("scored").training(lr=rate, vf_loss_coeff=0.5, grad_clip=0.5)


def measure(job: Job, folder: str) -> dict[str, Any]:
    # Ray reads these when it is imported. Without clusters, it listens only on loopback.
    os.environ.update(
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_TMPDIR=folder,
        HOME=folder,
    )
    import ray
    import torch
    from ray._private.node import Node
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

    workers = job.layout["workers"]
    if job.envs % max(workers, 1):
        sys.exit("RLlib needs equal workers.")
    config = (
        PPOConfig()
        .environment(job.env, disable_env_checking=True)
        .env_runners(
            num_env_runners=workers,
            num_envs_per_env_runner=job.envs // max(workers, 1),
            rollout_fragment_length=job.length,
        )
        .learners(num_learners=0)
        .rl_module(
            model_config=DefaultModelConfig(
                fcnet_hiddens=job.hidden, fcnet_activation=job.activation, vf_share_layers=False
            )
        )
        .training(
            train_batch_size_per_learner=job.batch_size,
            minibatch_size=job.minibatch_size,
            num_epochs=job.epochs,
            lr=job.learning_rate,
            gamma=job.gamma,
            lambda_=job.gae_lambda,
            clip_param=job.clip_range,
            entropy_coeff=job.entropy_coef,
            use_kl_loss=False,
        )
        .reporting(log_gradients=False)
        .debugging(seed=job.seed, log_level="ERROR", log_sys_usage=False)
    )
    if job.seconds is None:
        config = with_scored_env(config, job)
    if job.env.startswith(PETTINGZOO):
        config = with_a_policy_for_each_role(config, job.env.removeprefix(PETTINGZOO))
    # Even with the dashboard and usage reports off, Ray's API server asks the clouds' metadata
    # addresses where it runs. RLlib does not need that process.
    Node.start_api_server = lambda *_, **__: None
    ray.init(
        address="local",
        num_cpus=max(workers, 1),
        num_gpus=0,
        resources={"TPU": 0},
        include_dashboard=False,
        log_to_driver=False,
        logging_level=logging.ERROR,
        _node_ip_address=LOOPBACK,
        _temp_dir=folder,
    )
    try:
        algorithm = config.build_algo()
        torch.set_num_threads(job.layout["threads"])
        monitor = run_monitor()
        while not monitor.done:
            algorithm.train()
            monitor.end_update()
        algorithm.stop()
    finally:
        ray.shutdown()
    return monitor.result


def main() -> None:
    job = read_job()
    with scratch_folder() as folder:
        result = measure(job, folder)
    report(["ray", "torch", "gymnasium"], **result)


if __name__ == "__main__":
    main()
