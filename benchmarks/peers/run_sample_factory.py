"""PPO by Sample Factory.

The layout has "workers" (0 runs everything in turn in one process, with "threads" for PyTorch;
otherwise collection overlaps learning) and "batched", its `batched_sampling`.

Its learner skips an update's remaining epochs when an epoch moves the actor's loss by less than
1e-6, and it saves a checkpoint after the measurement. Neither can be turned off.
"""

import logging
import sys
from functools import partial

import torch
from common import Job, ScoreTracker, ThroughputMeter, read_job, report, run_monitor, scratch_folder
from sample_factory.algo.runners.runner import AlgoObserver, Runner
from sample_factory.algo.utils.misc import ExperimentStatus
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.envs.env_utils import register_env
from sample_factory.train import make_runner
from sample_factory.utils.utils import log
from scored_env import make_env

NEVER_S = 10**6

# At module level, so that the spawned processes are quiet too.
log.setLevel(logging.ERROR)


class StopWhenDone(AlgoObserver):
    def __init__(self, monitor: ThroughputMeter | ScoreTracker) -> None:
        self.monitor = monitor

    def on_training_step(self, runner: Runner, training_iteration_since_resume: int) -> None:
        if not self.monitor.done:
            self.monitor.end_update()
        if self.monitor.done:
            runner.cfg.train_for_seconds = -1


def arguments(job: Job, folder: str) -> list[str]:
    serial = not job.layout["workers"]
    workers = job.layout["workers"] or 1
    if job.envs % workers or job.batch_size % job.minibatch_size:
        sys.exit("Sample Factory needs equal workers and equal minibatches.")
    envs_per_worker = job.envs // workers
    settings = {
        "env": job.env,
        "seed": job.seed,
        "device": "cpu",
        "train_dir": folder,
        "serial_mode": serial,
        "async_rl": not serial,
        "batched_sampling": job.layout["batched"],
        "num_workers": workers,
        "num_envs_per_worker": envs_per_worker,
        "worker_num_splits": 1 if serial or envs_per_worker % 2 else 2,
        "set_workers_cpu_affinity": not serial,
        "rollout": job.length,
        "batch_size": job.minibatch_size,
        "num_batches_per_epoch": job.batch_size // job.minibatch_size,
        "num_epochs": job.epochs,
        "use_rnn": False,
        "recurrence": 1,
        "nonlinearity": job.activation,
        "actor_critic_share_weights": False,
        "normalize_input": False,
        "learning_rate": job.learning_rate,
        "gamma": job.gamma,
        "gae_lambda": job.gae_lambda,
        "ppo_clip_ratio": job.clip_range,
        "exploration_loss_coeff": job.entropy_coef,
        "decorrelate_envs_on_one_worker": False,
        "log_to_file": False,
        "experiment_summaries_interval": NEVER_S,
        "save_every_sec": NEVER_S,
        "save_best_every_sec": NEVER_S,
    }
    if job.seconds is None:
        settings |= {"shuffle_minibatches": True, "value_bootstrap": True, "max_grad_norm": 0.5}
    flags = [f"--{name}={value}" for name, value in settings.items()]
    return [*flags, "--encoder_mlp_layers", *map(str, job.hidden)]


def main() -> None:
    job = read_job()
    monitor = run_monitor()
    torch.set_num_threads(job.layout["threads"])
    register_env(job.env, partial(make_env, job))
    # PyTorch's shared-memory manager outlives the scratch folder and aborts if its socket is there.
    torch.multiprocessing.set_sharing_strategy("file_system")
    torch.zeros(1).share_memory_()
    with scratch_folder() as folder:
        argv = arguments(job, folder)
        parser, _ = parse_sf_args(argv)
        config = parse_full_cfg(parser, argv)
        if job.decay_steps:
            # The learner has this schedule, but the command line does not offer it.
            config.lr_schedule = "linear_decay"
            config.train_for_env_steps = job.decay_steps
        _, runner = make_runner(config)
        runner.register_observer(StopWhenDone(monitor))
        if runner.init() == ExperimentStatus.SUCCESS:
            runner.run()
    if not monitor.done:
        sys.exit("Sample Factory stopped early.")
    report(["sample-factory", "torch", "gymnasium"], **monitor.result)


if __name__ == "__main__":
    main()
