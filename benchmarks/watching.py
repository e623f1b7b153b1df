"""What the spans cost, how the collapse alarm fares, and how a long run's report opens.

python -m benchmarks.watching [spans] [alarms] [report]
"""

import re
import statistics
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import podrace
from benchmarks.harness import one_core_each, print_machine, print_table, run_podrace, spread
from benchmarks.workloads import throughput_settings
from podrace.core import spans as accounts
from tests.support.browser import open_page

HEALTHY = {"CartPole-v1": 1.5e5, "Acrobot-v1": 6e4, "Pendulum-v1": 1e5, "LunarLander-v3": 2e5}
SEEDS = range(5)


def spans() -> None:
    """Two runs differ by more than the spans cost, so one span is timed and a run's are counted."""

    def one_span() -> None:
        with accounts.span("env"):
            pass

    def one_round(count: int) -> None:
        for _ in range(count):
            one_span()
        accounts.ledger().drain()

    cases = {"W64": throughput_settings(64), "CartPole's recipe": {"env": "CartPole-v1"}}
    cases["Hopper's recipe"] = {"env": "Hopper-v5"}
    rows = []
    for name, settings in cases.items():
        counts, seconds = _count_spans(settings)
        each_s = min(timeit.repeat(lambda n=counts: one_round(n), number=20, repeat=5)) / 20
        rows.append([name, counts, f"{each_s / counts * 1e6:.1f}", f"{each_s / seconds:.1%}"])
    print_table("Spans, inline", ["Run", "In a round", "µs each", "Of the round"], rows)


def _count_spans(settings: dict[str, Any]) -> tuple[int, float]:
    def train(callback: Callable[[podrace.Progress], None] | None) -> list[dict[str, Any]]:
        own = settings | {"layout": {"workers": 0}, "stop": {"steps": 10**8, "minutes": 0.12}}
        with tempfile.TemporaryDirectory() as folder:
            return podrace.train(
                own["env"], run_dir=folder, quiet=True, callback=callback, **own
            ).metrics

    entered, totals, enter = [0], [], accounts.span.__enter__

    def counting(self: accounts.span) -> None:
        entered[0] += 1
        enter(self)

    def note(progress: podrace.Progress) -> None:
        totals.append(entered[0])
        if len(totals) == 3:
            progress.stop()

    accounts.span.__enter__ = counting
    train(note)
    accounts.span.__enter__ = enter
    times = [row["seconds"] for row in train(None)]
    return totals[2] - totals[1], statistics.median(map(float.__sub__, times[2:], times[1:-1]))


def alarms() -> None:
    def healthy(env: str, seed: int) -> list[str]:
        settings = {"env": env, "seed": seed, "stop": {"steps": HEALTHY[env]}}
        return [alarm["kind"] for alarm in run_podrace(settings).result["alarms"]]

    def updates_to_catch(seed: int) -> float:
        length, healthy_rounds = 128, 25
        env = {"id": "benchmarks.envs:Unplugged", "kwargs": {"after": length * healthy_rounds}}
        settings = {
            "env": env,
            "seed": seed,
            "stop": {"steps": 16 * length * (healthy_rounds + 25)},
        }
        caught = [it for it in run_podrace(settings).result["alarms"] if it["kind"] == "collapse"]
        return caught[0]["env_steps"] / (16 * length) - healthy_rounds if caught else float("inf")

    runs = [(env, seed) for env in HEALTHY for seed in SEEDS]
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
        seconds = [int(re.findall(r'data-drawn-after-ms="(\d+)"', dom)[0]) / 1e3 for dom in doms]
        print(
            f"\nThe page of {rounds:,} rounds is {page.stat().st_size / 1e6:.1f} MB. It is written "
            f"in {writing_s:.1f} s, and Chromium has drawn it after {spread(seconds, 2)} s."
        )


PARTS: dict[str, Callable[[], None]] = {"spans": spans, "alarms": alarms, "report": report}

if __name__ == "__main__":
    print_machine()
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
