"""The connections between learner hosts, over real sockets on loopback, with a thread for each."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from podrace.config.cluster import split_address
from podrace.config.schema import LayoutConfig
from podrace.core.errors import HostLost, InputError
from podrace.distributed import launchers, leader, process_group
from podrace.distributed.launchers import LaunchInfo
from podrace.distributed.process_group import RunEnded
from podrace.distributed.ray_cluster.connection import Node
from tests.support import wait_until
from tests.support.clusters import free_address


@pytest.fixture
def groups():
    """The leader's group and a follower's."""
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as threads:
        launch = LaunchInfo(0, server.getsockname(), b"ours")
        follower = threads.submit(process_group.join, launch._replace(rank=1), 60)
        return process_group.accept_followers(server, launch, 2, 60, 60), follower.result()


def wait_for_stop(group):
    reasons = []
    group.on_stop(reasons.append)
    wait_until(lambda: reasons, 30)
    return type(reasons[0]), str(reasons[0])


@pytest.mark.parametrize(
    ("rank", "error", "others_error", "message"),
    [
        (0, None, RunEnded, ""),
        (0, InputError("a bad setting"), InputError, "Learner host 0 failed: a bad setting"),
        (0, ArithmeticError("a bug"), HostLost, "Learner host 0 failed: a bug"),
        (1, InputError("a bad file"), HostLost, "Learner host 1 failed: a bad file"),
        (1, KeyboardInterrupt(), HostLost, "Learner host 1 was interrupted."),
    ],
)
def test_a_host_that_leaves_tells_the_other_why(groups, rank, error, others_error, message):
    groups[rank].leave(error, wait_s=0.0)

    other = groups[1 - rank]
    assert wait_for_stop(other) == (others_error, message)
    with pytest.raises(others_error):
        other.gather("a value")


def test_a_silent_host_is_given_up_and_then_finds_its_connection_broken(groups, monkeypatch):
    monkeypatch.setattr(process_group, "_MIN_SILENCE_S", 0.0)
    first, follower = groups
    monkeypatch.setattr(follower, "_send", lambda *message: False)
    first.silence_s = 1.0

    assert wait_for_stop(first) == (
        HostLost,
        "Learner host 1 has been silent for 1 s (layout.step_timeout_s).",
    )
    assert "Learner host 0 was lost" in wait_for_stop(follower)[1]


def test_a_host_with_another_secret_is_not_admitted():
    refusals = []

    def join_with_wrong_secret_and_then_as_host_2(launch):
        with pytest.raises(InputError, match="PODRACE_SECRET") as refusal:
            process_group.join(launch._replace(rank=1, secret=b"another"), 60)
        refusals.append(refusal)
        process_group.join(launch._replace(rank=2), 60).gather("second")

    def join_as_host_1(launch):
        wait_until(lambda: refusals)
        process_group.join(launch._replace(rank=1), 60).gather("first")

    with socket.create_server(("127.0.0.1", 0)) as server:
        launch = LaunchInfo(0, server.getsockname(), b"ours")
        with pytest.raises(InputError, match="host 1, 2 did not join"):
            process_group.accept_followers(server, launch, hosts=3, timeout_s=0.1, silence_s=60)
        for follower in (join_with_wrong_secret_and_then_as_host_2, join_as_host_1):
            threading.Thread(target=follower, args=[launch], daemon=True).start()
        group = process_group.accept_followers(server, launch, hosts=3, timeout_s=120, silence_s=60)
    assert group.gather(0) == [0, "first", "second"]


def test_launched_followers_are_told_when_there_is_nothing_to_do(monkeypatch):
    address = free_address()
    for name, value in LaunchInfo(0, split_address(address), b"ours").to_variables().items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(leader, "_FOLLOWER_EXIT_S", 0.0)

    with ThreadPoolExecutor() as threads:
        launch = launchers.read_launch_info(2)._replace(rank=1)
        follower = threads.submit(process_group.join, launch, 60)
        leader.dismiss_followers(LayoutConfig(learners=2))

    assert wait_for_stop(follower.result()) == (RunEnded, "")


class FakeCluster:
    """Two nodes with four GPUs each. Its followers are threads, which join the leader."""

    def __init__(self):
        self.started, self.killed = [], []
        self.ray = SimpleNamespace(
            util=SimpleNamespace(get_node_ip_address=lambda: "127.0.0.1"),
            get_runtime_context=lambda: SimpleNamespace(get_node_id=lambda: "own"),
            kill=self.killed.append,
        )

    def nodes(self):
        return [Node(name, "127.0.0.1", 1, 4, 0) for name in ("own", "other")]

    def start(self, actor_class, node, gpus):
        self.started.append((node.id, gpus))
        return SimpleNamespace(run=SimpleNamespace(remote=self._run))

    def _run(self, module, thread_variables, variables):
        launch = LaunchInfo(
            rank=int(variables[launchers.RANK]),
            leader=split_address(variables[launchers.LEADER]),
            secret=variables[launchers.SECRET].encode(),
        )
        threading.Thread(target=lambda: process_group.join(launch, 60).gather(module)).start()


def test_followers_on_ray_fill_the_other_nodes_first_and_share_the_leaders_gpus():
    cluster = FakeCluster()
    with leader._followers_on_ray(cluster, LayoutConfig(learners=3), "a.module") as group:
        assert group.gather("leader") == ["leader", "a.module", "a.module"]

    assert cluster.started == [("other", 4), ("own", 2)]
    assert len(cluster.killed) == 2


@pytest.mark.parametrize(
    ("nodes", "first"),
    [("gpu7", "gpu7"), ("a,b", "a"), ("n[07-09,12],m", "n07"), ("r[1-2]n[3,4]", "r1n3")],
)
def test_slurms_first_node_leads(monkeypatch, nodes, first):
    variables = {"PROCID": "2", "STEP_NUM_TASKS": "3", "STEP_NODELIST": nodes, "JOB_ID": "41"}
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    launch = launchers.read_launch_info(3)
    assert (launch.rank, launch.leader[0]) == (2, first)
    with pytest.raises(InputError, match="Start 4 tasks"):
        launchers.read_launch_info(4)
