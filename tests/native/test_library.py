"""The kernels on other machines: with other instructions, other compilers, or no compiler."""

import json
import platform
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support import ROOT, command, env_with, finish, python, train

AGAINST_JAX = Path(__file__).with_name("test_against_jax.py")


def test_a_run_with_no_compiler_says_so_and_learns_in_jax():
    small = ["--algo", "ppo", "--steps", "64", "--set", "rollout={envs: 4, length: 16}"]
    done = command("train", "CartPole-v1", *small, "--run-dir", "run", env={"CC": "no-such-cc"})
    assert done.returncode == 0, done.stderr
    assert "there is no C compiler" in done.stdout
    summary = json.loads(Path("run/summary.json").read_text())
    assert [alarm["kind"] for alarm in summary["alarms"]] == ["no_kernels"]


def test_a_local_worker_that_acts_on_the_kernels_never_imports_jax():
    layout, metrics = {"workers": 1, "inference": "local"}, {"info_keys": ["has_jax"]}
    run = train(env_with("ReportsJax"), layout=layout, metrics=metrics)
    assert run.metrics[-1]["info/has_jax"] == 0


@pytest.mark.long
@pytest.mark.parametrize(
    "variables",
    [
        {"PODRACE_CFLAGS": "-march=x86-64"},
        {"CC": "clang"},
        {"CC": f"{sys.executable} -m ziglang cc"},
    ],
    ids=["sse2", "clang", "zig"],
)
def test_other_builds_agree_with_jax_too(variables):
    compiler = variables.get("CC", "")
    is_here = {"": platform.machine() == "x86_64", "clang": shutil.which("clang")}
    if not is_here.get(compiler, find_spec("ziglang")):
        pytest.skip("this machine cannot build that")
    done = finish(python("-m", "pytest", AGAINST_JAX, cwd=ROOT, env=variables), timeout=600)
    assert done.returncode == 0, done.stdout
    assert "skipped" not in done.stdout
