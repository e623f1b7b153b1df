"""The interface of a placement, and the threads that connect its rollout workers to the queue."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import jax

from podrace.core.learner import PolicyVersion
from podrace.core.restarts import RestartBudget
from podrace.core.spans import Timer, span
from podrace.core.steps import Env
from podrace.diagnosis.cost_model import Layout
from podrace.envs.source import EnvSource
from podrace.rollout.job import RolloutJob, split_evenly
from podrace.rollout.rollout_queue import RolloutQueue, RolloutResult
from podrace.workers.reaper import Reaper

SampleFn = Callable[[PolicyVersion], RolloutResult]
"""A rollout worker, as a placement sees it: each call collects one round under a version."""
WorkerFactory = Callable[[], SampleFn]
"""Makes a rollout worker and its envs. It is called in the thread that will then sample."""


class PlacementContext(NamedTuple):
    """What a placement works with."""

    layout: Layout
    job: RolloutJob
    source: EnvSource
    devices: Sequence[jax.Device | None]
    """For inference in this process. The rollout workers take them in turn."""
    rollout_queue: RolloutQueue
    reaper: Reaper
    last_words: Callable[[str], None]
    """Called from another thread, with the reason, if this process must end because an env hung."""
    restarts: RestartBudget


class Placement(ABC):
    """Starts and stops a run's rollout workers. After `open`, `close` must always be called."""

    def __init__(self, context: PlacementContext) -> None:
        self.policies = context.job.policies()
        self._site = context
        self._job = context.job
        self._rollout_queue = context.rollout_queue
        self._threads: list[threading.Thread] = []
        self._evaluation_envs: Env | None = None

    @abstractmethod
    def open(self) -> None:
        """Begin to make the rollout workers, and connect them to the queue."""

    def collect(self) -> tuple[RolloutResult, dict[str, float]]:
        """Wait for the next round. Return it, and the queue's metrics."""
        return self._rollout_queue.collect()

    @abstractmethod
    def separate_envs(self, instance_envs: list[range]) -> AbstractContextManager[Env]:
        """Lend envs that no training round touches. They are made once, and kept."""

    @abstractmethod
    def close(self, grace_s: float) -> list[str]:
        """Close the envs, and return a message for each thing that went wrong in doing so."""

    def _start(self, factories: Sequence[WorkerFactory]) -> None:
        """Run each rollout worker in a thread of its own, until the queue closes."""
        self._rollout_queue.connect(len(factories))
        self._threads = [
            threading.Thread(
                target=_run_worker,
                args=(index, factory, self._rollout_queue),
                name=f"actor {index}",
                daemon=True,
            )
            for index, factory in enumerate(factories)
        ]
        for thread in self._threads:
            thread.start()

    def _assign_groups(self, max_workers: int) -> list[list[range]]:
        """Divide the job's groups evenly, and return those of each rollout worker."""
        groups = self._job.groups
        shares = split_evenly(groups, min(max_workers, len(groups)))
        return [[group for group in groups if group.start in envs] for envs in shares]

    def _device(self, worker: int) -> jax.Device | None:
        return self._site.devices[worker % len(self._site.devices)]


def _run_worker(index: int, factory: WorkerFactory, rollout_queue: RolloutQueue) -> None:
    """Make a rollout worker and keep it sampling. Any error is raised in the learner's thread."""
    Timer(f"actor {index}")
    try:
        with span("start"):
            sample = factory()
            rollout_queue.wait_for_all_workers()
        while (version := rollout_queue.take(index)) is not None:
            rollout_queue.deliver(index, sample(version))
    except BaseException as error:
        rollout_queue.fail(error)
