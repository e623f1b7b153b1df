"""The inside of a Ray actor's worker: whole groups, with their inference."""

import pickle
import threading
from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter
from typing import NamedTuple

import numpy as np

from podrace.config.schema import ENDLESS, RolloutConfig
from podrace.core.errors import EnvError
from podrace.core.heartbeat import BEAT, CANCELLED, Heartbeat
from podrace.core.learner import PolicyVersion
from podrace.core.lessons import Samplers
from podrace.core.restarts import RestartBudget
from podrace.core.spaces import Array
from podrace.core.spans import Spans
from podrace.core.steps import Restart
from podrace.diagnosis.cost import Layout
from podrace.distributed.code_bundle import Home
from podrace.distributed.ray_cluster.weight_store import assemble
from podrace.envs.guard import Cancelled
from podrace.envs.source import EnvSource
from podrace.rollout.job import RolloutJob
from podrace.rollout.placements import CentralPlacement, PlacementContext
from podrace.rollout.rollout_queue import RolloutQueue, RolloutResult
from podrace.rollout.weight_sync import WeightSync
from podrace.rollout.worker import RolloutWorker
from podrace.workers.reaper import Reaper


class Orders(NamedTuple):
    source: bytes
    job: RolloutJob
    """Of this actor's groups alone."""
    samplers: Samplers
    first_group: int
    env_workers: range
    """The run's numbers for them. With none, the envs step in the actor's own worker."""


class RemoteRolloutWorker:
    def __init__(self, heartbeat: Heartbeat, home: Home, packed: bytes) -> None:
        orders: Orders = home.loads(packed)
        source, job = EnvSource.unpack(orders.source, home.loads), orders.job
        source = replace(source, samplers=orders.samplers or source.samplers)
        self._home, self._weight_sync = home, WeightSync()
        self._groups = (
            _WithEnvWorkers(heartbeat, source, orders)
            if orders.env_workers
            else RolloutWorker(heartbeat, source, job, job.groups, job.policies(), None)
        )

    def harvest(self, outline: bytes, pieces: Sequence[Array]) -> Array:
        """Return the harvest and the time here, in one block that nothing on the way need open."""
        version = self._weight_sync.unpack(assemble(outline, pieces, self._home))
        collected = self._groups.harvest(version)
        return np.frombuffer(pickle.dumps((collected, perf_counter()), protocol=5), np.uint8)

    def failures(self) -> list[str]:
        return self._groups.failures()

    def close(self) -> None:
        self._groups.close()


class _Relay(RolloutQueue):
    """Has every lane play each version that it is given, whatever that one's number."""

    def __init__(self) -> None:
        super().__init__(RolloutConfig(), 1, range(ENDLESS))
        self._version, self._played = PolicyVersion(0, {}), 0

    def play(self, version: PolicyVersion) -> RolloutResult:
        self._version, self._played = version, self._played + 1
        self.publish(PolicyVersion(self._played - 1, {}))
        return self.collect()[0]

    def take(self, lane: int) -> PolicyVersion | None:
        return super().take(lane) and self._version


class _WithEnvWorkers:
    """The central placement, on a node. Its workers have the deadlines, so its pulse just beats."""

    def __init__(self, heartbeat: Heartbeat, source: EnvSource, orders: Orders) -> None:
        self._orders, self._heartbeat, job = orders, heartbeat, orders.job
        self._relay, self._reaper = _Relay(), Reaper()
        self._budget, self._closed = RestartBudget(job.allowance), threading.Event()
        layout = Layout("central", len(orders.env_workers))
        self._central = CentralPlacement(
            PlacementContext(
                layout, job, source, [None], self._relay, self._reaper, print, self._budget
            ),
            first_worker=orders.env_workers.start,
        )
        threading.Thread(target=self._beat, name="pulse", daemon=True).start()
        self._central.open()

    def harvest(self, version: PolicyVersion) -> RolloutResult:
        collected, actors, env_workers = self._relay.play(version)
        first = self._orders.job.groups[0].start
        untold = (Restart(first, failure) for failure in self.failures())
        collected = replace(collected, restarts=(*collected.restarts, *untold))
        return RolloutResult(collected, [*map(self._renumbered, actors)], env_workers)

    def failures(self) -> list[str]:
        return self._budget.fetch()

    def close(self) -> None:
        try:
            complaints = self._central.close(self._orders.job.layout.step_timeout_s)
        finally:
            self._closed.set()
            self._reaper.close()
        if complaints:
            raise EnvError(complaints[0])

    def _renumbered(self, spans: Spans) -> Spans:
        number = int(spans.thread.rpartition(" ")[2]) + self._orders.first_group
        return spans._replace(thread=f"actor {number}")

    def _beat(self) -> None:
        while not self._closed.wait(0.25):
            self._heartbeat.cells[BEAT] += 1
            if self._heartbeat.cells[CANCELLED]:
                self._relay.fail(Cancelled())
