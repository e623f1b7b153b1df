"""Runs a trainer in a process of its own, measures it from outside, and prints tables."""

import contextlib
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import psutil
import yaml

from benchmarks.memory import MemoryWatcher
from benchmarks.peers import PEERS, peer_python
from benchmarks.timed_run import WARM_UP_ROUNDS
from podrace.core.machine import usable_cpus

ROOT = Path(__file__).parents[1]
Case = TypeVar("Case")
_BAD_INPUT = 2
_VECTOR_FLAGS = {"avx512f": "AVX-512", "avx2": "AVX2"}


class Outcome(NamedTuple):
    """What one run of a trainer reported, and what was measured from outside."""

    result: dict[str, Any]
    """podrace's summary, with its `metrics` rows added, or a peer's last line."""
    process_s: float
    peak_bytes: int
    """The peak resident memory of the whole process tree."""


class Refused(subprocess.CalledProcessError):
    """The command would not take its input."""


class Finished(NamedTuple):
    """A command that ended well."""

    stdout: str
    stderr: str
    seconds: float
    peak_bytes: int


def run_podrace(
    settings: Mapping[str, Any],
    *,
    steady_s: float | None = None,
    warm_up_steps: int = 0,
    watch_memory: bool = False,
    cold: bool = False,
    keep_in: Path | None = None,
    variables: Mapping[str, str] | None = None,
    may_choose: bool = False,
) -> Outcome:
    """Train to the end, or for `steady_s` after warm-up. A `cold` run has no compile cache.

    The warm-up is two rounds, and at least `warm_up_steps` env steps. Settings that name no
    algorithm get PPO, unless podrace `may_choose`.
    """
    if not may_choose:
        settings = {"algorithm": "ppo", **settings}
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.yaml")
        run = keep_in or Path(folder, "run")
        config.write_text(yaml.safe_dump(dict(settings)))
        command = [sys.executable, "-m", "podrace", "train", config, "--run-dir", run]
        if steady_s is not None:
            timing = steady_s, warm_up_steps
            command = [sys.executable, "-m", "benchmarks.timed_run", config, run, *timing]
        cache = {"XDG_CACHE_HOME": folder} if cold else {}
        done = run_command(command, {**cache, **(variables or {})}, watch_memory=watch_memory)
        summary = json.loads((run / "summary.json").read_text())
        rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
        return Outcome(summary | {"metrics": rows}, done.seconds, done.peak_bytes)


def run_peer(name: str, job: Mapping[str, Any], script: Path | None = None) -> Outcome:
    """Run a job with a peer. For its usual script, `peers.common.Job` lists the keys of `job`."""
    command = [peer_python(name), script or PEERS[name].script, json.dumps({"peer": name, **job})]
    return _reported(run_command(command))


def run_script(arguments: Sequence[Any], job: Mapping[str, Any]) -> Outcome:
    """Run a job with a trainer that is installed beside podrace."""
    return _reported(run_command([sys.executable, *arguments, json.dumps(job)]))


def _reported(done: Finished) -> Outcome:
    return Outcome(json.loads(done.stdout.splitlines()[-1]), done.seconds, done.peak_bytes)


def run_command(
    command: Sequence[Any],
    variables: Mapping[str, str] | None = None,
    *,
    watch_memory: bool = False,
    folder: Path = ROOT,
) -> Finished:
    """Run a command, which may keep its Python bytecode, as it would for a user.

    Its memory is sampled with 1% of a core. `watch_memory` spends more, to catch short peaks.
    """
    environment = {**os.environ, **(variables or {})}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started = time.perf_counter()
        process = subprocess.Popen(
            [*map(str, command)], stdout=out, stderr=err, env=environment, cwd=folder
        )
        watcher = MemoryWatcher(psutil.Process(process.pid), 0.5 if watch_memory else 0.01)
        watcher.start()
        status = process.wait()
        seconds = time.perf_counter() - started
        peak_bytes = watcher.stop()
        out.seek(0)
        err.seek(0)
        if status:
            print(err.read()[-3000:], file=sys.stderr)
            raise (Refused if status == _BAD_INPUT else subprocess.CalledProcessError)(
                status, command
            )
        return Finished(out.read(), err.read(), seconds, peak_bytes)


def one_core_each(function: Callable[..., Any], runs: Sequence[Sequence[Any]]) -> list[Any]:
    """Call `function` with each run's arguments, in threads that are each pinned to one core.

    The processes that a thread starts share its core.
    Where threads cannot be pinned, the calls are made one at a time.
    """
    if not hasattr(os, "sched_setaffinity"):
        return [function(*run) for run in runs]
    cores = sorted(os.sched_getaffinity(0))[: int(usable_cpus())]
    with ThreadPoolExecutor(
        len(cores), initializer=lambda: os.sched_setaffinity(0, {cores.pop()})
    ) as pool:
        return list(pool.map(lambda run: function(*run), runs))


def describe_pinning() -> str:
    """Say what `one_core_each` gives each run on this system."""
    if not hasattr(os, "sched_setaffinity"):
        return "This system cannot pin a process, so each run has the whole machine."
    at_once = int(usable_cpus())
    return "Each run has one core" + (f", and {at_once} runs go at a time." if at_once > 1 else ".")


def steady_rate(metrics: Sequence[Mapping[str, float]], skip: int = WARM_UP_ROUNDS) -> float:
    """Return the steps a second after the first `skip` rounds. Peers are measured the same way."""
    first = metrics[skip - 1]
    last = metrics[-1]
    return (last["env_steps"] - first["env_steps"]) / (last["seconds"] - first["seconds"])


def spread(values: Iterable[float], digits: int = 0) -> str:
    """Format values as their median, with their range in brackets."""
    ordered = sorted(values)
    low, middle, high = (
        f"{value:,.{digits}f}" for value in (ordered[0], statistics.median(ordered), ordered[-1])
    )
    return middle if low == high else f"{middle} ({low} to {high})"


def describe_setup(summary: Mapping[str, Any]) -> str:
    """Return a run's placement, its workers, and the three largest shares of its time."""
    layout = summary["layout"]
    shares = [f"{kind} {share:.0%}" for kind, share in summary["time_shares"].items()]
    return f"{layout['placement']}, {layout['workers']} workers; {', '.join(shares[:3])}"


def select_cases(cases: Mapping[str, Case], words: Sequence[str]) -> dict[str, Case]:
    """Return the cases whose names contain one of the words, or all if there are no words."""
    if not words:
        return dict(cases)
    return {name: case for name, case in cases.items() if any(word in name for word in words)}


def format_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    print(f"\n{title}\n\n{format_table(header, rows)}", flush=True)


def print_machine() -> None:
    print(describe_machine(), flush=True)


def describe_machine() -> str:
    packages = ", ".join(
        f"{name} {version(name)}" for name in ("podrace", "jax", "gymnasium", "numpy")
    )
    cores = f"{usable_cpus():g} cores of {_describe_cpu()}"
    return f"{cores}; Python {platform.python_version()}, {packages}"


def _describe_cpu() -> str:
    """Virtual machines often hide the model's name, so its numbers and instructions are added."""
    with contextlib.suppress(OSError, KeyError):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        facts = {key.strip(): value for key, _, value in (line.partition(": ") for line in lines)}
        flags = facts["flags"].split()
        vectors = [name for flag, name in _VECTOR_FLAGS.items() if flag in flags]
        details = [f"family {facts['cpu family']}", f"model {facts['model']}", *vectors[:1]]
        return f"{facts['model name']} ({', '.join(details)})"
    return platform.processor() or platform.machine()
