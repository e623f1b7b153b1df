"""What frozen opponents and large pools cost, and simple_tag beside RLlib.

python -m benchmarks.self_play [example] [decisions] [pools] [tag]
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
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


def step_s(env: Any, steps: int) -> float:
    """Time an env of dicts alone, under random play."""
    rng, (obs, _) = np.random.default_rng(0), env.reset(seed=0)
    spent = 0.0
    for action in rng.integers(4, size=steps):
        actions, started = dict.fromkeys(obs, action), time.perf_counter()
        obs, _, terminated, truncated, _ = env.step(actions)
        if any(terminated.values()) or any(truncated.values()):
            obs, _ = env.reset()
        spent += time.perf_counter() - started
    return spent / steps


def inline_example(**turn_steps: int) -> dict[str, Any]:
    settings = yaml.safe_load((ROOT / "examples/upgrades.yaml").read_text())
    own = {"env": "examples.upgrades:Upgrades", "layout": {"workers": 0}}
    return settings | own | {"self_play": {"turn_steps": turn_steps}}


def decisions() -> None:
    """On one thread no decision waits for another, and short turns cancel the machine's drift."""
    settings = inline_example(player=8 * 4096, generator=64) | {"stop": {"steps": 100 * 4096}}
    rows = run_podrace(settings).result["metrics"][12:]
    keys = {role: [f"roles/{role}/{it}decision_us" for it in ("", "frozen_")] for role in ROLES}
    table = [
        [role, *(spread([row[key] for row in rows if key in row], 1) for key in keys[role])]
        for role in ROLES
    ]
    print_table("µs a decision in the example game, inline", ["Role", "Learning", "Frozen"], table)


def example() -> None:
    with tempfile.TemporaryDirectory() as folder:
        run = podrace.train(ROOT / "examples/upgrades.yaml", run_dir=folder, quiet=True)
        rows, layout = run.metrics, run.summary["layout"]
        table = []
        for role, opponent in zip(ROLES, ("random", upgrades.expert), strict=True):
            own = [(a, b) for a, b in pairwise(rows[2:]) if a[f"roles/{role}/in_turn"]]
            steps, seconds = (sum(b[k] - a[k] for a, b in own) for k in ("env_steps", "seconds"))
            costs = (
                statistics.fmean(row[key] for row in rows[2:] if key in row)
                for key in (f"roles/{role}/{it}decision_us" for it in ("", "frozen_"))
            )
            line = sorted(Path(folder, "snapshots").glob(f"{role}-*"))
            settings = {"episodes": 16, "stochastic": True, "eval": {"envs": 16}}
            returns = (
                podrace.evaluate(snapshot, against=opponent, **settings)
                for snapshot in (line[0], line[-1])
            )
            scores = (f"{it.mean_return:.1f} ± {it.std_return / 4:.1f}" for it in returns)
            table.append([role, f"{steps / seconds:,.0f}", *(f"{c:.1f}" for c in costs), *scores])
    header = ["Role", "Env steps a second in its turn", "µs a decision, learning", "Frozen"]
    title = "The example game, {placement} with {workers} workers".format(**layout)
    print_table(title, [*header, "First snapshot's return", "Last one's"], table)
    print(f"\nThe env alone takes {step_s(upgrades.Upgrades(), 50_000) * 1e6:.1f} µs a step.")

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
        for size, found in rates.items():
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
            found.append(steady_rate(summary["metrics"], skip=200))
    rows = [[size, spread(found)] for size, found in rates.items()]
    print_table(f"Four snapshots active, median of {repeats}", ["Pool", "Steps a second"], rows)


def tag(repeats: int = 3) -> None:
    from mpe2 import simple_tag_v4

    job = as_peer_job(TAG) | {"seconds": MEASURE_S}

    def peer(layout: dict) -> float:
        return run_peer("rllib", job | {"layout": layout}).result["steps_per_second"]

    trials = [(peer(layout), layout) for layout in PEERS["rllib"].layouts[:2]]
    rate, layout = max(trials, key=lambda trial: trial[0])
    ours, theirs, alone = [], [rate], []
    for _ in range(repeats):
        ours.append(steady_rate(run_podrace(TAG, steady_s=MEASURE_S).result["metrics"]))
        alone.append(usable_cpus() / step_s(simple_tag_v4.parallel_env(), 2000))
        theirs += [peer(layout)] if len(theirs) < repeats else []
    named = {"podrace": ours, f"RLlib, {layout['workers']} runners": theirs, "The env alone": alone}
    rows = [
        [name, spread(rates), f"{statistics.median(rates) / statistics.median(alone):.0%}"]
        for name, rates in named.items()
    ]
    header = ["", "Env steps a second", "Of the env alone on every core"]
    print_table(f"simple_tag, median of {repeats}", header, rows)


PARTS: dict[str, Callable[[], None]] = {it.__name__: it for it in (example, decisions, pools, tag)}

if __name__ == "__main__":
    print_machine()
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
