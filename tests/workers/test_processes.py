import errno
import importlib
import multiprocessing
import os
import textwrap
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest

import podrace
from podrace.config.schema import LayoutConfig
from podrace.core.environ import THREAD_VARIABLES
from podrace.workers.channel import Channel
from podrace.workers.process import Worker
from podrace.workers.reaper import Reaper
from tests.support import env_with, finish, python, train
from tests.support.envs import Corridor


def named_segments():
    """Of this process alone, since other tests run beside it."""
    return {it.path for it in psutil.Process().memory_maps() if it.path.startswith("/dev/shm")}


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

    for size, answer in zip(sizes, answers, strict=True):  # Later messages left earlier ones whole.
        assert np.array_equal(answer["a"], np.arange(size) * 2)
        assert np.array_equal(answer["strided"], np.arange(size)[::-3] * 2)
    assert ("memfd:podrace" in Path("/proc/self/maps").read_text()) >= shared_memory
    assert named_segments() <= segments


@pytest.mark.skipif(os.cpu_count() < 2, reason="BLAS takes no more threads than there are cores")
@pytest.mark.parametrize(("workers", "chosen"), [(0, None), (1, None), (1, 2)])
def test_envs_get_one_thread_unless_the_user_chose(workers, chosen, monkeypatch):
    for name in THREAD_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    if chosen:
        monkeypatch.setenv("OMP_NUM_THREADS", str(chosen))
    for library in ("jax", "tensorboardX"):  # These set variables of their own.
        importlib.import_module(library)
    before = dict(os.environ)

    run = train(
        env_with("Threads"), layout={"workers": workers}, metrics={"info_keys": ["threads"]}
    )

    assert run.summary["info/threads"] == (chosen or 1)
    assert dict(os.environ) == before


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
            ended.append(worker := Worker("worker", 1, "wait_actions", LayoutConfig(), reaper))
            worker.finish(deadline=0.0)
            worker.links[0].close()
            counts.append(psutil.Process().num_fds())

    assert counts[-1] <= counts[0], counts
    assert "SIGKILL" in str(ended[0].failure())


def test_a_script_needs_no_main_guard_and_its_registered_envs_reach_workers():
    Path("script.py").write_text(
        textwrap.dedent("""
            import gymnasium, podrace
            from tests.support import envs, train

            class Mine(envs.Corridor):
                pass

            def make():
                return gymnasium.make("Mine-v0")

            print("top level")
            gymnasium.register("Mine-v0", f"{__name__}:Mine", kwargs={"length": 7})
            for name, target in {"id": "Mine-v0", "function": make}.items():
                run = train(target, name, layout={"workers": 1, "inference": "central"})
                print(run.summary["mean_return"])
        """)
    )
    result = finish(python("script.py"))
    assert (result.stdout.split("\n"), result.stderr) == (["top level", "7.0", "7.0", ""], "")

    result = finish(python("-m", "podrace", "eval", "function"))
    assert result.returncode == 0 and "Mean return 7 " in result.stdout
    assert result.stdout.count("top level") == 1 and "7.0" not in result.stdout


def test_an_env_that_cannot_be_sent_trains_inline_or_is_refused():
    lock = threading.Lock()

    def make():
        with lock:
            return Corridor()

    assert "cannot be sent" in train(make, layout={"workers": "auto"}).summary["layout"]["reason"]
    with pytest.raises(podrace.InputError, match="cannot be sent to a worker"):
        train(make, layout={"workers": 2})
