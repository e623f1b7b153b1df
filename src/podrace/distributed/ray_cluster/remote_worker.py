"""What runs in the worker process of a Ray actor: whole groups of envs, with their inference."""

import pickle
import threading
from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter
from typing import NamedTuple

import numpy as np

from podrace.config.schema import UNLIMITED_STEPS, RolloutConfig
from podrace.core.errors import EnvError
from podrace.core.heartbeat import CANCELLED, Heartbeat
from podrace.core.learner import PolicyVersion
from podrace.core.restarts import RestartBudget
from podrace.core.spaces import Array
from podrace.core.spans import Spans
from podrace.core.steps import Restart, Samplers
from podrace.diagnosis.cost_model import Layout
from podrace.distributed.code_bundle import BundleLocation
from podrace.distributed.ray_cluster.weight_store import assemble
from podrace.envs.guard import Cancelled
from podrace.envs.source import EnvSource
from podrace.rollout.job import RolloutJob
from podrace.rollout.placements import CentralPlacement, PlacementContext
from podrace.rollout.rollout_queue import RolloutQueue, RolloutResult
from podrace.rollout.weight_sync import WeightSync
from podrace.rollout.worker import RolloutWorker
from podrace.workers.reaper import Reaper


class RemoteWorkerSpec(NamedTuple):
    """Everything that a `RemoteRolloutWorker` is built from."""

    packed_source: bytes
    job: RolloutJob
    """The part of the run's job that is this actor's groups."""
    samplers: Samplers
    first_group: int
    env_workers: range
    """The run's numbers for its env workers. With none, the envs step in this process."""


class RemoteRolloutWorker:
    """Collects rounds on a node, with the weights that the trainer sends."""

    def __init__(self, heartbeat: Heartbeat, location: BundleLocation, packed_spec: bytes) -> None:
        spec: RemoteWorkerSpec = location.loads(packed_spec)
        source = EnvSource.unpack(spec.packed_source, location.loads)
        source = replace(source, samplers=spec.samplers or source.samplers)
        self._location = location
        self._weight_sync = WeightSync()
        self._worker: RolloutWorker | _CentralRolloutWorker
        if spec.env_workers:
            self._worker = _CentralRolloutWorker(heartbeat, source, spec)
        else:
            job = spec.job
            self._worker = RolloutWorker(heartbeat, source, job, job.groups, job.policies(), None)

    def collect(self, outline: bytes, weights: Sequence[Array]) -> Array:
        """Return one round's result and this node's time, as one pickle in an array of bytes.

        The actor and Ray then pass it on without unpickling it.
        """
        version = self._weight_sync.unpack(assemble(outline, weights, self._location))
        result = self._worker.sample(version)
        return np.frombuffer(pickle.dumps((result, perf_counter()), protocol=5), np.uint8)

    def failures(self) -> list[str]:
        return self._worker.failures()

    def close(self) -> None:
        self._worker.close()


class _OnDemandQueue(RolloutQueue):
    """A queue in which every rollout worker plays each given version, whatever its number."""

    def __init__(self) -> None:
        super().__init__(RolloutConfig(), 1, range(UNLIMITED_STEPS))
        self._version = PolicyVersion(0, {})
        self._rounds_played = 0

    def play(self, version: PolicyVersion) -> RolloutResult:
        self._version = version
        self.publish(PolicyVersion(self._rounds_played, {}))
        self._rounds_played += 1
        result, _ = self.collect()
        return result

    def take(self, worker: int) -> PolicyVersion | None:
        return None if super().take(worker) is None else self._version


class _CentralRolloutWorker:
    """A `CentralPlacement` on a node, with the interface of a `RolloutWorker`.

    Its env workers have deadlines of their own, so this process's heartbeat simply keeps beating.
    """

    def __init__(self, heartbeat: Heartbeat, source: EnvSource, spec: RemoteWorkerSpec) -> None:
        self._spec = spec
        self._heartbeat = heartbeat
        self._queue = _OnDemandQueue()
        self._reaper = Reaper()
        self._budget = RestartBudget(spec.job.restart_limit)
        self._closed = threading.Event()
        context = PlacementContext(
            layout=Layout("central", len(spec.env_workers)),
            job=spec.job,
            source=source,
            devices=[None],
            rollout_queue=self._queue,
            reaper=self._reaper,
            last_words=print,
            restarts=self._budget,
        )
        self._placement = CentralPlacement(context, first_worker=spec.env_workers.start)
        threading.Thread(target=self._keep_beating, name="pulse", daemon=True).start()
        self._placement.open()

    def sample(self, version: PolicyVersion) -> RolloutResult:
        result = self._queue.play(version)
        first_env = self._spec.job.groups[0].start
        unreported = [Restart(first_env, failure) for failure in self.failures()]
        return RolloutResult(
            replace(result.round, restarts=(*result.round.restarts, *unreported)),
            [self._renumber(spans) for spans in result.actors],
            result.env_workers,
        )

    def failures(self) -> list[str]:
        return self._budget.fetch()

    def close(self) -> None:
        try:
            errors = self._placement.close(self._spec.job.layout.step_timeout_s)
        finally:
            self._closed.set()
            self._reaper.close()
        if errors:
            raise EnvError(errors[0])

    def _renumber(self, spans: Spans) -> Spans:
        """Give a group's thread the number that the group has in the whole run."""
        number = int(spans.thread.rpartition(" ")[2]) + self._spec.first_group
        return spans._replace(thread=f"actor {number}")

    def _keep_beating(self) -> None:
        while not self._closed.wait(0.25):
            self._heartbeat.beat()
            if self._heartbeat.cells[CANCELLED]:
                self._queue.fail(Cancelled())
