"""What the tests of faults and restarts share."""

import contextlib
import multiprocessing

import numpy as np
import pytest

import podrace
from podrace.config.layers import python_layer
from podrace.config.resolve import resolve
from podrace.core.restarts import RestartBudget, RestartLimit
from podrace.core.seeding import RandomStreams
from podrace.core.spans import Timer
from podrace.envs.source import EnvSource
from podrace.runs.checkpoints import CheckpointManager
from podrace.workers.pool import WorkerPool
from podrace.workers.reaper import Reaper
from podrace.workers.remote_envs import RemoteEnvs

ENV_SEEDS = RandomStreams(0).seeds("env", range(8))
"""Those of a run with the tests' usual settings."""
INLINE = {"workers": 0}
ONE_CENTRAL = {"workers": 1, "inference": "central"}
TWO_CENTRAL = {"workers": 2, "inference": "central"}
ONE_LOCAL = {"workers": 1, "inference": "local"}
TWO_LOCAL = {"workers": 2, "inference": "local"}


def long_variant(*values):
    return pytest.param(*values, marks=pytest.mark.long)


def assert_failed_run_was_saved(env_steps):
    """Check that the run in ./run has a finite checkpoint at this step, and left no worker."""
    run = podrace.Run("run")
    assert (run.summary["status"], run.summary["env_steps"]) == ("failed", env_steps)
    checkpoint, _ = CheckpointManager(run.path).get("latest")
    assert checkpoint.env_steps == env_steps
    for arrays in checkpoint.roles["agent"].state:
        assert all(np.isfinite(values).all() for values in arrays.values())
    assert not multiprocessing.active_children()


@contextlib.contextmanager
def envs_in_worker_1(env, budget=None, **layout):
    """Yield envs 4 to 7 of a run, already reset, in a real worker but with no trainer."""
    resolved = resolve([python_layer("test", {"env": env, "layout": layout})])
    Timer("main")
    with contextlib.closing(Reaper()) as reaper:
        pool = WorkerPool(resolved.config.layout, reaper, budget or RestartBudget(RestartLimit()))
        try:
            (connection,) = pool.spawn("worker 1", 1, "wait_actions")
            source = EnvSource.find(resolved).pack()
            envs = RemoteEnvs(source, [(connection, range(4, 8))], [0], pool)
            envs.reset(ENV_SEEDS[4:])
            yield envs
        finally:
            pool.stop([], grace_s=0.0)
    assert not multiprocessing.active_children()


def step_times(envs, count, action):
    """Step four envs with the same action, and return the last step."""
    for _ in range(count):
        step = envs.step({"agent": {"": np.array([action] * 4)}})
    return step
