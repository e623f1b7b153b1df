"""The trainer's connection to a Ray cluster."""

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
from podrace.distributed.ray_cluster.local_node import LocalNode
from podrace.distributed.ray_cluster.private_api import LOOPBACK_VARIABLES, driver_on_loopback

_CONNECT_TIMEOUT_S = 15.0
_HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
"""With an empty SETTINGS frame, to which a gRPC server answers with its own."""
_SETTINGS_FRAME = b"\x04"


class Node(NamedTuple):
    """One machine of a cluster."""

    id: str
    address: str
    cpus: float
    gpus: float
    memory_bytes: float


class Cluster(NamedTuple):
    """A Ray cluster that this process is connected to."""

    ray: Any
    """The `ray` module, which is an optional dependency."""
    address: str

    def nodes(self) -> list[Node]:
        """Return the nodes that are alive and take work. A head with no CPUs takes none."""
        nodes = []
        for info in self.ray.nodes():
            if not (info["Alive"] and info["Resources"].get("CPU")):
                continue
            resources = info["Resources"]
            memory = available_memory() if self.address == LOCAL else resources.get("memory", 0)
            nodes.append(
                Node(
                    id=info["NodeID"],
                    address=info["NodeManagerAddress"],
                    cpus=resources["CPU"],
                    gpus=resources.get("GPU", 0),
                    memory_bytes=memory,
                )
            )
        return nodes

    def start(self, actor_class: type, node: Node, gpus: float = 0) -> Any:
        """Start an actor on a node. It reserves no CPU, so any node can take a lost one's work."""
        strategies = self.ray.util.scheduling_strategies
        # Ray ignores a soft affinity if nothing is reserved.
        affinity = strategies.NodeAffinitySchedulingStrategy(node.id, soft=False)
        make_remote = self.ray.remote(
            num_cpus=0, num_gpus=gpus, max_concurrency=3, scheduling_strategy=affinity
        )
        return make_remote(actor_class).remote()


@contextmanager
def connect_to_cluster(layout: LayoutConfig) -> Iterator[Cluster]:
    """Connect to `layout.cluster`. A connection that the user's program made is used, and kept."""
    address = layout.cluster
    assert address is not None
    timeout_s = min(_CONNECT_TIMEOUT_S, layout.start_timeout_s)
    on_loopback = address == LOCAL or _contact_head(address, timeout_s).is_loopback
    with ExitStack() as stack:
        with environment(LOOPBACK_VARIABLES if on_loopback else {}):
            ray = import_extra("ray", "cluster")
        if not ray.is_initialized():
            head_address = address
            if address == LOCAL:
                head_address = stack.enter_context(closing(LocalNode(int(usable_cpus())))).address
            stack.callback(ray.shutdown)
            _init_ray(ray, head_address, on_loopback)
        elif address not in (LOCAL, current := ray.get_runtime_context().gcs_address):
            raise InputError(f"this program is already connected to the cluster at {current}.")
        cluster = Cluster(ray, address)
        if not cluster.nodes():
            raise InputError(f"the cluster at {address} has no node with a CPU. Start one.")
        yield cluster


def _contact_head(address: str, timeout_s: float) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    """Check that a gRPC server answers, and return its IP address. Ray would try for minutes."""
    advice = "Give the address that `ray start --head` printed."
    try:
        with socket.create_connection(split_address(address), timeout_s) as connection:
            if os.environ.get("RAY_USE_TLS", "0").lower() not in ("1", "true"):
                connection.sendall(_HTTP2_PREFACE)
                with connection.makefile("rb") as stream:
                    frame_type = stream.read(4)[3:]
                if frame_type != _SETTINGS_FRAME:
                    raise InputError(f"what answers at {address} is not a Ray cluster. {advice}")
            return ipaddress.ip_address(connection.getpeername()[0])
    except OSError as error:
        cause = error.strerror or f"nothing came in {timeout_s:g} s"
        raise InputError(f"no Ray cluster answers at {address} ({cause}). {advice}") from None


def _init_ray(ray: Any, address: str, on_loopback: bool) -> None:
    """Call `ray.init`, and restore the SIGTERM handler and the exception hook that it replaces."""
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    excepthook = sys.excepthook
    try:
        with driver_on_loopback(ray) if on_loopback else nullcontext():
            ray.init(address, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
        raise InputError(
            f"the cluster at {address} cannot be joined. Run podrace on one of its nodes, with "
            f"the same Python, Ray and token. Ray says: {error.__cause__ or error}"
        ) from None
    finally:
        sys.excepthook = excepthook
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, sigterm_handler)
