"""Steps a second beside the peers, for the same env, network and gradient work."""

import argparse
import time
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from benchmarks.harness import run_peer
from benchmarks.intervals import estimate, verdict
from benchmarks.layouts import add_layouts_option, choose_layout
from benchmarks.options import add_names, add_seconds, comparison_parser
from benchmarks.page import not_run, publish
from benchmarks.peers import PEERS, peer_python
from benchmarks.turns import (
    COLUMNS,
    Turn,
    describe_timing,
    describe_turns,
    peer_turn,
    podrace_turn,
    speed_cells,
    speeds,
    take_turns,
)
from benchmarks.workloads import as_peer_job, throughput_settings
from podrace.config.layers import overlay
from podrace.core.machine import usable_cpus

WIDTHS = {"W64": 64, "W256": 256}
PEER_NAMES = "rltools", "pufferlib", "sbx", "sb3", "sample_factory", "rllib"
VARIANTS = {
    "lag1": ("podrace at lag 1", {"rollout": {"lag": 1}}),
    "bfloat16": ("podrace in bfloat16", {"network": {"precision": "bfloat16"}}),
    "envpool": (
        "podrace on EnvPool's CartPole, which is less work",
        {"env": "envpool:CartPole-v1"},
    ),
    "jax": ("podrace on CartPole in JAX, which is less work", {"env": "jax:CartPole-v1"}),
}
"""The label of each of podrace's other rows, and the settings that differ."""


def ceiling(width: int) -> float:
    """Return the steps a second if every core did only the env's steps and the matrix products."""
    import jax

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


def podrace_rows(width: int, variants: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Return the settings of each of podrace's rows in the table."""
    rows = {"podrace": throughput_settings(width)}
    for variant in variants:
        label, changes = VARIANTS[variant]
        rows[label] = overlay(throughput_settings(width), changes)
    return rows


def conclusions(results: Mapping[str, Sequence[Turn]]) -> list[str]:
    """Name the fastest peer, any peer that beats podrace, and the peers that were left out."""
    labels = [PEERS[peer].label for peer in PEER_NAMES]
    peers = {label: speeds(results[label]) for label in labels if label in results}
    notes = []
    if len(peers) > 1:
        fastest = max(peers, key=lambda label: estimate(peers[label]).mean)
        notes.append(f"Of these peers, {fastest} has the highest mean.")
    for label, theirs in peers.items():
        if verdict(speeds(results["podrace"]), theirs) == "slower":
            notes.append(f"**{label} is faster than podrace.**")
    return notes + not_run(labels, peers)


def compare(workload: str, options: argparse.Namespace) -> None:
    width = WIDTHS[workload]
    contenders = {
        label: podrace_turn(settings, options.seconds)
        for label, settings in podrace_rows(width, options.variants).items()
    }
    job = as_peer_job(throughput_settings(width)) | {"seconds": options.seconds}
    notes = []
    for peer in options.peers:
        choice = choose_layout(peer, job, options.layouts)
        peer_job = job | {"layout": choice.layout}
        contenders[PEERS[peer].label] = peer_turn(peer, peer_job)
        notes += choice.notes
        if peer == "rltools":
            build = run_peer(peer, peer_job | {"seconds": 0, "recompile": True}).result
            compile_s = build["compile_s"]
            notes.insert(
                0, f"RLtools first compiles C++ for {compile_s:.0f} s, which its row omits."
            )

    results = take_turns(contenders, options.turns)
    limit = ceiling(width)
    share = estimate(speeds(results["podrace"])).mean / limit
    publish(
        f"throughput-{workload}",
        ["Trainer", "Steps per second", *COLUMNS, "Layout"],
        [
            [label, *speed_cells(turns, results["podrace"]), turns[-1].setup]
            for label, turns in results.items()
        ],
        conditions=f"**{workload}.** {describe_timing(options.seconds)} "
        + describe_turns(options.turns),
        notes=[
            *conclusions(results),
            f"The ceiling is {limit:,.0f}, and podrace reaches {share:.0%} of it.",
            *notes,
        ],
        versions={label: turns[-1].versions for label, turns in results.items()},
        page=options.page,
    )


def main() -> None:
    parser = comparison_parser(__doc__, turns=5)
    add_seconds(parser, 3)
    add_names(parser, "--workloads", WIDTHS, may_be_empty=False)
    add_names(parser, "--peers", PEER_NAMES)
    add_names(parser, "--variants", VARIANTS)
    add_layouts_option(parser)
    options = parser.parse_args()
    for peer in options.peers:
        peer_python(peer)
    for workload in options.workloads:
        compare(workload, options)


if __name__ == "__main__":
    main()
