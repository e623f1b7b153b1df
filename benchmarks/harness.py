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

from benchmarks.peers import PEERS, peer_python
from benchmarks.timed_run import WARM_UP_ROUNDS
from podrace.core.machine import usable_cpus

ROOT = Path(__file__).parents[1]
Case = TypeVar("Case")


class Outcome(NamedTuple):
    """What one run of a trainer reported, and what was measured from outside."""

    result: dict[str, Any]
    """podrace's summary, with its `metrics` rows added, or a peer's last line."""
    process_s: float
    peak_bytes: int
    """The peak resident memory of the whole process tree, or 0 if memory was not watched."""


def run_podrace(
    settings: Mapping[str, Any],
    *,
    steady_s: float | None = None,
    watch_memory: bool = False,
    cold: bool = False,
    keep_in: Path | None = None,
    variables: Mapping[str, str] | None = None,
) -> Outcome:
    """Train to the end, or for `steady_s` after warm-up. A `cold` run has no compile cache."""
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.yaml")
        run = keep_in or Path(folder, "run")
        config.write_text(yaml.safe_dump(dict(settings)))
        command = [sys.executable, "-m", "podrace", "train", config, "--run-dir", run]
        if steady_s is not None:
            command = [sys.executable, "-m", "benchmarks.timed_run", config, run, steady_s]
        cache = {"XDG_CACHE_HOME": folder} if cold else {}
        _, seconds, peak = _run(command, {**cache, **(variables or {})}, watch_memory)
        summary = json.loads((run / "summary.json").read_text())
        rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
        return Outcome(summary | {"metrics": rows}, seconds, peak)


def run_peer(name: str, job: Mapping[str, Any], script: Path | None = None) -> Outcome:
    """Run a job with a peer. For its usual script, `peers.common.Job` lists the keys of `job`."""
    command = [peer_python(name), script or PEERS[name].script, json.dumps({"peer": name, **job})]
    output, seconds, peak = _run(command, {}, watch_memory=False)
    return Outcome(json.loads(output.splitlines()[-1]), seconds, peak)


def run_script(arguments: Sequence[Any], job: Mapping[str, Any]) -> Outcome:
    """Run a job with a trainer that is installed beside podrace."""
    output, seconds, peak = _run([sys.executable, *arguments, json.dumps(job)], {}, False)
    return Outcome(json.loads(output.splitlines()[-1]), seconds, peak)


def _run(
    command: Sequence[Any], variables: Mapping[str, str], watch_memory: bool
) -> tuple[str, float, int]:
    """Run a command, and return its standard output, its seconds and its peak memory."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started = time.perf_counter()
        peak = 0
        environment = os.environ | variables
        process = psutil.Popen(
            [*map(str, command)], stdout=out, stderr=err, env=environment, cwd=ROOT
        )
        while watch_memory and process.poll() is None:
            with contextlib.suppress(psutil.Error):
                tree = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in tree))
            time.sleep(0.02)
        status = process.wait()
        seconds = time.perf_counter() - started
        out.seek(0)
        err.seek(0)
        if status:
            print(err.read()[-3000:], file=sys.stderr)
            raise subprocess.CalledProcessError(status, command)
        return out.read(), seconds, peak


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


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    lines = [header, ["---"] * len(header), *rows]
    print(
        f"\n{title}\n",
        *(f"| {' | '.join(map(str, line))} |" for line in lines),
        sep="\n",
        flush=True,
    )


def print_machine() -> None:
    print(describe_machine(), flush=True)


def describe_machine() -> str:
    cpu = platform.processor() or platform.machine()
    with contextlib.suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        cpu = next(line.partition(": ")[2] for line in lines if line.startswith("model name"))
    packages = ", ".join(
        f"{name} {version(name)}" for name in ("podrace", "jax", "gymnasium", "numpy")
    )
    return f"{usable_cpus():g} cores of {cpu}; Python {platform.python_version()}, {packages}"
