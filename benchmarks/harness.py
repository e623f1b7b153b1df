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
from typing import Any, NamedTuple

import psutil
import yaml

from benchmarks.peers import PEERS, python_of
from benchmarks.timed_run import WARM_UP_ROUNDS
from podrace.core.machine import usable_cpus

ROOT = Path(__file__).parents[1]


class Outcome(NamedTuple):
    result: dict[str, Any]
    """podrace's summary, with its `metrics` rows added, or a peer's last line."""
    process_s: float
    peak_bytes: int
    """The most resident memory of the whole process tree, where it was watched."""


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
        config, run = Path(folder, "config.yaml"), keep_in or Path(folder, "run")
        config.write_text(yaml.safe_dump(dict(settings)))
        command = [sys.executable, "-m", "podrace", "train", config, "--run-dir", run]
        if steady_s is not None:
            command = [sys.executable, "-m", "benchmarks.timed_run", config, run, steady_s]
        cache = {"XDG_CACHE_HOME": folder} if cold else {}
        _, seconds, peak = _run(command, {**cache, **(variables or {})}, watch_memory)
        summary = json.loads((run / "summary.json").read_text())
        rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
        return Outcome(summary | {"metrics": rows}, seconds, peak)


def run_peer(name: str, spec: Mapping[str, Any]) -> Outcome:
    command = [python_of(name), PEERS[name].script, json.dumps({"peer": name, **spec})]
    output, seconds, peak = _run(command, {}, watch_memory=False)
    return Outcome(json.loads(output.splitlines()[-1]), seconds, peak)


def _run(
    command: Sequence[Any], variables: Mapping[str, str], watch_memory: bool
) -> tuple[str, float, int]:
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started, peak = time.perf_counter(), 0
        environment = os.environ | variables
        process = psutil.Popen(
            [*map(str, command)], stdout=out, stderr=err, env=environment, cwd=ROOT
        )
        while watch_memory and process.poll() is None:
            with contextlib.suppress(psutil.Error):
                tree = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in tree))
            time.sleep(0.02)
        status, seconds = process.wait(), time.perf_counter() - started
        out.seek(0)
        err.seek(0)
        if status:
            print(err.read()[-3000:], file=sys.stderr)
            raise subprocess.CalledProcessError(status, command)
        return out.read(), seconds, peak


def one_core_each(function: Callable[..., Any], runs: Sequence[Sequence[Any]]) -> list[Any]:
    """Make the calls in threads that are each pinned to a core, as is whatever they start.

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
    """Steps a second over whole rounds after the first `skip`, which is how peers are measured."""
    first, last = metrics[skip - 1], metrics[-1]
    return (last["env_steps"] - first["env_steps"]) / (last["seconds"] - first["seconds"])


def spread(values: Iterable[float], digits: int = 0) -> str:
    """Return the median, and the range."""
    ordered = sorted(values)
    low, middle, high = (
        f"{v:,.{digits}f}" for v in (ordered[0], statistics.median(ordered), ordered[-1])
    )
    return middle if low == high else f"{middle} ({low} to {high})"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    lines = [header, ["---"] * len(header), *rows]
    print(
        f"\n{title}\n",
        *(f"| {' | '.join(map(str, line))} |" for line in lines),
        sep="\n",
        flush=True,
    )


def print_machine() -> None:
    cpu = platform.processor() or platform.machine()
    with contextlib.suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        cpu = next(line.partition(": ")[2] for line in lines if line.startswith("model name"))
    packages = ", ".join(
        f"{name} {version(name)}" for name in ("podrace", "jax", "gymnasium", "numpy")
    )
    print(
        f"{usable_cpus():g} cores of {cpu}; Python {platform.python_version()}, {packages}",
        flush=True,
    )
