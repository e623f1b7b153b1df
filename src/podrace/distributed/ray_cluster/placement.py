"""Rollout workers on Ray actors. Each actor costs two messages a round."""

import math
import pickle
from functools import partial
from time import perf_counter

from podrace.core.errors import EnvError, OutOfRestarts, WorkerLost
from podrace.core.learner import PolicyVersion
from podrace.core.restarts import is_restartable
from podrace.core.spans import Spans
from podrace.core.steps import Samplers
from podrace.distributed.code_bundle import CodeBundle
from podrace.distributed.ray_cluster.actor_pool import ActorHandle, ActorLost, RayActorPool
from podrace.distributed.ray_cluster.actors import podrace_version, user_thread_variables
from podrace.distributed.ray_cluster.connection import Cluster
from podrace.distributed.ray_cluster.remote_worker import RemoteWorkerSpec
from podrace.distributed.ray_cluster.weight_store import WeightStore
from podrace.rollout.placements import PlacementContext, WorkerPlacement
from podrace.rollout.rollout_queue import RolloutResult
from podrace.rollout.weight_sync import WeightSync
from podrace.workers.process import join_threads


class RayPlacement(WorkerPlacement):
    """Runs the rollouts on a Ray cluster. Evaluation's envs stay on the trainer's own machine.

    With local inference, each worker is one Ray actor. With central inference, each Ray actor runs
    the inference for its share of the workers, which are on its node.
    """

    def __init__(
        self, context: PlacementContext, cluster: Cluster, code_bundle: CodeBundle
    ) -> None:
        super().__init__(context)
        self.actor_pool = RayActorPool(cluster, context.job.layout, context.restarts)
        self.pickler = code_bundle.labels
        self.code_bundle_reference = cluster.ray.put(code_bundle)
        self.weight_store = WeightStore(cluster.ray.put, self.pickler, context.job.rollout.most_lag)

    def open(self) -> None:
        packed_source = self._site.source.pack(self.pickler.dumps)
        shares = self._assign_groups(self._count)
        openers = []
        first_group = 0
        env_workers = range(0)
        for index, groups in enumerate(shares):
            job = self._job.only(groups)
            if self._site.layout.placement == "central":
                first = env_workers.stop
                fair_share = math.ceil((self._count - first) / (len(shares) - index))
                env_workers = range(first, first + min(fair_share, len(job.instance_envs)))
                handle = self.actor_pool.start(f"Ray actor {index}", len(env_workers) or 1)
            else:
                handle = self.actor_pool.start(f"worker {index}", 1)
            spec = RemoteWorkerSpec(
                packed_source=packed_source,
                job=job,
                samplers={},
                first_group=first_group,
                env_workers=env_workers,
            )
            openers.append(partial(_RayRolloutWorker, self, handle, spec))
            first_group += len(groups)
        self._start(openers)

    def close(self, grace_s: float) -> list[str]:
        self._rollout_queue.close()
        try:
            errors = self.actor_pool.stop(grace_s)
        finally:
            evaluation_errors = self._worker_pool.stop([], grace_s)
        join_threads(self._threads, 5.0)
        return errors + evaluation_errors


class _RayRolloutWorker:
    """The trainer's end of one Ray actor. If that is lost, a new one plays its round again."""

    def __init__(
        self, placement: RayPlacement, handle: ActorHandle, spec: RemoteWorkerSpec
    ) -> None:
        self._placement = placement
        self._pool = placement.actor_pool
        self._handle = handle
        self._spec = spec
        self._clock_offset_s: float
        try:
            self._open()
        except ActorLost as lost:
            self._restart(lost, samplers={})

    def __call__(self, version: PolicyVersion) -> RolloutResult:
        pickled = self._collect(version)
        arrived_at = perf_counter()
        result, sent_at = pickle.loads(pickled)
        # The fastest reply so far gives the best estimate of how far the node's clock is behind.
        self._clock_offset_s = min(self._clock_offset_s, arrived_at - sent_at)
        self._spec = self._spec._replace(job=self._spec.job.after(result.round))
        return RolloutResult(
            result.round,
            [self._on_trainer_clock(spans) for spans in result.actors],
            [self._on_trainer_clock(spans) for spans in result.env_workers],
        )

    def _collect(self, version: PolicyVersion) -> bytes:
        while True:
            outline, weights = self._placement.weight_store.split(self._weight_sync.pack(version))
            try:
                return self._pool.call(self._handle, "collect", outline, *weights)
            except WorkerLost as lost:
                self._restart(lost, version.lesson.samplers)
            except OutOfRestarts:
                self._pool.charge_restarts(self._handle)
                raise

    def _open(self) -> None:
        self._weight_sync = WeightSync()
        self._clock_offset_s = math.inf
        self._pool.call(
            self._handle,
            "open",
            podrace_version(),
            self._handle.name,
            self._spec.job.layout,
            user_thread_variables(),
            self._placement.code_bundle_reference,
            self._placement.pickler.dumps(self._spec),
        )

    def _restart(self, failure: EnvError, samplers: Samplers) -> None:
        """Replace the actor until one opens its envs, or the run has no restart left."""
        while True:
            self._handle = self._pool.replace(self._handle, failure)
            self._spec = self._spec._replace(job=self._spec.job.restarted(), samplers=samplers)
            try:
                return self._open()
            except EnvError as next_failure:
                if not is_restartable(next_failure):
                    raise
                failure = next_failure

    def _on_trainer_clock(self, spans: Spans) -> Spans:
        offset_s = self._clock_offset_s
        raw = [(kind, start + offset_s, end + offset_s) for kind, start, end in spans.raw]
        return spans._replace(raw=raw)
