"""Worker processes start cleanly from any program, and leave nothing behind."""

import errno
import importlib
import multiprocessing
import os
import textwrap
import threading
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest

import podrace
from podrace.config.schema import LayoutConfig
from podrace.core.environ import THREAD_VARIABLES
from podrace.workers.channel import Channel
from podrace.workers.process import WorkerProcess, stop_workers
from podrace.workers.reaper import Reaper
from tests.support import alive, env_with, finish, python, train, wait_until
from tests.support.envs import Corridor
from tests.support.replay import train_replay
from tests.workers.helpers import INLINE, ONE_CENTRAL
from tests.workers.hosted import widest_thread_pool


def named_segments():
    """Return those of this process alone, since other tests run beside it."""
    paths = {mapping.path for mapping in psutil.Process().memory_maps()}
    return {path for path in paths if path.startswith("/dev/shm")}


@pytest.mark.parametrize("shared_memory", [True, False])
def test_a_channel_carries_arrays_of_any_size_with_or_without_shared_memory(
    shared_memory, monkeypatch
):
    def full(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    if not shared_memory:
        monkeypatch.setattr(os, "memfd_create", full)
    here, there = map(Channel, multiprocessing.Pipe())
    sizes = [0, 10, 5000, 3000, 2_000_000, 4000]
    segments = named_segments()

    def double():
        for _ in sizes:
            there.send({name: values * 2 for name, values in there.receive().items()})

    thread = threading.Thread(target=double, daemon=True)
    thread.start()
    answers = []
    for size in sizes:
        here.send({"a": np.arange(size), "strided": np.arange(size)[::-3]})
        answers.append(here.receive())
    thread.join()

    for size, answer in zip(sizes, answers, strict=True):  # Later messages overwrote nothing.
        assert np.array_equal(answer["a"], np.arange(size) * 2)
        assert np.array_equal(answer["strided"], np.arange(size)[::-3] * 2)
    assert ("memfd:podrace" in Path("/proc/self/maps").read_text()) >= shared_memory
    assert named_segments() <= segments


@pytest.fixture
def no_thread_limits(monkeypatch):
    for name in THREAD_VARIABLES:
        monkeypatch.delenv(name, raising=False)


def child_pids():
    """Python's resource tracker is left out, because it serves the whole program."""
    children = filter(alive, psutil.Process().children())
    return {child.pid for child in children if "resource_tracker" not in " ".join(child.cmdline())}


@pytest.mark.parametrize("layout", [INLINE, ONE_CENTRAL])
def test_a_run_gives_envs_one_thread_and_leaves_nothing_behind(layout, no_thread_limits, recwarn):
    for library in ("jax", "tensorboardX"):  # These set variables of their own.
        importlib.import_module(library)
    variables, children, threads = dict(os.environ), child_pids(), set(threading.enumerate())

    run = train_replay(env_with("Threads"), layout=layout, metrics={"info_keys": ["threads"]})

    assert run.summary["info/threads"] == 1
    assert dict(os.environ) == variables
    assert child_pids() <= children
    wait_until(lambda: set(threading.enumerate()) <= threads, timeout=30)
    assert not [warning for warning in recwarn if "fork" in str(warning.message)]


@pytest.mark.skipif(os.cpu_count() < 2, reason="BLAS takes no more threads than there are cores")
def test_a_worker_keeps_the_number_of_threads_that_the_user_chose(no_thread_limits, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    with closing(Reaper()) as reaper:
        worker = WorkerProcess("worker", 1, "wait_actions", LayoutConfig(), reaper)
        try:
            assert worker.connections[0].call(widest_thread_pool) == 2
        finally:
            stop_workers([worker], [], grace_s=0.0)


@pytest.mark.long
def test_workers_start_again_and_again_after_jax_and_leak_nothing(recwarn):
    def run():
        train(
            lambda: Corridor(), layout={"workers": 1, "inference": "central"}, stop={"steps": 128}
        )
        return (
            psutil.Process().num_fds(),
            len(psutil.Process().children()),
            threading.active_count(),
        )

    counts = [run() for _ in range(7)]  # Each starts a probe and a worker.

    # A thread may still be on its way out. A leak would add one with each run, whereas Python's
    # shared heap may take two descriptors once.
    assert (np.min(counts[-2:], axis=0) - np.max(counts[1:3], axis=0) < 3).all(), counts
    assert not [warning for warning in recwarn if "fork" in str(warning.message)]


def test_ended_workers_hold_no_descriptors_however_long_they_wait_to_be_collected():
    ended, counts = [], []
    with closing(Reaper()) as reaper:
        for _ in range(40):
            worker = WorkerProcess("worker", 1, "wait_actions", LayoutConfig(), reaper)
            ended.append(worker)
            worker.finish(deadline=0.0)
            worker.connections[0].close()
            counts.append(psutil.Process().num_fds())

    assert counts[-1] <= counts[0], counts
    assert "SIGKILL" in str(ended[0].handle_disconnect())


def test_a_script_needs_no_main_guard_and_its_registered_envs_reach_workers(capsys):
    Path("script.py").write_text(
        textwrap.dedent("""
            import gymnasium, podrace
            from tests.support import envs
            from tests.support.replay import train_replay

            class Mine(envs.Corridor):
                pass

            def make():
                return gymnasium.make("Mine-v0")

            print("top level")
            gymnasium.register("Mine-v0", f"{__name__}:Mine", kwargs={"length": 7})
            for name, target in {"id": "Mine-v0", "function": make}.items():
                layout = {"workers": 1, "inference": "central"}
                run = train_replay(target, run_dir=name, layout=layout)
                print(run.summary["mean_return"])
        """)
    )
    result = finish(python("script.py"))
    assert (result.stdout.split("\n"), result.stderr) == (["top level", "7.0", "7.0", ""], "")

    try:  # Evaluation imports the script, but only as far as its call of podrace.
        assert podrace.evaluate("function").mean_return == 7
    finally:
        gymnasium.registry.pop("Mine-v0", None)
    assert capsys.readouterr().out == "top level\n"


def test_an_env_that_cannot_be_sent_trains_inline_or_is_refused():
    lock = threading.Lock()

    def make():
        with lock:
            return Corridor()

    run = train_replay(make, layout={"workers": "auto"})
    assert "cannot be sent" in run.summary["layout"]["reason"]
    with pytest.raises(podrace.InputError, match="cannot be sent to a worker"):
        train(make, layout={"workers": 2})
