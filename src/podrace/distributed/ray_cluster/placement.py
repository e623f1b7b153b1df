"""The placement whose lanes are Ray actors: two messages a round for each."""

import math
import pickle
from functools import partial
from time import perf_counter

from podrace.core.errors import EnvError, OutOfRestarts, WorkerLost
from podrace.core.learner import PolicyVersion
from podrace.core.lessons import Samplers
from podrace.core.restarts import is_curable
from podrace.core.spans import Spans
from podrace.distributed.code_bundle import CodeBundle
from podrace.distributed.ray_cluster.actor_pool import ActorHandle, ActorLost, RayActorPool
from podrace.distributed.ray_cluster.actors import own_version, thread_settings
from podrace.distributed.ray_cluster.connection import Cluster
from podrace.distributed.ray_cluster.remote_worker import Orders
from podrace.distributed.ray_cluster.weight_store import WeightStore
from podrace.rollout.placements import PlacementContext, WorkerPlacement
from podrace.rollout.rollout_queue import RolloutResult
from podrace.rollout.weight_sync import WeightSync
from podrace.workers.process import join_threads


class RayPlacement(WorkerPlacement):
    """With local inference, each worker is an actor. With central, the actors share the workers.

    Evaluation's envs are on the trainer's own machine.
    """

    def __init__(self, site: PlacementContext, cluster: Cluster, code_bundle: CodeBundle) -> None:
        super().__init__(site)
        self.actor_pool = RayActorPool(cluster, site.job.layout, site.restarts)
        self.labels, self.code_bundle = code_bundle.labels, cluster.ray.put(code_bundle)
        self.weight_store = WeightStore(cluster.ray.put, self.labels, site.job.rollout.most_lag)

    def open(self) -> None:
        source, shares = self._site.source.pack(self.labels.dumps), self._deal_groups(self._count)
        central = self._site.layout.placement == "central"
        lanes, first_group, workers = [], 0, range(0)
        for i, groups in enumerate(shares):
            job = self._job.only(groups)
            if central:
                fair = -(-(self._count - workers.stop) // (len(shares) - i))
                workers = range(workers.stop, workers.stop + min(fair, len(job.instance_envs)))
            handle = self.actor_pool.start(
                f"{'Ray actor' if central else 'worker'} {i}", len(workers) or 1
            )
            lanes.append(
                partial(_Lane, self, handle, Orders(source, job, {}, first_group, workers))
            )
            first_group += len(groups)
        self._start(lanes)

    def close(self, grace_s: float) -> list[str]:
        self._rollout_queue.close()
        try:
            complaints = self.actor_pool.stop(grace_s)
        finally:
            evaluators = self._worker_pool.stop([], grace_s)
        join_threads(self._threads, 5.0)
        return complaints + evaluators


class _Lane:
    """A round counts only once it is here. If it is lost, a successor plays it afresh."""

    def __init__(self, placement: RayPlacement, handle: ActorHandle, orders: Orders) -> None:
        self._placement, self._handle, self._orders = placement, handle, orders
        self._behind_s: float
        try:
            self._open()
        except ActorLost as lost:
            self._renew(lost, {})

    def __call__(self, version: PolicyVersion) -> RolloutResult:
        while True:
            parcel = self._placement.weight_store.parcel(self._weight_sync.pack(version))
            try:
                answer = self._placement.actor_pool.call(self._handle, "harvest", *parcel)
                break
            except WorkerLost as lost:
                self._renew(lost, version.lesson.samplers)
            except OutOfRestarts:
                self._placement.actor_pool.settle(self._handle)
                raise
        arrived = perf_counter()
        (collected, *accounts), left = pickle.loads(answer)
        self._behind_s = min(self._behind_s, arrived - left)
        self._orders = self._orders._replace(job=self._orders.job.after(collected))
        return RolloutResult(collected, *([*map(self._on_our_clock, it)] for it in accounts))

    def _open(self) -> None:
        placement, orders = self._placement, self._orders
        self._weight_sync, self._behind_s = WeightSync(), math.inf
        settings = own_version(), self._handle.name, orders.job.layout, thread_settings()
        packed = placement.labels.dumps(orders)
        placement.actor_pool.call(self._handle, "open", *settings, placement.code_bundle, packed)

    def _renew(self, failure: EnvError, samplers: Samplers) -> None:
        while True:
            self._handle = self._placement.actor_pool.replace(self._handle, failure)
            self._orders = self._orders._replace(
                job=self._orders.job.restarted(), samplers=samplers
            )
            try:
                return self._open()
            except EnvError as again:
                if not is_curable(again):
                    raise
                failure = again

    def _on_our_clock(self, spans: Spans) -> Spans:
        """The quickest answer so far tells best how far the node's clock is behind."""
        by = self._behind_s
        return spans._replace(raw=[(kind, start + by, end + by) for kind, start, end in spans.raw])
