"""The trainer's line to a Ray cluster."""

import ipaddress
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from typing import Any, NamedTuple

from podrace.config.cluster import LOCAL, split_address
from podrace.config.schema import LayoutConfig
from podrace.core.environ import environment
from podrace.core.errors import InputError, import_extra
from podrace.core.machine import available_memory, usable_cpus
from podrace.distributed.ray_cluster.local_node import PINNED, UNKNOWN_RAY, LocalNode

_ANSWER_S = 15.0
_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
"""HTTP/2's preface and a frame of no settings, to which a gRPC server answers with its own."""


class Node(NamedTuple):
    id: str
    address: str
    cpus: float
    gpus: float
    memory_bytes: float


class Cluster(NamedTuple):
    ray: Any
    address: str

    def nodes(self) -> list[Node]:
        """Return those that are alive and take work. A head with no CPUs takes none."""
        return [
            Node(it["NodeID"], it["NodeManagerAddress"], has["CPU"], has.get("GPU", 0), memory)
            for it in self.ray.nodes()
            if it["Alive"] and (has := it["Resources"]).get("CPU")
            for memory in [available_memory() if self.address == LOCAL else has.get("memory", 0)]
        ]

    def start(self, kind: type, node: Node, gpus: float = 0) -> Any:
        """Reserving no CPU lets the nodes that are left take on a lost one's work."""
        strategies = self.ray.util.scheduling_strategies
        # Ray ignores a soft affinity where nothing is reserved.
        there = strategies.NodeAffinitySchedulingStrategy(node.id, soft=False)
        options = {"num_cpus": 0, "num_gpus": gpus, "max_concurrency": 3}
        return self.ray.remote(**options, scheduling_strategy=there)(kind).remote()


@contextmanager
def connected(layout: LayoutConfig) -> Iterator[Cluster]:
    """A connection that the user's own program has made is used, and left open."""
    address = layout.cluster
    assert address is not None
    here = address == LOCAL or _greet(address, min(_ANSWER_S, layout.start_timeout_s))
    with ExitStack() as stack:
        with environment(PINNED if here else {}):
            ray = import_extra("ray", "cluster")
        if not ray.is_initialized():
            if address == LOCAL:
                node = stack.enter_context(closing(LocalNode(int(usable_cpus()))))
            stack.callback(ray.shutdown)
            _attach(ray, node.address if address == LOCAL else address, here)
        elif address not in (LOCAL, theirs := ray.get_runtime_context().gcs_address):
            raise InputError(f"this program is already connected to the cluster at {theirs}.")
        cluster = Cluster(ray, address)
        if not cluster.nodes():
            raise InputError(f"the cluster at {address} has no node with a CPU. Start one.")
        yield cluster


def _greet(address: str, timeout_s: float) -> bool:
    """Ray would try for many minutes, so ask first. Returns whether the head is on loopback."""
    advice = "Give the address that `ray start --head` printed."
    try:
        with socket.create_connection(split_address(address), timeout_s) as line:
            if os.environ.get("RAY_USE_TLS", "0").lower() not in ("1", "true"):
                line.sendall(_GREETING)
                with line.makefile("rb") as stream:
                    frame_type = stream.read(4)[3:]
                if frame_type != b"\x04":
                    raise InputError(f"what answers at {address} is not a Ray cluster. {advice}")
            return ipaddress.ip_address(line.getpeername()[0]).is_loopback
    except OSError as error:
        cause = error.strerror or f"nothing came in {timeout_s:g} s"
        raise InputError(f"no Ray cluster answers at {address} ({cause}). {advice}") from None


def _attach(ray: Any, address: str, here: bool) -> None:
    """Ray takes over SIGTERM and uncaught exceptions, which are given back."""
    before = signal.getsignal(signal.SIGTERM), sys.excepthook
    try:
        with _on_loopback(ray) if here else nullcontext():
            ray.init(address, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
        raise InputError(
            f"the cluster at {address} cannot be joined. Run podrace on one of its nodes, with "
            f"the same Python, Ray and token. Ray says: {error.__cause__ or error}"
        ) from None
    finally:
        handler, sys.excepthook = before
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


@contextmanager
def _on_loopback(ray: Any) -> Iterator[None]:
    """Ray reads the variable that pins it only once, and may have been imported before."""
    try:
        constants = ray._private.ray_constants
        before = constants.ENABLE_RAY_CLUSTER
    except AttributeError:
        raise InputError(UNKNOWN_RAY) from None
    constants.ENABLE_RAY_CLUSTER = False
    try:
        yield
    finally:
        constants.ENABLE_RAY_CLUSTER = before
