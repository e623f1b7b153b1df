"""What the spans cost, how well the collapse alarm works, and how fast a long run's report opens.

python -m benchmarks.watching [spans] [alarms] [report]
"""

import re
import statistics
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any
from unittest import mock

import podrace
from benchmarks.harness import one_core_each, print_machine, print_table, run_podrace, spread
from benchmarks.workloads import throughput_settings
from podrace.core.spans import Timer, current_timer, span
from tests.support.browser import open_page

HEALTHY_STEPS = {"CartPole-v1": 1.5e5, "Acrobot-v1": 6e4, "Pendulum-v1": 1e5, "LunarLander-v3": 2e5}
SEEDS = range(5)


def spans() -> None:
    """Count the spans of a round and time them alone, as two runs differ by more than they cost."""

    def one_round(count: int) -> None:
        for _ in range(count // 2):
            with span("env"):
                pass
        current_timer().drain()

    cases = {"W64": throughput_settings(64), "CartPole's recipe": {"env": "CartPole-v1"}}
    cases["Hopper's recipe"] = {"env": "Hopper-v5"}
    rows = []
    for name, settings in cases.items():
        count, seconds = _count_readings(settings | {"layout": {"workers": 0}})
        each_s = statistics.median(timeit.repeat(partial(one_round, count), number=20)) / 20
        rows.append([name, count, f"{each_s / count * 1e6:.1f}", f"{each_s / seconds:.1%}"])
    print_table("Spans, inline", ["Run", "Readings a round", "µs each", "Of the round"], rows)


def _count_readings(settings: dict[str, Any]) -> tuple[int, float]:
    """Return how often a round reads the clocks, and how many seconds a round takes."""
    totals = []

    def record_count(progress: podrace.Progress) -> None:
        totals.append(charge.call_count)
        if len(totals) == 3:
            progress.stop()

    spy = mock.patch.object(Timer, "charge", autospec=True, side_effect=Timer.charge)
    with spy as charge, tempfile.TemporaryDirectory() as folder:
        podrace.train(
            settings["env"], run_dir=folder, quiet=True, callback=record_count, **settings
        )
    times = [row["seconds"] for row in run_podrace(settings, steady_s=3).result["metrics"]]
    return totals[2] - totals[1], statistics.median(
        end - start for start, end in pairwise(times[1:])
    )


def alarms() -> None:
    def healthy(env: str, seed: int) -> list[str]:
        settings = {"env": env, "seed": seed, "stop": {"steps": HEALTHY_STEPS[env]}}
        return [alarm["kind"] for alarm in run_podrace(settings).result["alarms"]]

    def updates_to_catch(seed: int) -> float:
        length = 128
        healthy_rounds = 25
        env = {"id": "benchmarks.envs:IgnoresActions", "kwargs": {"after": length * healthy_rounds}}
        settings = {
            "env": env,
            "seed": seed,
            "stop": {"steps": 16 * length * (healthy_rounds + 25)},
        }
        raised = run_podrace(settings).result["alarms"]
        caught = [alarm for alarm in raised if alarm["kind"] == "collapse"]
        return caught[0]["env_steps"] / (16 * length) - healthy_rounds if caught else float("inf")

    runs = [(env, seed) for env in HEALTHY_STEPS for seed in SEEDS]
    raised = {
        run: kinds for run, kinds in zip(runs, one_core_each(healthy, runs), strict=True) if kinds
    }
    print(f"\nAlarms in {len(runs)} healthy runs: {raised or 'none'}.")
    delays = one_core_each(updates_to_catch, [[seed] for seed in SEEDS])
    print(f"Updates until a planted collapse is named: {spread(delays)}.")


def report() -> None:
    with tempfile.TemporaryDirectory() as folder:
        settings = {"env": "jax:CartPole-v1", "algorithm": {"epochs": 1, "minibatch_size": 1024}}
        settings |= {"rollout": {"envs": 32, "length": 64}, "stop": {"steps": 10**7}}
        rounds = len(run_podrace(settings, keep_in=Path(folder)).result["metrics"])
        writing_s = timeit.timeit(lambda: podrace.write_report(folder), number=1)
        page = Path(folder, "report.html")
        doms = [open_page(page, "--window-size=1280,900")[0] for _ in range(5)]
        seconds = [int(re.findall(r'data-first-screen-ms="(\d+)"', dom)[0]) / 1e3 for dom in doms]
        print(
            f"\nThe page of {rounds:,} rounds is {page.stat().st_size / 1e6:.1f} MB. It is written "
            f"in {writing_s:.1f} s, and its first screen is drawn in {spread(seconds, 2)} s."
        )


PARTS: dict[str, Callable[[], None]] = {"spans": spans, "alarms": alarms, "report": report}

if __name__ == "__main__":
    print_machine()
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
