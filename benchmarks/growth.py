"""Time and memory at ten times the usual envs, agents and run length.

python -m benchmarks.growth [CASE...]

There are no workers, as `auto` would give the larger job another layout. The usual job is the mean
of a run before the large one and a run after it, so that a drift in the machine's speed cancels.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import podrace
from benchmarks.harness import print_machine, print_table, run_podrace
from benchmarks.timed_run import WARM_UP_ROUNDS
from benchmarks.workloads import throughput_settings

_SMALL_ROUNDS = {"envs": 32, "length": 8, "groups": 1}
_ONE_STEP = {"epochs": 1, "minibatch_size": 256}


def envs(factor: int) -> dict[str, Any]:
    """W64 for 12 rounds."""
    rollout = {"envs": 128 * factor, "length": 64, "groups": 2}
    return throughput_settings(64) | {"rollout": rollout, "stop": {"steps": 12 * 8192 * factor}}


def agents(factor: int) -> dict[str, Any]:
    return {
        "env": {"id": "benchmarks.envs:ManyAgents", "kwargs": {"agents": 20 * factor}},
        "algorithm": {"epochs": 4, "minibatch_size": 2048, "kl_limit": None},
        "rollout": {"envs": 16, "length": 32},
        "stop": {"steps": 12 * 512},
    }


def length(factor: int) -> dict[str, Any]:
    """The rounds are tiny, so that any memory that is kept for each round is noticed."""
    rounds = {"rollout": _SMALL_ROUNDS, "algorithm": _ONE_STEP, "recipe": False}
    return {"env": "jax:CartPole-v1", **rounds, "stop": {"steps": 256_000 * factor}}


def self_play(factor: int) -> dict[str, Any]:
    """There is a snapshot every 4 rounds, and so 50 or 500 generations to rate."""
    return length(1) | {
        "env": "openspiel:tic_tac_toe",
        "self_play": {"opponents": "uniform", "snapshot_every": 1024},
        "stop": {"steps": 51_200 * factor},
    }


CASES: dict[str, Callable[[int], dict[str, Any]]] = {
    case.__name__: case for case in (envs, agents, length, self_play)
}


def measure(settings: dict[str, Any]) -> list[float]:
    """Return the training seconds, the peak MB, the run folder's MB and the report's seconds."""
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder, "run")
        outcome = run_podrace(settings | {"layout": {"workers": 0}}, watch_memory=True, keep_in=run)
        rows = outcome.result["metrics"]
        size = sum(file.stat().st_size for file in run.rglob("*") if file.is_file())
        started = time.perf_counter()
        podrace.write_report(run)
        report_s = time.perf_counter() - started
    training_s = rows[-1]["seconds"] - rows[WARM_UP_ROUNDS - 1]["seconds"]
    return [training_s, outcome.peak_bytes / 1e6, size / 1e6, report_s]


def main(names: list[str]) -> None:
    rows = []
    for name in names:
        before, large, after = (measure(CASES[name](factor)) for factor in (1, 10, 1))
        usual = map(statistics.mean, zip(before, after, strict=True))
        cells = [
            f"{small:,.1f} to {big:,.1f}: {big / small:.1f}"
            for small, big in zip(usual, large, strict=True)
        ]
        rows.append([name, *cells])
    header = [
        "Ten times the",
        "Seconds after warm-up",
        "Peak MB",
        "Folder's MB",
        "Report's seconds",
    ]
    print_table("The usual job, the large one, and their ratio", header, rows)


if __name__ == "__main__":
    print_machine()
    main(sys.argv[1:] or list(CASES))
