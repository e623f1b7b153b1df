"""Connects a run to its other machines: a Ray cluster for rollouts, or other learner hosts."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from podrace.config.resolve import ResolvedConfig
from podrace.core.errors import InputError
from podrace.diagnosis.cost_model import Machine
from podrace.distributed import host_checks, leader
from podrace.distributed.code_bundle import CodeBundle
from podrace.distributed.process_group import SocketProcessGroup
from podrace.distributed.ray_cluster.connection import Cluster, connect_to_cluster


class Machines(NamedTuple):
    """A run's connections to other machines. At most one of `cluster` and `peers` is set."""

    cluster: Cluster | None = None
    """The Ray cluster on which the rollouts run."""
    peers: SocketProcessGroup | None = None
    """The other learner hosts."""
    code_bundle: CodeBundle | None = None

    def capacity(self) -> Machine:
        """Return the CPUs and the usable memory of the whole cluster."""
        nodes = self.cluster.nodes() if self.cluster else []
        cpus = sum(node.cpus for node in nodes)
        memory_bytes = sum(node.memory_bytes for node in nodes)
        return Machine(cpus, 0.8 * memory_bytes)

    def describe(self, hosts: int) -> str:
        """Say where the envs run, for the explanation of the layout."""
        if self.cluster is None:
            return f"on each of {hosts} learner hosts"
        count = len(self.cluster.nodes())
        nodes = "nodes" if count > 1 else "node"
        return f"on Ray, at {self.cluster.address}, with {count} {nodes}"


@contextmanager
def connect_machines(resolved: ResolvedConfig, follower_module: str) -> Iterator[Machines]:
    """Connect to the machines that the layout names. Call this before JAX starts.

    If Ray is to start the other learner hosts, it runs `python -m follower_module` on each.
    """
    layout = resolved.config.layout
    with ExitStack() as stack:
        if layout.learners > 1:
            host_checks.check_multi_host_settings(resolved)
            with _errors_located_at(resolved, "layout.learners"):
                group = stack.enter_context(leader.lead_hosts(layout, follower_module))
            machines = Machines(peers=group)
        elif layout.cluster:
            if layout.workers == 0 or layout.inference == "compiled":
                raise resolved.error(
                    "layout.cluster", "a cluster runs its envs in workers. Allow some, or drop it."
                )
            with _errors_located_at(resolved, "layout.cluster"):
                machines = Machines(cluster=stack.enter_context(connect_to_cluster(layout)))
        else:
            machines = Machines()
        yield machines


@contextmanager
def _errors_located_at(resolved: ResolvedConfig, setting: str) -> Iterator[None]:
    """Make any `InputError` in the block name a setting, and the line that set it."""
    try:
        yield
    except InputError as error:
        raise resolved.error(setting, str(error)) from None
