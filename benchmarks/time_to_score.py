"""Whole-process seconds until the last 100 training episodes average the score.

python -m benchmarks.time_to_score [--peers sb3,...] [--zoo sb3,sbx] [--envs ENV,...] [--limit S]

Each run is pinned to a core of its own. podrace starts with an empty compile cache. The recipes
were tuned on seeds from 100 up. `--peers` get podrace's recipe, and are stopped after `--limit`
seconds of training. `--zoo` get the RL Zoo's recipes, and run to their end. Those are written for
SB3's PPO, so they suit only SB3 and SBX.
"""

import argparse
import math
import statistics
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from benchmarks.harness import (
    one_core_each,
    print_machine,
    print_table,
    run_peer,
    run_podrace,
    spread,
)
from benchmarks.peers import PEERS, peer_python
from benchmarks.workloads import TARGETS, ZOO, recipe_as_peer_job

SEEDS = range(5)
ONE_CORE = {"workers": 0, "threads": 1, "batched": True}


class Timing(NamedTuple):
    """A run's time. If it ran out of steps or time, it would have needed more than `seconds`."""

    seconds: float
    reached: bool


def median(timings: Sequence[Timing]) -> Timing:
    """Return the median. It is not `reached` if a failed run could still have raised it."""
    least = statistics.median(timing.seconds for timing in timings)
    most = statistics.median(timing.seconds if timing.reached else math.inf for timing in timings)
    return Timing(least, least == most)


def cell(timings: Sequence[Timing]) -> str:
    missed = sum(not timing.reached for timing in timings)
    text = spread((timing.seconds for timing in timings), 1)
    if not median(timings).reached:
        text = f"over {text}"
    if missed:
        text += f"; {missed} never"
    return text


def time_podrace(env: str, seed: int, recipe: bool) -> Timing:
    settings = {"env": env, "seed": seed, "recipe": recipe, "stop": {"mean_return": TARGETS[env]}}
    outcome = run_podrace(settings, cold=True)
    return Timing(outcome.process_s, outcome.result["reached_target"])


def time_peer(env: str, seed: int, peer: str, jobs: Mapping[str, dict[str, Any]]) -> Timing:
    outcome = run_peer(peer, jobs[env] | {"seed": seed, "target": TARGETS[env], "layout": ONE_CORE})
    return Timing(outcome.process_s, outcome.result["reached"])


def main(peers: Sequence[str], zoo: Sequence[str], envs: Sequence[str], limit_s: float) -> None:
    recipe_jobs = {env: recipe_as_peer_job(env) | {"limit_s": limit_s} for env in envs}
    trainers = {
        "podrace, its recipe": partial(time_podrace, recipe=True),
        "podrace, untuned defaults": partial(time_podrace, recipe=False),
    }
    for peer in peers:
        trainers[f"{PEERS[peer].label}, podrace's recipe"] = partial(
            time_peer, peer=peer, jobs=recipe_jobs
        )
    for peer in zoo:
        trainers[f"{PEERS[peer].label}, RL Zoo recipe"] = partial(time_peer, peer=peer, jobs=ZOO)
    for peer in (*peers, *zoo):
        peer_python(peer)

    def measure(name: str, env: str, seed: int) -> Timing:
        timing = trainers[name](env, seed)
        print(f"{name}; {env}; seed {seed}: {cell([timing])}", file=sys.stderr, flush=True)
        return timing

    runs = [
        (name, env, seed) for seed in SEEDS for env in reversed(envs) for name in reversed(trainers)
    ]
    seconds = dict(zip(runs, one_core_each(measure, runs), strict=True))

    rows = []
    means = {}
    for name in trainers:
        by_env = [[seconds[name, env, seed] for seed in SEEDS] for env in envs]
        medians = [median(timings) for timings in by_env]
        means[name] = statistics.geometric_mean(timing.seconds for timing in medians)
        over = "" if all(timing.reached for timing in medians) else "over "
        ratio = means[name] / means["podrace, its recipe"]
        rows.append([name, *map(cell, by_env), f"{over}{means[name]:.1f}", f"{over}{ratio:.2f}"])
    header = ["Trainer", *(f"{env}, {TARGETS[env]}" for env in envs), "Geometric mean", "Ratio"]
    print_table(f"Seconds to the score, median of {len(SEEDS)} seeds", header, rows)


def comma_separated(text: str) -> list[str]:
    return [name for name in text.split(",") if name]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=comma_separated, default=[*PEERS])
    parser.add_argument("--zoo", type=comma_separated, default=["sb3", "sbx"])
    parser.add_argument("--envs", type=comma_separated, default=[*ZOO])
    parser.add_argument("--limit", type=float, default=100)
    arguments = parser.parse_args()
    print_machine()
    main(arguments.peers, arguments.zoo, arguments.envs, arguments.limit)
