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
from podrace.distributed.ray_cluster.actors import RayWorkerSupervisor
from podrace.distributed.ray_cluster.connection import Cluster, Node
from podrace.envs.guard import Cancelled

_ONE_FAULT_S = 120.0
"""Ray may take this long to give a node up. Until then it is shunned, and paid for only once."""


class ActorLost(WorkerLost):
    """Ray has lost an actor, perhaps with its node."""


class ActorHandle(NamedTuple):
    name: str
    actor: Any
    node: Node
    workers: int
    since: float


class RayActorPool:
    def __init__(self, cluster: Cluster, layout: LayoutConfig, budget: RestartBudget) -> None:
        self._cluster, self._ray, self._layout, self._budget = cluster, cluster.ray, layout, budget
        self._handles: dict[str, ActorHandle] = {}
        self._failed_at: dict[str, float] = {}
        self._lock, self._stopped = threading.Lock(), False

    def start(self, name: str, workers: int) -> ActorHandle:
        """Choose the node that would have the fewest workers to a CPU."""
        with self._lock:
            if self._stopped:
                raise Cancelled
            now, load = time.monotonic(), Counter[str]()
            for handle in self._handles.values():
                load[handle.node.id] += handle.workers * (handle.name != name)
            if not (nodes := self._cluster.nodes()):
                raise PodraceError(f"The cluster has no node left for {name}.")

            def burden(node: Node) -> tuple[bool, float]:
                suspect = now - self._failed_at.get(node.id, -math.inf) < _ONE_FAULT_S
                return suspect, (load[node.id] + workers) / node.cpus

            node = min(nodes, key=burden)
            self._handles[name] = ActorHandle(
                name, self._cluster.start(RayWorkerSupervisor, node), node, workers, now
            )
            return self._handles[name]

    def call(self, handle: ActorHandle, method: str, *arguments: Any) -> Any:
        """The warden times its worker. Here it is only asked, now and then, if it is there."""
        ray, patience_s = self._ray, self._layout.start_timeout_s
        who = f"{handle.name.capitalize()}, on the node at {handle.node.address},"
        try:
            pending = getattr(handle.actor, method).remote(*arguments)
            while True:
                with contextlib.suppress(ray.exceptions.GetTimeoutError):
                    value, error = ray.get(pending, timeout=self._layout.step_timeout_s)
                    break
                ray.get(handle.actor.ping.remote(), timeout=patience_s)
        except ray.exceptions.GetTimeoutError:
            advice = "If it is only slow, raise layout.start_timeout_s."
            raise ActorLost(f"{who} did not answer for {patience_s:g} s. {advice}") from None
        except ray.exceptions.RayError as lost:
            raise ActorLost(f"{who} was lost. Ray says:\n{lost}") from None
        if error is not None:
            raise error
        return value

    def replace(self, handle: ActorHandle, failure: PodraceError) -> ActorHandle:
        with self._lock:
            if self._stopped:
                raise Cancelled
            now, earlier = time.monotonic(), self._failed_at.get(handle.node.id, -math.inf)
            with_node = isinstance(failure, ActorLost)
            if not (with_node and earlier > max(handle.since, now - _ONE_FAULT_S)):
                self._budget.spend(failure)
                self._failed_at |= {handle.node.id: now} if with_node else {}
        self._dismiss([handle], 0.0, wait_s=0.0 if with_node else 10.0)
        return self.start(handle.name, handle.workers)

    def settle(self, handle: ActorHandle) -> None:
        """Charge the run with the restarts of a round that the actor has had to give up."""
        with contextlib.suppress(OutOfRestarts, WorkerLost):
            for failure in self.call(handle, "failures"):
                self._budget.spend(EnvError(failure))

    def stop(self, grace_s: float) -> list[str]:
        """Close the envs, and return what went wrong in doing so."""
        with self._lock:
            self._stopped = True
        return self._dismiss([*self._handles.values()], grace_s, wait_s=grace_s + 5)

    def _dismiss(self, handles: list[ActorHandle], grace_s: float, wait_s: float) -> list[str]:
        ray, complaints = self._ray, []
        try:
            closing = [handle.actor.close.remote(grace_s) for handle in handles]
            for closed in ray.wait(closing, num_returns=len(closing), timeout=wait_s)[0]:
                with contextlib.suppress(ray.exceptions.RayError):
                    complaints += ray.get(closed)
        finally:
            for handle in handles:
                ray.kill(handle.actor)
        return complaints
