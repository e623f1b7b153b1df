"""Steps a second beside the peers, for the same env, network and gradient work.

python -m benchmarks.throughput [--peers sb3,sbx,...] [--repeats N]
"""

import argparse
import statistics
import time
from collections.abc import Sequence
from typing import Any

import gymnasium
import jax
import numpy as np

from benchmarks.harness import (
    describe_setup,
    print_machine,
    print_table,
    run_peer,
    run_podrace,
    spread,
    steady_rate,
)
from benchmarks.peers import PEERS, peer_python
from benchmarks.workloads import as_peer_job, throughput_settings
from podrace.core.machine import usable_cpus

MEASURE_S = 3
CONTENDER_SHARE = 0.7
"""A peer whose best trial is below this share of the fastest one's is not run again."""
NATIVE_ENVS = {"EnvPool's CartPole": "envpool:CartPole-v1", "CartPole in JAX": "jax:CartPole-v1"}


def try_layouts(peer: str, job: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a peer's best layout, and its result."""
    # A process for each of 128 envs is meant for heavier envs, and would only exhaust memory.
    layouts = [layout for layout in PEERS[peer].layouts if not layout.get("subprocesses")]
    trials = [(layout, run_peer(peer, job | {"layout": layout}).result) for layout in layouts]
    return max(trials, key=lambda trial: trial[1]["steps_per_second"])


def ceiling(width: int) -> float:
    """Return the steps a second if every core did only the env's steps and the matrix products."""
    env = gymnasium.make("CartPole-v1").unwrapped
    steps = 50_000
    env.reset(seed=0)
    started = time.perf_counter()
    for action in np.random.default_rng(0).integers(2, size=steps):
        if env.step(action)[2]:
            env.reset()
    env_s = (time.perf_counter() - started) / steps

    square = jax.numpy.ones((1024, 1024))
    product = jax.jit(jax.numpy.matmul)
    times = []
    for _ in range(30):
        started = time.perf_counter()
        product(square, square).block_until_ready()
        times.append(time.perf_counter() - started)
    flops_per_s = 2 * 1024**3 / min(times)
    # Two networks, each with one pass to act or to value, and three in each of four epochs.
    flops = 2 * 2 * (4 * width + width * width + 2 * width) * (1 + 3 * 4)
    return 1 / (env_s / usable_cpus() + flops / flops_per_s)


def podrace_variants(width: int) -> dict[str, dict[str, Any]]:
    """Return the settings of each of podrace's rows in the table."""
    settings = throughput_settings(width)
    envs = {"podrace": settings["env"]}
    if width == 64:
        envs |= {f"podrace, env swapped for {name}": env for name, env in NATIVE_ENVS.items()}
    variants = {}
    for name, env in envs.items():
        variants[name] = settings | {"env": env}
        rollout = settings["rollout"] | {"lag": 1}
        if env in NATIVE_ENVS.values():
            rollout["groups"] = 1  # A native vector env does best as one group, beside the learner.
        variants[f"{name}, lag 1"] = variants[name] | {"rollout": rollout}
    return variants


def describe_peer(layout: dict[str, Any], result: dict[str, Any]) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in result["versions"].items())
    return "; ".join([versions, *(f"{key} {value}" for key, value in layout.items())])


def compare(width: int, peers: Sequence[str], repeats: int) -> None:
    settings = throughput_settings(width)
    job = as_peer_job(settings) | {"seconds": MEASURE_S}
    variants = podrace_variants(width)
    rates: dict[str, list[float]] = {name: [] for name in (*variants, *peers)}
    notes = {}
    best_layouts = {}
    for peer in peers:
        best_layouts[peer], result = try_layouts(peer, job)
        rates[peer].append(result["steps_per_second"])
        notes[peer] = describe_peer(best_layouts[peer], result)
    best_trial = max(rates[peer][0] for peer in peers)
    contenders = [peer for peer in peers if rates[peer][0] >= CONTENDER_SHARE * best_trial]
    for turn in range(repeats):  # Taking turns spreads the machine's drift over all of them.
        for name, variant in variants.items():
            summary = run_podrace(variant, steady_s=MEASURE_S).result
            rates[name].append(steady_rate(summary["metrics"]))
            notes[name] = describe_setup(summary)
        if turn < repeats - 1:  # A peer's trial counts as its first run.
            for peer in contenders:
                result = run_peer(peer, job | {"layout": best_layouts[peer]}).result
                rates[peer].append(result["steps_per_second"])

    medians = {name: statistics.median(values) for name, values in rates.items()}
    fastest = max(medians[peer] for peer in peers)
    limit = ceiling(width)
    rows = [
        [
            PEERS[name].label if name in peers else name,
            spread(values),
            f"{medians[name] / fastest:.2f}",
            "" if "swapped" in name else f"{medians[name] / limit:.0%}",
            notes[name],
        ]
        for name, values in rates.items()
    ]
    header = ["Trainer", "Steps a second", "Over the fastest peer", "Of the ceiling", "Setup"]
    print_table(f"W{width}, median of {repeats}; the ceiling is {limit:,.0f}", header, rows)
    peak = run_podrace(settings, steady_s=2, watch_memory=True).peak_bytes
    print(f"\npodrace's whole process tree peaks at {peak / 1e9:.2f} GB resident.", flush=True)


def main(peers: Sequence[str] = tuple(PEERS), repeats: int = 3) -> None:
    for peer in peers:
        peer_python(peer)
    for width in (64, 256):
        compare(width, peers, repeats)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", default=",".join(PEERS))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print_machine()
    main(arguments.peers.split(","), arguments.repeats)
