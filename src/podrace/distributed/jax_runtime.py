"""Joins the devices of a run's learner hosts. This is the only module that uses JAX's private API.

It is known to work on JAX 0.10 to 0.12. It uses:

- `jax._src.xla_bridge.backends_are_initialized`, to refuse a process in which JAX has already
  started. JAX's public functions would start it in order to answer.
- `jaxlib._jax.make_gloo_tcp_collectives` and `jax._src.xla_bridge.make_cpu_client`, to choose the
  address on which the CPU collectives listen. No setting does that.
- `jax._src.distributed.global_state`, for the client that those collectives need, and to skip
  JAX's shutdown, which waits for every host, even a lost one.
"""

import ctypes
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import jax
from jax.extend.backend import register_backend_factory

from podrace.core.errors import InputError
from podrace.distributed.card_shares import VisibleCards, own_cards
from podrace.distributed.launchers import format_address
from podrace.distributed.process_group import SocketProcessGroup

_NEVER_S = 10**7
"""JAX aborts when it misses a heartbeat. The process group reports a loss in time to save."""


def refuse_if_started() -> None:
    """Raise if JAX has already started in this process, or cannot join other hosts at all."""
    if sys.platform == "win32":
        raise InputError("on Windows JAX cannot join hosts. Use WSL2, or drop layout.learners.")
    with _private_api():
        from jax._src import xla_bridge

        started = xla_bridge.backends_are_initialized() or jax.distributed.is_initialized()
    if started:
        raise InputError(
            "this process has already used JAX, and hosts must meet before that. Train in a new "
            "process, before anything else in it uses JAX."
        )


def join_devices(group: SocketProcessGroup) -> None:
    """Start `jax.distributed`. Each host listens only on the address at which others reach it."""
    addresses = group.gather(format_address(group.address, _free_port(group.address)))
    cards = own_cards(group.gather(VisibleCards.here()), group.rank)
    with _private_api():
        from jax._src.distributed import global_state
        from jax._src.xla_bridge import make_cpu_client
        from jaxlib import _jax

        jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
        jax.config.update("jax_enable_recoverability", True)
        jax.config.update("jax_check_proxy_envs", False)
        jax.distributed.initialize(
            coordinator_address=addresses[0],
            num_processes=len(addresses),
            process_id=group.rank,
            local_device_ids=cards,
            cluster_detection_method="deactivate",  # Detection would ask cloud metadata servers.
            coordinator_bind_address=addresses[0],
            heartbeat_timeout_seconds=_NEVER_S,
        )
        client: Any = global_state.client
        gloo = _jax.make_gloo_tcp_collectives(client, hostname=group.address)
        register_backend_factory("cpu", lambda: make_cpu_client(gloo), fail_quietly=False)


def abandon_connections() -> None:
    """Leave JAX's connections to end with the process. Closing them would wait for every host."""
    with suppress(InputError), _private_api():
        from jax._src.distributed import global_state

        for connection in (global_state.client, global_state.service):
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(connection))  # No destructor will run.
        global_state.client = None
        global_state.service = None


@contextmanager
def _private_api() -> Iterator[None]:
    """Turn a change in JAX's private API into an error that names the fix."""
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
