"""The placement whose lanes are Ray actors: two messages a round for each."""

import math
import pickle
from functools import partial
from time import perf_counter

from podrace.core.errors import EnvError, OutOfRestarts, WorkerLost
from podrace.core.learner import Version
from podrace.core.lessons import Samplers
from podrace.core.restarts import is_curable
from podrace.core.spans import Spans
from podrace.envs.workers.process import join_threads
from podrace.runtime.cluster.connection import Cluster
from podrace.runtime.cluster.depot import Depot
from podrace.runtime.cluster.fleet import ActorLost, Berth, Fleet
from podrace.runtime.cluster.tenant import Orders
from podrace.runtime.cluster.warden import own_version, thread_settings
from podrace.runtime.courier import Courier
from podrace.runtime.exchange import Harvest
from podrace.runtime.luggage import Luggage
from podrace.runtime.placements import Site, WithWorkers


class OnRay(WithWorkers):
    """With local inference, each worker is an actor. With central, the actors share the workers.

    Evaluation's envs are on the trainer's own machine.
    """

    def __init__(self, site: Site, cluster: Cluster, luggage: Luggage) -> None:
        super().__init__(site)
        self.fleet = Fleet(cluster, site.job.layout, site.restarts)
        self.labels, self.luggage = luggage.labels, cluster.ray.put(luggage)
        self.depot = Depot(cluster.ray.put, self.labels, site.job.rollout.most_lag)

    def open(self) -> None:
        source, shares = self._site.source.pack(self.labels.dumps), self._deal_groups(self._count)
        central = self._site.layout.placement == "central"
        lanes, first_group, workers = [], 0, range(0)
        for i, groups in enumerate(shares):
            job = self._job.only(groups)
            if central:
                fair = -(-(self._count - workers.stop) // (len(shares) - i))
                workers = range(workers.stop, workers.stop + min(fair, len(job.instance_envs)))
            berth = self.fleet.start(
                f"{'Ray actor' if central else 'worker'} {i}", len(workers) or 1
            )
            lanes.append(partial(_Lane, self, berth, Orders(source, job, {}, first_group, workers)))
            first_group += len(groups)
        self._start(lanes)

    def close(self, grace_s: float) -> list[str]:
        self._exchange.close()
        try:
            complaints = self.fleet.stop(grace_s)
        finally:
            evaluators = self._crew.stop([], grace_s)
        join_threads(self._threads, 5.0)
        return complaints + evaluators


class _Lane:
    """A round counts only once it is here. If it is lost, a successor plays it afresh."""

    def __init__(self, placement: OnRay, berth: Berth, orders: Orders) -> None:
        self._placement, self._berth, self._orders = placement, berth, orders
        self._behind_s: float
        try:
            self._open()
        except ActorLost as lost:
            self._renew(lost, {})

    def __call__(self, version: Version) -> Harvest:
        while True:
            parcel = self._placement.depot.parcel(self._courier.pack(version))
            try:
                answer = self._placement.fleet.call(self._berth, "harvest", *parcel)
                break
            except WorkerLost as lost:
                self._renew(lost, version.lesson.samplers)
            except OutOfRestarts:
                self._placement.fleet.settle(self._berth)
                raise
        arrived = perf_counter()
        (collected, *accounts), left = pickle.loads(answer)
        self._behind_s = min(self._behind_s, arrived - left)
        self._orders = self._orders._replace(job=self._orders.job.after(collected))
        return Harvest(collected, *([*map(self._on_our_clock, it)] for it in accounts))

    def _open(self) -> None:
        placement, orders = self._placement, self._orders
        self._courier, self._behind_s = Courier(), math.inf
        settings = own_version(), self._berth.name, orders.job.layout, thread_settings()
        packed = placement.labels.dumps(orders)
        placement.fleet.call(self._berth, "open", *settings, placement.luggage, packed)

    def _renew(self, failure: EnvError, samplers: Samplers) -> None:
        while True:
            self._berth = self._placement.fleet.replace(self._berth, failure)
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
