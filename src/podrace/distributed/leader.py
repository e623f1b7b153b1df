"""The start of learner host 0: it waits for the other hosts, and has Ray start them if need be."""

import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from podrace.config.schema import LayoutConfig
from podrace.core.errors import InputError
from podrace.distributed import launchers, process_group
from podrace.distributed.launchers import LaunchInfo
from podrace.distributed.process_group import SocketProcessGroup
from podrace.distributed.ray_cluster.connection import Cluster, connect_to_cluster

_FOLLOWER_EXIT_S = 15.0
"""How long the leader waits for the followers to exit."""


@contextmanager
def lead_hosts(layout: LayoutConfig, follower_module: str) -> Iterator[SocketProcessGroup]:
    """Wait for every follower, and join their devices. Leaving the block ends them."""
    from podrace.distributed import jax_runtime  # This imports JAX.

    jax_runtime.refuse_if_started()
    with ExitStack() as stack:
        if layout.cluster:
            cluster = stack.enter_context(connect_to_cluster(layout))
            group = stack.enter_context(_followers_on_ray(cluster, layout, follower_module))
        elif launch := launchers.read_launch_info(layout.learners):
            with process_group.listen(launch) as server:
                group = _accept_followers(server, launch, layout)
        else:
            raise InputError(
                f"nothing has started {layout.learners} hosts. Set layout.cluster, or start them "
                f"with srun, or set {launchers.LEADER} and {launchers.RANK} on each."
            )
        stack.callback(jax_runtime.abandon_connections)
        stack.push(lambda kind, error, trace: group.leave(error, _FOLLOWER_EXIT_S))
        jax_runtime.join_devices(group)
        yield group


def dismiss_followers(layout: LayoutConfig) -> None:
    """Tell any followers that a launcher has started that there is nothing to do."""
    if layout.learners == 1 or layout.cluster:
        return
    if launch := launchers.read_launch_info(layout.learners):
        with process_group.listen(launch) as server:
            _accept_followers(server, launch, layout).leave(None, _FOLLOWER_EXIT_S)


def _accept_followers(
    server: socket.socket, launch: LaunchInfo, layout: LayoutConfig
) -> SocketProcessGroup:
    return process_group.accept_followers(
        server,
        launch,
        hosts=layout.learners,
        timeout_s=layout.start_timeout_s,
        silence_s=layout.step_timeout_s,
    )


@contextmanager
def _followers_on_ray(
    cluster: Cluster, layout: LayoutConfig, follower_module: str
) -> Iterator[SocketProcessGroup]:
    """Start the followers as Ray actors, with a new secret, and wait for them to join."""
    own_address = cluster.ray.util.get_node_ip_address()
    launch = LaunchInfo(rank=0, leader=(own_address, 0), secret=os.urandom(16).hex().encode())
    with ExitStack() as stack:
        with process_group.listen(launch) as server:
            launch = launch._replace(leader=server.getsockname()[:2])
            _start_followers(cluster, launch, layout.learners - 1, follower_module, stack)
            group = _accept_followers(server, launch, layout)
        yield group


def _start_followers(
    cluster: Cluster, launch: LaunchInfo, count: int, follower_module: str, stack: ExitStack
) -> None:
    """Give the nodes a follower each in turn, the leader's node last. `stack` will kill them.

    The hosts on one node share its GPUs equally.
    """
    from podrace.distributed.ray_cluster.actors import HostLauncher, user_thread_variables

    own_id = cluster.ray.get_runtime_context().get_node_id()
    nodes = sorted(cluster.nodes(), key=lambda node: (not node.gpus, node.id == own_id))
    assigned = [nodes[index % len(nodes)] for index in range(count)]
    for rank, node in enumerate(assigned, start=1):
        hosts_on_node = assigned.count(node) + (1 if node.id == own_id else 0)
        actor = cluster.start(HostLauncher, node, gpus=node.gpus // hosts_on_node)
        stack.callback(cluster.ray.kill, actor)
        variables = launch._replace(rank=rank).to_variables()
        actor.run.remote(follower_module, user_thread_variables(), variables)
