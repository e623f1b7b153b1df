"""Finds the other machines of a run, and refuses what cannot be spread over them."""

from __future__ import annotations

import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from podrace.config.resolve import ResolvedConfig
from podrace.config.schema import Config, LayoutConfig
from podrace.core.errors import InputError
from podrace.diagnosis.cost import Machine
from podrace.distributed import launchers, process_group
from podrace.distributed.code_bundle import CodeBundle
from podrace.distributed.launchers import Post
from podrace.distributed.process_group import SocketProcessGroup
from podrace.distributed.ray_cluster.connection import Cluster, connected
from podrace.envs.probe import Probe

_AVERAGED = ("ppo", "impala", "a2c", "mappo", "poca")
_FAREWELL_S = 15.0


class Machines(NamedTuple):
    """At most one of `cluster`, which has the actors, and `peers`, who learn too."""

    cluster: Cluster | None = None
    peers: SocketProcessGroup | None = None
    code_bundle: CodeBundle | None = None

    def capacity(self) -> Machine:
        nodes = self.cluster.nodes() if self.cluster else []
        return Machine(sum(it.cpus for it in nodes), 0.8 * sum(it.memory_bytes for it in nodes))

    def describe(self, hosts: int) -> str:
        if self.cluster is None:
            return f"on each of {hosts} learner hosts"
        count = len(self.cluster.nodes())
        return f"on Ray, at {self.cluster.address}, with {count} node{'s' * (count > 1)}"


@contextmanager
def reached(resolved: ResolvedConfig) -> Iterator[Machines]:
    """This must come before JAX starts."""
    layout = resolved.config.layout
    with ExitStack() as stack:
        if layout.learners > 1:
            _refuse_settings(resolved)
            with _blaming(resolved, "layout.learners"):
                found = Machines(peers=_lead(resolved, stack))
        elif layout.cluster:
            if layout.workers == 0 or layout.inference == "compiled":
                raise resolved.error(
                    "layout.cluster", "a cluster runs its envs in workers. Allow some, or drop it."
                )
            found = Machines(cluster=_connect(resolved, stack))
        else:
            found = Machines()
        yield found


def dismiss_followers(layout: LayoutConfig) -> None:
    """Tell those that a launcher has started that there is nothing to do."""
    if (
        layout.learners > 1
        and not layout.cluster
        and (post := launchers.find_post(layout.learners))
    ):
        with process_group.listen(post) as server:
            _admit(server, post, layout).leave(None, _FAREWELL_S)


def refuse_unshared(resolved: ResolvedConfig, config: Config, probe: Probe, devices: int) -> None:
    """`config` has its rollout filled in. Each host learns on that many `devices`."""
    from podrace.algorithms.batching import Minibatches

    hosts, rollout = config.layout.learners, config.rollout
    if len(probe.roles) != 1 or len(probe.teams) > 1:
        raise resolved.error("layout.learners", ONE_ROLE)
    envs, groups = int(rollout.envs), int(rollout.groups)
    if groups % hosts or envs % groups:
        raise resolved.error(
            "layout.learners",
            f"{hosts} hosts need equal shares: make rollout.groups ({groups}) a multiple of "
            f"{hosts}, and rollout.envs ({envs}) a multiple of that.",
        )
    (role,) = probe.roles
    size, network = batch_size(config, probe), config.network_of(role)
    minibatch = getattr(config.algorithm_of(role), "minibatch_size", size)
    plan = Minibatches.plan(
        size, minibatch, network.sequence_length if network.memory else 1, hosts * devices
    )
    if plan.padded_size != size:
        raise resolved.error(
            "layout.learners",
            f"{hosts} hosts need equal shares: make the batch ({size:,}) a multiple of the "
            f"minibatch ({min(size, minibatch):,}), and that of {plan.devices * plan.window}.",
        )


ONE_ROLE = "several learner hosts can train only an env with one role, and no self-play."


def batch_size(config: Config, probe: Probe) -> int:
    """Return the transitions of one update, on all hosts together."""
    (role,) = probe.roles
    usual = int(config.rollout.envs) * config.rollout.length * probe.crowds.get(role, 1)
    return getattr(config.algorithm_of(role), "batch_size", None) or usual


def _refuse_settings(resolved: ResolvedConfig) -> None:
    config = resolved.config
    if config.env.is_unity:
        raise resolved.error("layout.learners", ONE_ROLE.replace(".", ". Unity is not among them."))
    for algorithm in map(config.algorithm_of, ("", *config.roles)):
        if algorithm.name not in _AVERAGED:
            raise resolved.error(
                "layout.learners",
                f"{algorithm.name} learns on one host. These can use more: {', '.join(_AVERAGED)}.",
            )


def _connect(resolved: ResolvedConfig, stack: ExitStack) -> Cluster:
    with _blaming(resolved, "layout.cluster"):
        return stack.enter_context(connected(resolved.config.layout))


def _lead(resolved: ResolvedConfig, stack: ExitStack) -> SocketProcessGroup:
    from podrace.distributed import jax_runtime

    layout = resolved.config.layout
    jax_runtime.refuse_if_started()
    if layout.cluster:
        cluster = stack.enter_context(connected(layout))
        post = Post(0, (cluster.ray.util.get_node_ip_address(), 0), os.urandom(16).hex().encode())
    elif (found := launchers.find_post(layout.learners)) is None:
        raise InputError(
            f"nothing has started {layout.learners} hosts. Set layout.cluster, or start them with "
            f"srun, or set {launchers.LEADER} and {launchers.RANK} on each."
        )
    else:
        post = found
    with process_group.listen(post) as server:
        if layout.cluster:
            post = post._replace(leader=server.getsockname()[:2])
            stack.enter_context(_ushered(cluster, post, layout.learners))
        company = _admit(server, post, layout)
    stack.callback(jax_runtime.part)
    stack.push(lambda kind, error, trace: company.leave(error, _FAREWELL_S))
    jax_runtime.join_devices(company)
    return company


def _admit(server: socket.socket, post: Post, layout: LayoutConfig) -> SocketProcessGroup:
    return process_group.admit(
        server, post, layout.learners, layout.start_timeout_s, layout.step_timeout_s
    )


@contextmanager
def _ushered(cluster: Cluster, post: Post, hosts: int) -> Iterator[None]:
    """Deal the followers round the nodes, the leader's last. Those on one node share its GPUs."""
    from podrace.distributed.ray_cluster.actors import HostLauncher, thread_settings

    own = cluster.ray.get_runtime_context().get_node_id()
    nodes = sorted(cluster.nodes(), key=lambda node: (not node.gpus, node.id == own))
    dealt = [nodes[i % len(nodes)] for i in range(hosts - 1)]
    host, port = post.leader
    shared = {
        launchers.LEADER: f"[{host}]:{port}" if ":" in host else f"{host}:{port}",
        launchers.SECRET: post.secret.decode(),
    }
    with ExitStack() as stack:
        for rank, node in enumerate(dealt, 1):
            host_launcher = cluster.start(
                HostLauncher, node, node.gpus // (dealt.count(node) + (node.id == own))
            )
            stack.callback(cluster.ray.kill, host_launcher)
            variables = shared | {launchers.RANK: str(rank)}
            host_launcher.run.remote("podrace.training.follower", thread_settings(), variables)
        yield


@contextmanager
def _blaming(resolved: ResolvedConfig, setting: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise resolved.error(setting, str(error)) from None
