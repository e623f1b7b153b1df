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
from benchmarks.breakable import give_order
from benchmarks.harness import ROOT, print_machine, print_table

FAULTS = "exception", "segfault", "NaN observation", "exit"
TOLERANCE = 0.05
WARM_UP, WINDOW = 0.1, 0.1
"""Shares of the run. A level is the median of a window, so a worker in mid-start does not count."""


def measure(trainer: psutil.Process) -> tuple[float, ...]:
    """Return the whole tree's resident megabytes, descriptors, threads and processes."""
    rows = [
        (it.memory_info().rss / 1e6, it.num_fds(), it.num_threads(), 1)
        for it in (trainer, *trainer.children(recursive=True))
    ]
    return tuple(map(sum, zip(*rows, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--inference", choices=["central", "local"], default="central")
    options = parser.parse_args()
    print_machine()
    total_s, samples = options.minutes * 60, []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        arguments = {"orders": name, "sleep_s": 0.005}
        settings = {
            "env": {"id": "benchmarks.breakable:Breakable", "kwargs": arguments},
            "network": {"hidden": [16]},
            "rollout": {"envs": 8, "length": 16, "groups": 2},
            "layout": {"workers": 2, "inference": options.inference},
            "faults": {"max_restarts": 1000, "non_finite": "restart"},
            "stop": {"steps": None, "minutes": options.minutes},
            "checkpoint": {"every_minutes": 0.1},
            "eval": {"every_steps": 10_000, "episodes": 2, "envs": 1},
        }
        (folder / "soak.yaml").write_text(yaml.safe_dump(settings))
        command = ["-m", "podrace", "train", folder / "soak.yaml", "--run-dir", folder / "run"]
        with (folder / "output").open("w") as output:
            trainer = psutil.Popen(
                [sys.executable, *command], cwd=ROOT, stdout=output, stderr=subprocess.STDOUT
            )
        started, faults = time.monotonic(), itertools.cycle(FAULTS)
        try:
            for second in itertools.count(1):
                time.sleep(1)
                if trainer.poll() is not None:
                    break
                with contextlib.suppress(psutil.Error):
                    samples.append(((time.monotonic() - started) / total_s, measure(trainer)))
                if second % 20 == 0 and (folder / "run/checkpoints").exists():
                    give_order(folder, next(faults))
        finally:
            with contextlib.suppress(psutil.Error):
                trainer.kill()
        if trainer.returncode:
            sys.exit((folder / "output").read_text()[-3000:])
        summary = podrace.Run(folder / "run").summary

    def level(start: float) -> list[float]:
        window = [values for share, values in samples if start <= share < start + WINDOW]
        return [statistics.median(column) for column in zip(*window, strict=True)]

    names = "Resident MB", "Descriptors", "Threads", "Processes"
    levels = zip(names, level(WARM_UP), level(0.5), level(1 - WINDOW), strict=True)
    rows = [(*row, row[-1] / row[1] - 1) for row in levels]
    print_table(
        f"{summary['seconds'] / 60:.1f} minutes with {options.inference} inference: "
        f"{summary['env_steps']:,} steps and {summary['restarts']} restarts",
        ["Whole process tree", "After warm-up", "Halfway", "At the end", "Change"],
        [[name, *(f"{it:,.0f}" for it in values), f"{end:+.1%}"] for name, *values, end in rows],
    )
    sys.exit(any(row[-1] > TOLERANCE for row in rows))


if __name__ == "__main__":
    main()
