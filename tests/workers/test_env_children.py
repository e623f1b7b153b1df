"""Envs that start processes and threads of their own."""

import multiprocessing
import sys
from pathlib import Path

import psutil
import pytest

import podrace
from tests.support import alive, command, finish, long, python, wait_until

ENV_FILE = """
import multiprocessing, os, pathlib, threading, time
from tests.support.envs import Corridor

def simulate(started):
    pathlib.Path(f"child-{os.getpid()}").touch()
    started.set()
    time.sleep(600)

class Simulated(Corridor):
    def __init__(self, method=None, tidy=False, thread=False):
        super().__init__()
        context = multiprocessing.get_context(method)
        started = context.Event()
        self.tidy = tidy
        self.child = context.Process(target=simulate, args=[started])
        self.child.start()
        while not started.wait(0.05):
            assert self.child.is_alive()
        if thread:
            threading.Thread(target=time.sleep, args=[600]).start()

    def close(self):
        if self.tidy:
            self.child.terminate()
            self.child.join()
            pathlib.Path(f"status{self.child.exitcode}").touch()
"""
SMALL = ["--set=recipe=false", "--set=rollout={envs: 1, length: 16}"]
SMALL += ["--set=algorithm.name=tests.support.replay:Replay", "--set=metrics.report=false"]

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def living_children():
    pids = [int(path.name.removeprefix("child-")) for path in Path().glob("child-*")]
    assert pids
    return [process for process in psutil.process_iter() if process.pid in pids and alive(process)]


@pytest.fixture(autouse=True)
def env_file(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("env.py").write_text(ENV_FILE)
    yield
    for child in multiprocessing.active_children():
        child.kill()


def check(workers, **kwargs):
    env = {"id": "env.py:Simulated", "kwargs": kwargs}
    return podrace.check(env, steps=9, layout={"workers": workers, "step_timeout_s": 10})


@pytest.mark.parametrize(
    ("workers", "method"), [(0, "fork"), long(0, "spawn"), long(1, "fork"), long(1, "spawn")]
)
def test_children_start_and_end_with_the_call(workers, method):
    assert check(workers, method=method).problems == []
    wait_until(lambda: not living_children(), timeout=10)


@pytest.mark.parametrize("workers", [0, long(1)])
def test_an_env_can_terminate_its_fork(workers):
    assert check(workers, method="fork", tidy=True).problems == []
    assert [path.name for path in Path().glob("status*")] == ["status-15"]


@pytest.mark.long
def test_a_worker_spawns_a_function_of_the_users_script():
    call = "import podrace; print(podrace.check(lambda: Simulated('spawn'), steps=9).problems)"
    Path("script.py").write_text(ENV_FILE + call)
    assert finish(python("script.py")).stdout == "[]\n"


@pytest.mark.long
@pytest.mark.parametrize("workers", [0, 1])
def test_forks_do_not_outlive_a_killed_trainer(workers):
    flags = ["--run-dir", "run", "--workers", workers, "--steps", "1e9", *SMALL]
    trainer = python("-m", "podrace", "train", "env.py:Simulated", *flags)
    try:
        metrics = Path("run/metrics.jsonl")
        wait_until(lambda: metrics.exists() and metrics.stat().st_size)
        assert living_children()
    finally:
        trainer.kill()
    try:
        wait_until(lambda: not living_children(), timeout=20)
    finally:
        for child in living_children():
            child.kill()
        finish(trainer)


@pytest.mark.long
@pytest.mark.parametrize("workers", [0, 1])
def test_a_thread_does_not_keep_a_command_from_exiting(workers):
    env = ["env.py:Simulated", "--set=env.kwargs.thread=true", f"--set=layout.workers={workers}"]
    results = [
        command("check", *env, "--steps", 9),
        command("train", *env, "--run-dir", "run", "--steps", 32, *SMALL),
        command("eval", "run", "--episodes", 1, "--json"),
    ]

    assert [result.returncode for result in results] == [0, 0, 0], results
    assert '"mean_length": 5.0' in results[-1].stdout
    wait_until(lambda: not living_children(), timeout=10)


def test_a_program_with_a_stray_thread_keeps_its_status_output_and_exit_handlers():
    program = """
import atexit, sys, threading, time
from podrace.core import process
process._THREAD_GRACE_S = 0.0
with process.exiting_despite_threads():
    atexit.register(print, "tidied")
    threading.Thread(target=time.sleep, args=[600]).start()
    sys.exit(3)
"""
    result = finish(python("-c", program), timeout=30)
    assert (result.returncode, result.stdout) == (3, "tidied\n")
