"""The placements whose envs step in worker processes on this machine."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import jax

from podrace.core.errors import EnvError, OutOfRestarts, WorkerLost
from podrace.core.learner import PolicyVersion
from podrace.core.steps import Env
from podrace.rollout.job import RolloutJob, split_evenly
from podrace.rollout.placements.base import Placement, PlacementContext, SampleFn
from podrace.rollout.rollout_queue import RolloutResult
from podrace.rollout.weight_sync import WeightSync
from podrace.rollout.worker import RolloutWorker, timed_result
from podrace.workers.pool import WorkerPool
from podrace.workers.process import WorkerConnection
from podrace.workers.remote_envs import RemoteEnvs

_Shard = tuple[WorkerConnection, range]
"""A connection to a worker process, and the envs that are stepped through it."""


class WorkerPlacement(Placement):
    """The base of placements that have a pool of worker processes. Evaluation gets its own."""

    def __init__(self, context: PlacementContext) -> None:
        super().__init__(context)
        self._packed_source = context.source.pack()
        self._count = context.layout.workers
        self._worker_pool = WorkerPool(context.job.layout, context.reaper, context.restarts)

    @contextmanager
    def separate_envs(self, instance_envs: list[range]) -> Iterator[Env]:
        if self._evaluation_envs is None:
            shares = split_evenly(instance_envs, min(self._count, len(instance_envs)))
            shards: list[_Shard] = []
            for index, envs in enumerate(shares):
                name = f"evaluation worker {index}"
                (connection,) = self._worker_pool.spawn(name, 1, "wait_actions")
                shards.append((connection, envs))
            seeds = [self._job.global_seed(envs, "evaluation global") for envs in shares]
            packed_source = replace(self._site.source, for_evaluation=True).pack()
            self._evaluation_envs = RemoteEnvs(
                packed_source, shards, seeds, self._worker_pool, under_way=True
            )
        yield self._evaluation_envs

    def close(self, grace_s: float) -> list[str]:
        self._rollout_queue.close()
        return self._worker_pool.stop(self._threads, grace_s)


class LocalPlacement(WorkerPlacement):
    """Each worker process steps whole groups and runs their inference: two messages a round."""

    def open(self) -> None:
        factories = []
        for index, groups in enumerate(self._assign_groups(self._count)):
            (connection,) = self._worker_pool.spawn(f"worker {index}", 1, "wait_weights")
            factories.append(partial(self._make_worker, connection, groups))
        self._start(factories)

    def _make_worker(self, connection: WorkerConnection, groups: list[range]) -> SampleFn:
        worker = SubprocessRolloutWorker(
            self._worker_pool, connection, self._packed_source, self._job, groups
        )
        return worker.sample


class CentralPlacement(WorkerPlacement):
    """Worker processes only step envs, and a thread here runs the inference of each group.

    So one group's inference overlaps the env steps of the others.
    """

    def __init__(self, context: PlacementContext, first_worker: int = 0) -> None:
        """`first_worker` is the number in the name of the first worker process."""
        super().__init__(context)
        self._first_worker = first_worker

    def open(self) -> None:
        shards_by_group: dict[range, list[_Shard]] = {group: [] for group in self._job.groups}
        for index, envs in enumerate(split_evenly(self._job.instance_envs, self._count)):
            overlaps = {
                group: overlap
                for group in self._job.groups
                if (overlap := range(max(group.start, envs.start), min(group.stop, envs.stop)))
            }
            name = f"worker {self._first_worker + index}"
            connections = self._worker_pool.spawn(name, len(overlaps), "wait_actions")
            for connection, (group, overlap) in zip(connections, overlaps.items(), strict=True):
                shards_by_group[group].append((connection, overlap))
        factories = [
            partial(self._make_worker, group, shards, self._device(index))
            for index, (group, shards) in enumerate(shards_by_group.items())
        ]
        self._start(factories)

    def _make_worker(
        self, group: range, shards: list[_Shard], device: jax.Device | None
    ) -> SampleFn:
        job = self._job
        seeds = [job.global_seed(envs) for _, envs in shards]
        env = RemoteEnvs(self._packed_source, shards, seeds, self._worker_pool)
        runner = job.make_env_runner(env, group, self.policies, device)
        return lambda version: timed_result(runner.collect(version, job.length), env.spans())


class SubprocessRolloutWorker:
    """The trainer's handle on a `RolloutWorker` that runs in a worker process.

    If the process is lost, its round is lost too, and a new process plays the whole round again.
    """

    def __init__(
        self,
        worker_pool: WorkerPool,
        connection: WorkerConnection,
        packed_source: bytes,
        job: RolloutJob,
        groups: list[range],
    ) -> None:
        self._worker_pool = worker_pool
        self._connection = connection
        self._packed_source = packed_source
        self._job = job
        self._groups = groups
        self._weight_sync = WeightSync()
        connection.create(RolloutWorker.in_worker, packed_source, job, groups)

    def sample(self, version: PolicyVersion) -> RolloutResult:
        while True:
            try:
                result: RolloutResult = self._connection.call(
                    "sample_packed", self._weight_sync.pack(version)
                )
            except WorkerLost as failure:
                self._restart(failure, version)
            except OutOfRestarts:
                with suppress(OutOfRestarts):
                    self._worker_pool.settle(self._connection)
                raise
            else:
                self._job = self._job.after(result.round)
                return result

    def _restart(self, failure: EnvError, version: PolicyVersion) -> None:
        """Replace the process until one starts. The pool raises when no restart is left."""
        while True:
            self._connection = self._worker_pool.replace(self._connection, failure)
            self._job = self._job.restarted()
            self._weight_sync = WeightSync()
            try:
                self._connection.create(
                    RolloutWorker.in_worker,
                    self._packed_source,
                    self._job,
                    self._groups,
                    version.lesson.samplers,
                )
                return
            except EnvError as next_failure:
                failure = next_failure
