"""Joins the devices of a run's learner hosts, with `jax.distributed` and some of JAX's insides."""

import ctypes
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import jax
from jax.extend.backend import register_backend_factory

from podrace.core.errors import InputError
from podrace.distributed.process_group import SocketProcessGroup

_NEVER_S = 10**7
"""JAX answers a missed heartbeat by aborting. The process group tells in time to save."""


def refuse_if_started() -> None:
    """A JAX that could never join other hosts is refused too."""
    if sys.platform == "win32":
        raise InputError("on Windows JAX cannot join hosts. Use WSL2, or drop layout.learners.")
    with _inside_jax():
        from jax._src import xla_bridge

        started = xla_bridge.backends_are_initialized() or jax.distributed.is_initialized()
    if started:
        raise InputError(
            "this process has already used JAX, and hosts must meet before that. Train in a new "
            "process, before anything else in it uses JAX."
        )


def join_devices(peers: SocketProcessGroup) -> None:
    """Each host listens only on the address at which the others have reached it."""
    host = f"[{peers.address}]" if ":" in peers.address else peers.address
    offers = peers.gather(f"{host}:{_free_port(peers.address)}")
    with _inside_jax():
        from jax._src.distributed import global_state
        from jax._src.xla_bridge import make_cpu_client
        from jaxlib import _jax

        jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
        jax.config.update("jax_enable_recoverability", True)
        jax.config.update("jax_check_proxy_envs", False)
        jax.distributed.initialize(
            offers[0],
            len(offers),
            peers.rank,
            cluster_detection_method="deactivate",  # Which would ask cloud metadata servers.
            coordinator_bind_address=offers[0],
            heartbeat_timeout_seconds=_NEVER_S,
        )
        client: Any = global_state.client
        gloo = _jax.make_gloo_tcp_collectives(client, hostname=peers.address)
        register_backend_factory("cpu", lambda: make_cpu_client(gloo), fail_quietly=False)


def part() -> None:
    """Leave JAX's connections to end with the process. Closing them would wait for every host."""
    with suppress(InputError), _inside_jax():
        from jax._src.distributed import global_state as state

        for connection in (state.client, state.service):
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(connection))
        state.client = state.service = None


@contextmanager
def _inside_jax() -> Iterator[None]:
    try:
        yield
    except (AttributeError, ImportError, TypeError) as error:
        raise InputError(
            f"JAX {jax.__version__} has changed how hosts join ({error}). For layout.learners, "
            "install JAX 0.10 to 0.12."
        ) from None


def _free_port(address: str) -> int:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with socket.create_server((address, 0), family=family) as server:
        return server.getsockname()[1]
