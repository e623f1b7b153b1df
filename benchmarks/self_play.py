"""What frozen opponents and large pools cost, and simple_tag beside RLlib.

python -m benchmarks.self_play [example] [decisions] [pools] [tag]
"""

import math
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import yaml

import podrace
from benchmarks.harness import (
    ROOT,
    print_machine,
    print_table,
    run_peer,
    run_podrace,
    spread,
    steady_rate,
)
from benchmarks.peers import PEERS
from benchmarks.workloads import TAG, as_peer_job
from examples import upgrades
from podrace.core.machine import usable_cpus

ROLES = ("player", "generator")
MEASURE_S = 4


def time_env_step(env: Any, steps: int) -> float:
    """Return the seconds that one step of a multi-agent env takes, with random actions."""
    rng = np.random.default_rng(0)
    obs, _ = env.reset(seed=0)
    spent = 0.0
    for action in rng.integers(4, size=steps):
        actions = dict.fromkeys(obs, action)
        started = time.perf_counter()
        obs, _, terminated, truncated, _ = env.step(actions)
        if any(terminated.values()) or any(truncated.values()):
            obs, _ = env.reset()
        spent += time.perf_counter() - started
    return spent / steps


def decision_times(rows: list[dict[str, Any]], role: str) -> list[list[float]]:
    """Return a role's µs a decision in each round: first when it learns, then when it is frozen."""
    keys = f"roles/{role}/decision_us", f"roles/{role}/frozen_decision_us"
    return [[row[key] for row in rows if key in row] for key in keys]


def inline_example(**turn_steps: int) -> dict[str, Any]:
    settings = yaml.safe_load((ROOT / "examples/upgrades.yaml").read_text())
    own = {"env": "examples.upgrades:Upgrades", "layout": {"workers": 0}}
    return settings | own | {"self_play": {"turn_steps": turn_steps}}


def decisions() -> None:
    """Time the decisions of learning and frozen policies.

    On one thread no decision waits for another, and short turns cancel the machine's drift.
    """
    settings = inline_example(player=8 * 4096, generator=64) | {"stop": {"steps": 100 * 4096}}
    rows = run_podrace(settings).result["metrics"][12:]
    table = [[role, *(spread(times, 1) for times in decision_times(rows, role))] for role in ROLES]
    print_table("µs a decision in the example game, inline", ["Role", "Learning", "Frozen"], table)


def role_row(run: podrace.Run, role: str, opponent: Any) -> list[str]:
    """Return a role's speed in its own turns, its decision times, and two snapshots' returns."""
    rows = run.metrics[2:]
    own_rounds = [(start, end) for start, end in pairwise(rows) if start[f"roles/{role}/in_turn"]]
    steps = sum(end["env_steps"] - start["env_steps"] for start, end in own_rounds)
    seconds = sum(end["seconds"] - start["seconds"] for start, end in own_rounds)
    cells = [role, f"{steps / seconds:,.0f}"]
    cells += [f"{statistics.fmean(times):.1f}" for times in decision_times(rows, role)]
    snapshots = sorted((run.path / "snapshots").glob(f"{role}-*"))
    for snapshot in (snapshots[0], snapshots[-1]):
        result = podrace.evaluate(
            snapshot, against=opponent, episodes=16, stochastic=True, eval={"envs": 16}
        )
        standard_error = result.std_return / math.sqrt(16)
        cells.append(f"{result.mean_return:.1f} ± {standard_error:.1f}")
    return cells


def example() -> None:
    with tempfile.TemporaryDirectory() as folder:
        run = podrace.train(ROOT / "examples/upgrades.yaml", run_dir=folder, quiet=True)
        layout = run.summary["layout"]
        table = [role_row(run, "player", "random"), role_row(run, "generator", upgrades.expert)]
    header = ["Role", "Env steps a second in its turn", "µs a decision, learning", "Frozen"]
    title = "The example game, {placement} with {workers} workers".format(**layout)
    print_table(title, [*header, "First snapshot's return", "Last one's"], table)
    step_us = time_env_step(upgrades.Upgrades(), 50_000) * 1e6
    print(f"\nThe env alone takes {step_us:.1f} µs a step.")

    settings = inline_example(player=4096, generator=10**6)
    peaks = [
        run_podrace(settings | {"stop": {"steps": steps}}, watch_memory=True).peak_bytes / 1e6
        for steps in (32_000, 160_000)
    ]
    print(
        "Peak memory, 32,000 and 160,000 steps into a generator's turn: "
        f"{peaks[0]:.0f} and {peaks[1]:.0f} MB."
    )


def pools(repeats: int = 3) -> None:
    """Snapshots are taken and swapped in every round, and timing starts once 200 exist."""
    rates: dict[int, list[float]] = {4: [], 200: []}
    for _ in range(repeats):
        for size, pool_rates in rates.items():
            settings = {
                "env": "openspiel:tic_tac_toe",
                "algorithm": {"epochs": 2},
                "self_play": {"pool": size, "active": 4, "snapshot_every": 1, "swap_every": 1},
                "rollout": {"envs": 64, "length": 8, "groups": 2},
                "layout": {"workers": 0},
                "stop": {"steps": 512 * 300},
            }
            summary = run_podrace(settings).result
            assert summary["snapshots"] == size
            pool_rates.append(steady_rate(summary["metrics"], skip=200))
    rows = [[size, spread(pool_rates)] for size, pool_rates in rates.items()]
    print_table(f"Four snapshots active, median of {repeats}", ["Pool", "Steps a second"], rows)


def tag(repeats: int = 3) -> None:
    from mpe2 import simple_tag_v4

    job = as_peer_job(TAG) | {"seconds": MEASURE_S}

    def peer(layout: dict[str, Any]) -> float:
        return run_peer("rllib", job | {"layout": layout}).result["steps_per_second"]

    trials = [(peer(layout), layout) for layout in PEERS["rllib"].layouts[:2]]
    rate, layout = max(trials, key=lambda trial: trial[0])
    ours = []
    theirs = [rate]
    alone = []
    for _ in range(repeats):
        ours.append(steady_rate(run_podrace(TAG, steady_s=MEASURE_S).result["metrics"]))
        alone.append(usable_cpus() / time_env_step(simple_tag_v4.parallel_env(), 2000))
        if len(theirs) < repeats:
            theirs.append(peer(layout))
    named = {"podrace": ours, f"RLlib, {layout['workers']} runners": theirs, "The env alone": alone}
    rows = [
        [name, spread(rates), f"{statistics.median(rates) / statistics.median(alone):.0%}"]
        for name, rates in named.items()
    ]
    header = ["", "Env steps a second", "Of the env alone on every core"]
    print_table(f"simple_tag, median of {repeats}", header, rows)


PARTS: dict[str, Callable[[], None]] = {
    part.__name__: part for part in (example, decisions, pools, tag)
}

if __name__ == "__main__":
    print_machine()
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
