"""A run's Ray actors: which node each one is on, and what happens when one is lost."""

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

_NODE_FAILURE_S = 120.0
"""Ray may take this long to declare a node dead. Until then it is avoided, and costs no more."""


class ActorLost(WorkerLost):
    """Ray has lost an actor, perhaps with its node."""


class ActorHandle(NamedTuple):
    """One `RayWorkerSupervisor` in the pool."""

    name: str
    actor: Any
    node: Node
    workers: int
    """How many processes step envs under it."""
    started_at: float


class RayActorPool:
    """Starts, calls and replaces a run's Ray actors. It is safe to use from several threads."""

    def __init__(self, cluster: Cluster, layout: LayoutConfig, budget: RestartBudget) -> None:
        self._cluster = cluster
        self._layout = layout
        self._budget = budget
        self._handles: dict[str, ActorHandle] = {}
        self._node_failed_at: dict[str, float] = {}
        self._lock = threading.Lock()
        self._stopped = False

    def start(self, name: str, workers: int) -> ActorHandle:
        """Start an actor. It takes the place of any earlier one with this name."""
        with self._lock:
            if self._stopped:
                raise Cancelled
            now = time.monotonic()
            node = self._choose_node(name, workers, now)
            actor = self._cluster.start(RayWorkerSupervisor, node)
            handle = ActorHandle(name=name, actor=actor, node=node, workers=workers, started_at=now)
            self._handles[name] = handle
            return handle

    def call(self, handle: ActorHandle, method: str, *args: Any) -> Any:
        """Call a method of an actor, and return its value or raise its error.

        The actor itself holds its worker to the deadlines. While a call lasts, this only checks
        from time to time that the actor still answers.
        """
        ray = self._cluster.ray
        ping_timeout_s = self._layout.start_timeout_s
        actor = f"{handle.name.capitalize()}, on the node at {handle.node.address},"
        try:
            pending = getattr(handle.actor, method).remote(*args)
            while True:
                with contextlib.suppress(ray.exceptions.GetTimeoutError):
                    value, error = ray.get(pending, timeout=self._layout.step_timeout_s)
                    break
                ray.get(handle.actor.ping.remote(), timeout=ping_timeout_s)
        except ray.exceptions.GetTimeoutError:
            advice = "If it is only slow, raise layout.start_timeout_s."
            raise ActorLost(f"{actor} did not answer for {ping_timeout_s:g} s. {advice}") from None
        except ray.exceptions.RayError as lost:
            raise ActorLost(f"{actor} was lost. Ray says:\n{lost}") from None
        if error is not None:
            raise error
        return value

    def replace(self, handle: ActorHandle, failure: PodraceError) -> ActorHandle:
        """Start a new actor in place of a failed one. A lost node costs one restart in all."""
        node_may_be_lost = isinstance(failure, ActorLost)
        with self._lock:
            if self._stopped:
                raise Cancelled
            now = time.monotonic()
            node_failed_at = self._node_failed_at.get(handle.node.id, -math.inf)
            if not node_may_be_lost:
                self._budget.spend(failure)
            elif node_failed_at <= max(handle.started_at, now - _NODE_FAILURE_S):
                self._budget.spend(failure)
                self._node_failed_at[handle.node.id] = now
        self._close_actors([handle], grace_s=0.0, timeout_s=0.0 if node_may_be_lost else 10.0)
        return self.start(handle.name, handle.workers)

    def charge_restarts(self, handle: ActorHandle) -> None:
        """Charge the run's budget for the restarts in a round that the actor had to give up."""
        with contextlib.suppress(OutOfRestarts, WorkerLost):
            for failure in self.call(handle, "failures"):
                self._budget.spend(EnvError(failure))

    def stop(self, grace_s: float) -> list[str]:
        """End every actor, and return the messages of any errors in closing the envs."""
        with self._lock:
            self._stopped = True
        return self._close_actors(list(self._handles.values()), grace_s, timeout_s=grace_s + 5)

    def _choose_node(self, name: str, workers: int, now: float) -> Node:
        """Return the node that would have the fewest workers for each CPU, and has not failed."""
        nodes = self._cluster.nodes()
        if not nodes:
            raise PodraceError(f"The cluster has no node left for {name}.")
        workers_on = Counter[str]()
        for handle in self._handles.values():
            if handle.name != name:
                workers_on[handle.node.id] += handle.workers

        def cost(node: Node) -> tuple[bool, float]:
            failed_lately = now - self._node_failed_at.get(node.id, -math.inf) < _NODE_FAILURE_S
            return failed_lately, (workers_on[node.id] + workers) / node.cpus

        return min(nodes, key=cost)

    def _close_actors(
        self, handles: list[ActorHandle], grace_s: float, timeout_s: float
    ) -> list[str]:
        ray = self._cluster.ray
        errors = []
        try:
            pending = [handle.actor.close.remote(grace_s) for handle in handles]
            finished, _ = ray.wait(pending, num_returns=len(pending), timeout=timeout_s)
            for reference in finished:
                with contextlib.suppress(ray.exceptions.RayError):
                    errors += ray.get(reference)
        finally:
            for handle in handles:
                ray.kill(handle.actor)
        return errors
