"""Whole-process seconds until the last 100 training episodes average the score.

python -m benchmarks.time_to_score [--peers sb3,sbx] [--envs CartPole-v1,...]

Every run is pinned to a core of its own, so that one for each core goes at a time. podrace starts
with an empty compile cache. The recipes were tuned on seeds from 100 up.
"""

import argparse
import math
import statistics
from collections.abc import Sequence
from functools import partial

from benchmarks.harness import one_core_each, print_machine, print_table, run_peer, run_podrace
from benchmarks.peers import PEERS, python_of
from benchmarks.workloads import TARGETS, ZOO, recipe_as_peer_job

SEEDS = range(5)


def podrace_s(env: str, seed: int, recipe: bool) -> float:
    settings = {"env": env, "seed": seed, "recipe": recipe, "stop": {"mean_return": TARGETS[env]}}
    outcome = run_podrace(settings, cold=True)
    return outcome.process_s if outcome.result["reached_target"] else math.inf


def peer_s(env: str, seed: int, peer: str, zoo: bool) -> float:
    job = (ZOO[env] if zoo else recipe_as_peer_job(env)) | {"seed": seed, "target": TARGETS[env]}
    outcome = run_peer(peer, job | {"layout": {"threads": 1} if peer == "sb3" else {}})
    return outcome.process_s if outcome.result["reached"] else math.inf


def main(peers: Sequence[str], envs: Sequence[str]) -> None:
    trainers = {
        "podrace, its recipe": partial(podrace_s, recipe=True),
        "podrace, untuned defaults": partial(podrace_s, recipe=False),
    }
    for peer in peers:
        python_of(peer)
        trainers[f"{PEERS[peer].label}, podrace's recipe"] = partial(peer_s, peer=peer, zoo=False)
        trainers[f"{PEERS[peer].label}, RL Zoo recipe"] = partial(peer_s, peer=peer, zoo=True)
    runs = [
        (name, env, seed) for seed in SEEDS for env in reversed(envs) for name in reversed(trainers)
    ]
    seconds = dict(
        zip(runs, one_core_each(lambda name, *run: trainers[name](*run), runs), strict=True)
    )

    rows, means = [], {}
    for name in trainers:
        times = [sorted(seconds[name, env, seed] for seed in SEEDS) for env in envs]
        means[name] = math.prod(map(statistics.median, times)) ** (1 / len(times))
        cells = [
            f"{statistics.median(t):.1f} ({t[0]:.1f} to {t[-1]:.1f})".replace("inf", "never")
            for t in times
        ]
        rows.append(
            [
                name,
                *cells,
                f"{means[name]:.1f}",
                f"{means[name] / means['podrace, its recipe']:.2f}",
            ]
        )
    header = ["Trainer", *(f"{env}, {TARGETS[env]}" for env in envs), "Geometric mean", "Ratio"]
    print_table(f"Seconds to the score, median of {len(SEEDS)} seeds", header, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", default="sb3,sbx")
    parser.add_argument("--envs", default=",".join(ZOO))
    arguments = parser.parse_args()
    print_machine()
    main(arguments.peers.split(","), arguments.envs.split(","))
