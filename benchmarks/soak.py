"""Trains for half an hour with a fault every 20 s, and watches memory and descriptors."""

import argparse
import contextlib
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import yaml

import podrace
from benchmarks.faulty_env import request_fault
from benchmarks.harness import ROOT, print_machine, print_table

FAULTS = "exception", "segfault", "NaN observation", "exit"
MAX_GROWTH = 0.05
WARM_UP = 0.1
WINDOW = 0.1
"""Shares of the run. Figures are medians of a window, so a restarting worker does not count."""
Sample = tuple[float, tuple[float, ...]]
"""The share of the run that has passed, and the result of `measure`."""


def measure(trainer: psutil.Process) -> tuple[float, ...]:
    """Return the whole tree's resident megabytes, descriptors, threads and processes."""
    rows = [
        (process.memory_info().rss / 1e6, process.num_fds(), process.num_threads(), 1)
        for process in (trainer, *trainer.children(recursive=True))
    ]
    return tuple(map(sum, zip(*rows, strict=True)))


def train_with_faults(folder: Path, minutes: float, inference: str) -> list[Sample]:
    """Train in `folder`/run, and return a sample for each second."""
    env_kwargs = {"request_folder": str(folder), "sleep_s": 0.005}
    settings = {
        "env": {"id": "benchmarks.faulty_env:FaultyEnv", "kwargs": env_kwargs},
        "network": {"hidden": [16]},
        "rollout": {"envs": 8, "length": 16, "groups": 2},
        "layout": {"workers": 2, "inference": inference},
        "faults": {"max_restarts": 1000, "non_finite": "restart"},
        "stop": {"steps": None, "minutes": minutes},
        "checkpoint": {"every_minutes": 0.1},
        "eval": {"every_steps": 10_000, "episodes": 2, "envs": 1},
    }
    config = folder / "soak.yaml"
    config.write_text(yaml.safe_dump(settings))
    command = [sys.executable, "-m", "podrace", "train", config, "--run-dir", folder / "run"]
    with (folder / "output").open("w") as output:
        trainer = psutil.Popen(command, cwd=ROOT, stdout=output, stderr=subprocess.STDOUT)
    started = time.monotonic()
    faults = itertools.cycle(FAULTS)
    samples = []
    try:
        for second in itertools.count(1):
            time.sleep(1)
            if trainer.poll() is not None:
                break
            with contextlib.suppress(psutil.Error):
                samples.append(((time.monotonic() - started) / (minutes * 60), measure(trainer)))
            if second % 20 == 0 and (folder / "run/checkpoints").exists():
                request_fault(folder, next(faults))
    finally:
        with contextlib.suppress(psutil.Error):
            trainer.kill()
    if trainer.returncode:
        sys.exit((folder / "output").read_text()[-3000:])
    return samples


def window_medians(samples: list[Sample], start: float) -> list[float]:
    window = [values for share, values in samples if start <= share < start + WINDOW]
    return [statistics.median(column) for column in zip(*window, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--inference", choices=["central", "local"], default="central")
    options = parser.parse_args()
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        samples = train_with_faults(Path(folder), options.minutes, options.inference)
        summary = podrace.Run(Path(folder, "run")).summary

    names = "Resident MB", "Descriptors", "Threads", "Processes"
    windows = [window_medians(samples, start) for start in (WARM_UP, 0.5, 1 - WINDOW)]
    rows = []
    growths = []
    for name, early, halfway, late in zip(names, *windows, strict=True):
        growth = late / early - 1
        growths.append(growth)
        rows.append([name, f"{early:,.0f}", f"{halfway:,.0f}", f"{late:,.0f}", f"{growth:+.1%}"])
    print_table(
        f"{summary['seconds'] / 60:.1f} minutes with {options.inference} inference: "
        f"{summary['env_steps']:,} steps and {summary['restarts']} restarts",
        ["Whole process tree", "After warm-up", "Halfway", "At the end", "Change"],
        rows,
    )
    sys.exit(max(growths) > MAX_GROWTH)


if __name__ == "__main__":
    main()
