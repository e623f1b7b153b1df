"""A run's Ray actors: which node each is on, and what the loss of one costs."""

import contextlib
import math
import threading
import time
from collections import Counter
from typing import Any, NamedTuple

from podrace.config.schema import LayoutConfig
from podrace.core.errors import EnvError, OutOfRestarts, PodraceError, WorkerLost
from podrace.core.restarts import RestartBudget
from podrace.envs.guard import Cancelled
from podrace.runtime.cluster.connection import Cluster, Node
from podrace.runtime.cluster.warden import Warden

_ONE_FAULT_S = 120.0
"""Ray may take this long to give a node up. Until then it is shunned, and paid for only once."""


class ActorLost(WorkerLost):
    """Ray has lost an actor, perhaps with its node."""


class Berth(NamedTuple):
    name: str
    actor: Any
    node: Node
    workers: int
    since: float


class Fleet:
    def __init__(self, cluster: Cluster, layout: LayoutConfig, budget: RestartBudget) -> None:
        self._cluster, self._ray, self._layout, self._budget = cluster, cluster.ray, layout, budget
        self._berths: dict[str, Berth] = {}
        self._failed_at: dict[str, float] = {}
        self._lock, self._stopped = threading.Lock(), False

    def start(self, name: str, workers: int) -> Berth:
        """Choose the node that would have the fewest workers to a CPU."""
        with self._lock:
            if self._stopped:
                raise Cancelled
            now, load = time.monotonic(), Counter[str]()
            for berth in self._berths.values():
                load[berth.node.id] += berth.workers * (berth.name != name)
            if not (nodes := self._cluster.nodes()):
                raise PodraceError(f"The cluster has no node left for {name}.")

            def burden(node: Node) -> tuple[bool, float]:
                suspect = now - self._failed_at.get(node.id, -math.inf) < _ONE_FAULT_S
                return suspect, (load[node.id] + workers) / node.cpus

            node = min(nodes, key=burden)
            self._berths[name] = Berth(name, self._cluster.start(Warden, node), node, workers, now)
            return self._berths[name]

    def call(self, berth: Berth, method: str, *arguments: Any) -> Any:
        """The warden times its worker. Here it is only asked, now and then, if it is there."""
        ray, patience_s = self._ray, self._layout.start_timeout_s
        who = f"{berth.name.capitalize()}, on the node at {berth.node.address},"
        try:
            pending = getattr(berth.actor, method).remote(*arguments)
            while True:
                with contextlib.suppress(ray.exceptions.GetTimeoutError):
                    value, error = ray.get(pending, timeout=self._layout.step_timeout_s)
                    break
                ray.get(berth.actor.ping.remote(), timeout=patience_s)
        except ray.exceptions.GetTimeoutError:
            advice = "If it is only slow, raise layout.start_timeout_s."
            raise ActorLost(f"{who} did not answer for {patience_s:g} s. {advice}") from None
        except ray.exceptions.RayError as lost:
            raise ActorLost(f"{who} was lost. Ray says:\n{lost}") from None
        if error is not None:
            raise error
        return value

    def replace(self, berth: Berth, failure: PodraceError) -> Berth:
        with self._lock:
            if self._stopped:
                raise Cancelled
            now, earlier = time.monotonic(), self._failed_at.get(berth.node.id, -math.inf)
            with_node = isinstance(failure, ActorLost)
            if not (with_node and earlier > max(berth.since, now - _ONE_FAULT_S)):
                self._budget.spend(failure)
                self._failed_at |= {berth.node.id: now} if with_node else {}
        self._dismiss([berth], 0.0, wait_s=0.0 if with_node else 10.0)
        return self.start(berth.name, berth.workers)

    def settle(self, berth: Berth) -> None:
        """Charge the run with the restarts of a round that the actor has had to give up."""
        with contextlib.suppress(OutOfRestarts, WorkerLost):
            for failure in self.call(berth, "failures"):
                self._budget.spend(EnvError(failure))

    def stop(self, grace_s: float) -> list[str]:
        """Close the envs, and return what went wrong in doing so."""
        with self._lock:
            self._stopped = True
        return self._dismiss([*self._berths.values()], grace_s, wait_s=grace_s + 5)

    def _dismiss(self, berths: list[Berth], grace_s: float, wait_s: float) -> list[str]:
        ray, complaints = self._ray, []
        try:
            closing = [berth.actor.close.remote(grace_s) for berth in berths]
            for closed in ray.wait(closing, num_returns=len(closing), timeout=wait_s)[0]:
                with contextlib.suppress(ray.exceptions.RayError):
                    complaints += ray.get(closed)
        finally:
            for berth in berths:
                ray.kill(berth.actor)
        return complaints
