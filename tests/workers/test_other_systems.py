"""What Windows and macOS lack, or do differently, simulated on this system."""

import contextlib
import multiprocessing
import multiprocessing.connection
import os
import socket
import threading
from multiprocessing import reduction
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from podrace.config.schema import LayoutConfig
from podrace.core import child_processes, large_arrays
from podrace.core.errors import WorkerLost
from podrace.unity.builds import find_executable
from podrace.workers import channel, server
from podrace.workers.channel import Channel
from podrace.workers.process import WorkerProcess, stop_workers
from podrace.workers.reaper import Reaper
from tests.support import alive, wait_until
from tests.workers.hosted import Simulator


@pytest.fixture
def default_timeout():
    socket.setdefaulttimeout(600)
    yield
    socket.setdefaulttimeout(None)


@pytest.mark.parametrize("platform", ["linux", "darwin", "win32"])
def test_arrays_cross_a_channel_in_each_systems_way(platform, monkeypatch, default_timeout):
    for module in (channel, large_arrays):
        monkeypatch.setattr(module, "sys", SimpleNamespace(platform=platform))
    if platform != "linux":
        monkeypatch.delattr(os, "memfd_create")
    monkeypatch.setattr(reduction, "ACKNOWLEDGE", platform == "darwin", raising=False)
    here, there = map(Channel, multiprocessing.Pipe())
    sizes = 10, 5000, 2_000_000, 6000

    def echo():
        with contextlib.closing(there):
            for _ in sizes:
                there.send(there.receive())

    threading.Thread(target=echo, daemon=True).start()
    for size in sizes:
        here.send(large_arrays.move_together(np.split(np.arange(size), 2)))
        assert os.get_blocking(here.connection.fileno())
        assert np.array_equal(here.receive(), np.arange(size))


def test_a_peer_that_dies_before_it_acknowledges_a_block_is_a_broken_pipe(monkeypatch):
    def unanswered(unix_socket, descriptors):
        raise RuntimeError("did not receive acknowledgement of fd")

    monkeypatch.setattr(reduction, "sendfds", unanswered)
    here, _there = multiprocessing.Pipe()
    with pytest.raises(OSError, match="acknowledgement"):
        Channel(here).send(np.zeros(5000))


def test_pages_that_the_system_will_not_take_back_are_still_moved(monkeypatch):
    monkeypatch.setattr(large_arrays.mmap, "MADV_DONTNEED", 12345)
    frames = large_arrays.zeros((4, 1 << 20), np.uint8)
    frames[:] = 7
    assert (large_arrays.move_together([frames]) == 7).all()


def test_a_worker_serves_more_connections_than_windows_can_wait_for(monkeypatch):
    wait = multiprocessing.connection.wait

    def limited(connections, timeout=None):
        assert len(connections) <= 63
        return wait(connections, timeout)

    monkeypatch.setattr(multiprocessing.connection, "wait", limited)
    monkeypatch.setattr(server, "_MAX_WAIT_HANDLES", 60)
    ours, theirs = zip(*(multiprocessing.Pipe() for _ in range(70)), strict=True)
    for index in (69, 0, 60):
        threading.Timer(0.01, ours[index].send, [index]).start()
        assert server._wait_for_request(list(theirs)).recv() == index


def test_a_lost_workers_simulator_is_ended_at_once_and_no_other():
    with contextlib.closing(Reaper()) as reaper:
        workers = [WorkerProcess(name, 1, "wait_actions", LayoutConfig(), reaper) for name in "ab"]
        try:
            connections = [worker.connections[0] for worker in workers]
            for connection in connections:
                connection.create(Simulator)
            lost, other = (psutil.Process(connection.call("pid")) for connection in connections)
            with pytest.raises(WorkerLost, match="exited with status 3"):
                connections[0].call("crash")
            wait_until(lambda: not alive(lost))
            assert alive(other)
        finally:
            stop_workers(workers, [], 60)


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (2, "exited with status 2"),
        (-11, "was killed by signal SIGSEGV"),
        (3221225477, "crashed with an access violation (0xC0000005)"),
        (3221226356, "crashed with an exception (0xC0000374)"),
    ],
)
def test_an_exit_status_is_described_in_words(status, words):
    assert child_processes.describe_exit(status) == words


def test_a_ds_store_file_is_not_taken_for_a_unity_player():
    inside = Path("Renamed.app/Contents/MacOS")
    inside.mkdir(parents=True)
    (inside / ".DS_Store").touch()
    (inside / "Game").touch(0o755)
    assert find_executable("Renamed.app", "darwin").name == "Game"
