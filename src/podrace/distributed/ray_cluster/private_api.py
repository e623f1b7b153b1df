"""Keeps Ray on loopback. This is the only module that uses Ray's private API.

It is known to work on Ray 2.61. From `ray._private` it uses:

- `node.Node` and `parameter.RayParams`, to start a node without the dashboard's server. `ray.init`
  and `ray start` run that server even with the dashboard and usage reports off, and it asks the
  metadata addresses of three clouds where it is.
- `accelerators.get_all_accelerator_resource_names`, to switch off the detection of accelerators.
- `authentication.authentication_token_setup`, to create the token that `ray.init` would create.
- `ray_constants.ENABLE_RAY_CLUSTER`, because Ray reads its variable only once, when it is imported.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from podrace.core.errors import InputError

LOOPBACK_VARIABLES = {
    # On any system, this makes Ray use loopback as its address, and not its route to 8.8.8.8.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
}
_UNSUPPORTED = "This version of Ray cannot be kept to loopback. Install Ray 2.61."


def start_loopback_node(
    cpus: int, object_store_bytes: int, folder: str, head_address: str | None
) -> str:
    """Start a node's processes, as a head unless `head_address` is given. Return the address."""
    try:
        from ray._private.accelerators import get_all_accelerator_resource_names
        from ray._private.authentication.authentication_token_setup import (
            ensure_token_if_auth_enabled,
        )
        from ray._private.node import Node
        from ray._private.parameter import RayParams

        class NodeWithoutDashboard(Node):  # type: ignore[misc]
            def start_api_server(self, **options: object) -> None:
                """Start nothing."""

        if not hasattr(Node, "start_api_server"):
            raise AttributeError("its Node has no start_api_server")
        ensure_token_if_auth_enabled(create_token_if_missing=True)
        # A count of 0 prevents detection, which asks Google's metadata server if it finds a TPU.
        accelerators = dict.fromkeys(get_all_accelerator_resource_names() - {"GPU"}, 0)
        params = RayParams(
            gcs_address=head_address,
            node_ip_address="127.0.0.1",
            num_cpus=cpus,
            num_gpus=0,
            resources=accelerators,
            object_store_memory=object_store_bytes,
            temp_dir=folder,
            include_dashboard=False,
            no_monitor=True,
            min_worker_port=0,
            max_worker_port=0,
        )
        node = NodeWithoutDashboard(params, head=head_address is None, shutdown_at_exit=False)
        return node.gcs_address
    except (AttributeError, ImportError, TypeError) as error:
        raise InputError(f"{_UNSUPPORTED} ({error})") from None


@contextmanager
def driver_on_loopback(ray: Any) -> Iterator[None]:
    """Make `ray.init` use loopback inside the block, even if the user imported Ray earlier."""
    try:
        constants = ray._private.ray_constants
        previous = constants.ENABLE_RAY_CLUSTER
    except AttributeError:
        raise InputError(_UNSUPPORTED) from None
    constants.ENABLE_RAY_CLUSTER = False
    try:
        yield
    finally:
        constants.ENABLE_RAY_CLUSTER = previous
