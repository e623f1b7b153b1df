"""Envs, learners and helpers for the tests. Workers import this package, so it avoids JAX."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

import podrace

ROOT = Path(__file__).parents[2]
SHARED = Path(os.environ.get("PODRACE_SHARED", ROOT.parent / "shared"))
"""Where Unity's own example files are, if they are at hand."""
ENVS = "tests.support.envs"


def settings(**changes):
    """A small, quick run. Each change is merged into its section."""
    base = {
        "recipe": False,
        "rollout": {"envs": 8, "length": 16, "groups": 2},
        "algorithm": {"minibatch_size": 64, "epochs": 4},
        "network": {"hidden": [16]},
        "layout": {"workers": 0},
        "stop": {"steps": 512},
        "metrics": {"report": False},
    }
    if changes.get("algorithm", {}).get("name", "ppo") != "ppo":
        base["algorithm"] = {}
    for key, value in changes.items():
        base[key] = base.get(key, {}) | value if isinstance(value, dict) else value
    return base


def train(target, run_dir=None, callback=None, init_from=None, **changes):
    options = {"run_dir": run_dir, "callback": callback, "init_from": init_from, "quiet": True}
    return podrace.train(target, **options, **settings(**changes))


def long(*values, **options):
    """Return a case for `parametrize` that runs only under `pytest -m long`."""
    import pytest  # Workers import this package, and have no use for it.

    return pytest.param(*values, marks=pytest.mark.long, **options)


def env_with(name, **kwargs):
    return {"id": f"{ENVS}:{name}", "kwargs": kwargs}


def python(*args, **options):
    """Start Python where it can import this package."""
    paths = os.pathsep.join(map(str, (ROOT / "src", ROOT)))
    variables = os.environ | {"PYTHONPATH": paths} | options.pop("env", {})
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *map(str, args)], env=variables, **pipes | options)


def finish(process, timeout=180):
    try:
        out, err = process.communicate(timeout=timeout)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def command(*args, **options):
    return finish(python("-m", "podrace", *args, **options))


def alive(process):
    """A process may end, or be reaped, between any two questions about it."""
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def command_lines(processes):
    """Of those that are alive."""
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            yield " ".join(process.cmdline())


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
