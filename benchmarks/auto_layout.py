"""The speed of the layout that `auto` picks, beside the best layout chosen by hand.

python -m benchmarks.auto_layout [--repeats N]
"""

import argparse
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from benchmarks.harness import print_machine, print_table, run_podrace, spread, steady_rate
from podrace.core.machine import usable_cpus

CORES = int(usable_cpus())
MEASURE_S = 2


class Case(NamedTuple):
    """A workload, and the layouts to try by hand."""

    env: str | dict[str, Any]
    rollout: dict[str, int]
    workers_by_inference: dict[str, list[int]]


class Measurement(NamedTuple):
    """One run's speed, and the placement and workers that it had."""

    rate: float
    layout: str


def costly(**kwargs: float) -> dict[str, Any]:
    return {"id": "benchmarks.envs:Costly", "kwargs": kwargs}


CASES = {
    "CartPole, 128 envs": Case(
        env="CartPole-v1",
        rollout={"envs": 128, "length": 64},
        workers_by_inference={"local": [CORES], "central": [CORES]},
    ),
    "2 ms of CPU, 16 envs": Case(
        env=costly(busy_s=0.002),
        rollout={"envs": 16, "length": 16},
        workers_by_inference={"local": [CORES], "central": [CORES, 2 * CORES]},
    ),
    "5 ms asleep, 16 envs": Case(
        env=costly(sleep_s=0.005),
        rollout={"envs": 16, "length": 16},
        workers_by_inference={"local": [2], "central": [8, 16]},
    ),
}


def measure(case: Case, layout: dict[str, Any]) -> Measurement:
    """Plan for ten million steps, and measure a few seconds of them."""
    settings = {"env": case.env, "recipe": False, "rollout": case.rollout, "layout": layout}
    summary = run_podrace(settings | {"stop": {"steps": 10**7}}, steady_s=MEASURE_S).result
    label = "{placement} {workers}".format(**summary["layout"])
    return Measurement(steady_rate(summary["metrics"]), label)


def median_rate(runs: Sequence[Measurement]) -> float:
    return statistics.median(run.rate for run in runs)


def compare(case: Case, repeats: int) -> list[str]:
    """Run the layouts in turn, and return the cells of the case's row."""
    layouts: list[dict[str, Any]] = [{"workers": "auto"}, {"workers": 0}]
    for inference, counts in case.workers_by_inference.items():
        layouts += [{"workers": workers, "inference": inference} for workers in counts]
    turns = [[measure(case, layout) for layout in layouts] for _ in range(repeats)]
    auto, *by_hand = zip(*turns, strict=True)
    best = max(by_hand, key=median_rate)
    others = [runs for runs in by_hand if runs is not best]
    chosen = ", ".join(sorted({run.layout for run in auto}))
    return [
        f"{chosen}: {spread(run.rate for run in auto)}",
        f"{best[0].layout}: {spread(run.rate for run in best)}",
        f"{median_rate(auto) / median_rate(best):.2f}",
        "; ".join(f"{runs[0].layout}: {median_rate(runs):,.0f}" for runs in others),
    ]


def main(repeats: int = 3) -> None:
    rows = [[name, *compare(case, repeats)] for name, case in CASES.items()]
    header = ["Env", "`auto`", "Best by hand", "Ratio", "Others by hand"]
    print_table(f"Steps a second by placement and workers, median of {repeats}", header, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    print_machine()
    main(parser.parse_args().repeats)
