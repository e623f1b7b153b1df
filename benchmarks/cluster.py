"""A two-node Ray cluster on this machine, and a model of larger ones from what it measures."""

import argparse
import contextlib
import os
import pickle
import statistics
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import psutil

import podrace
from benchmarks.harness import print_machine, print_table, run_podrace, steady_rate
from podrace.config.schema import LayoutConfig
from podrace.core.errors import format_bytes
from podrace.core.transitions import Round
from podrace.diagnosis.causes import format_seconds
from podrace.distributed.ray_cluster.actor_pool import RayActorPool
from podrace.distributed.ray_cluster.connection import Cluster, connected
from podrace.distributed.ray_cluster.local_node import LocalNode

SLEEP_S, SLEEPERS = 0.02, 32
SLEEPING_LAYOUTS = ("central", 8, 0), ("central", 8, 1), ("local", SLEEPERS, 1)
"""The inference, the groups and the lag."""
LINK_BYTES_PER_S = 10e9 / 8
STEP_COSTS_S = (0.001, 0.02)
WORKLOADS = {
    "CartPole, 64 wide": ("CartPole-v1", 16, 128, {}),
    "CartPole, 256 wide": ("CartPole-v1", 16, 128, {"hidden": [256, 256]}),
    "Atari's frames": ("benchmarks.envs:Frames", 8, 32, {}),
}
"""An actor's env, how many it has, the steps in a round, and the network."""


class Costs(NamedTuple):
    """Of one actor's round."""

    envs: int
    length: int
    weights_bytes: int
    round_bytes: int
    acting_s: float
    message_s: float
    """The trainer's CPU time in asking for it, receiving it and merging it with others."""
    learning_s: float


@contextlib.contextmanager
def two_nodes() -> Iterator[tuple[str, LocalNode]]:
    with contextlib.closing(LocalNode(1)) as head:  # noqa: SIM117
        with contextlib.closing(LocalNode(1, head.address)) as second:
            yield head.address, second


def train(env: str, **settings: Any) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"metrics": {"report": False}, "quiet": True, "run_dir": Path(folder, "run")}
        run = podrace.train(env, **quiet, **settings)
        return run.summary, run.metrics


def same_weights(address: str) -> list[str]:
    here, there = (
        train("CartPole-v1", layout=layout, stop={"steps": 20_000})[0]["weights_sha256"]
        for layout in ({"workers": 0}, {"cluster": address, "workers": 2, "inference": "local"})
    )
    verdict = "the same" if here == there else "DIFFERENT"
    return ["`weights_sha256`, here and on the cluster", f"{verdict}: {here[:12]}, {there[:12]}"]


def sleepers(address: str, seconds: float, inference: str, groups: int, lag: int) -> list[str]:
    settings = {
        "env": {"id": "benchmarks.envs:Costly", "kwargs": {"sleep_s": SLEEP_S}},
        "rollout": {"envs": SLEEPERS, "groups": groups, "length": 64, "lag": lag},
        "layout": {"cluster": address, "workers": SLEEPERS, "inference": inference},
    }
    rate = steady_rate(run_podrace(settings, steady_s=seconds).result["metrics"])
    share = f"{rate:,.0f} steps/s, {rate * SLEEP_S / SLEEPERS:.0%} of the ideal (aim: 80%)"
    return [f"{SLEEPERS} envs that sleep for {SLEEP_S * 1e3:g} ms: {inference}, lag {lag}", share]


def lost_node(address: str, doomed: LocalNode) -> list[str]:
    killed = {}

    def strike(progress: podrace.Progress) -> None:
        if not killed and progress.metrics.get("mean_return", 0) > 50:
            killed.update(progress.metrics)
            for process in doomed.processes():
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()

    layout = {"cluster": address, "workers": 2, "inference": "local"}
    stop = {"mean_return": 475, "steps": 1_000_000}
    summary, metrics = train("CartPole-v1", layout=layout, stop=stop, callback=strike)
    pause_s = np.diff([row["seconds"] for row in metrics[killed["round"] - 1 :]]).max()
    return [
        f"A node lost at step {killed['env_steps']:,}, at a score of {killed['mean_return']:.0f}",
        f"{'reached' if summary['reached_target'] else 'MISSED'} 475 at step "
        f"{summary['env_steps']:,}; restarts: {summary['restarts']}; a pause of {pause_s:.1f} s",
    ]


class Echo:
    def hold(self, answer: Any) -> None:
        self._answer = np.array(answer)

    def harvest(self, *parcel: Any) -> Any:
        return self._answer, None


def message_s(cluster: Cluster, parcel: tuple[Any, ...], answer: Any) -> float:
    """Repeat a real exchange with each node, so that Ray's own threads can be counted too."""
    ray, repeats = cluster.ray, 10 if len(answer) > 1e6 else 100
    echoes = [cluster.start(Echo, node) for node in cluster.nodes()]
    ray.get([echo.hold.remote(answer) for echo in echoes])
    started = time.process_time()
    for _ in range(repeats):
        answers = [ray.get(echo.harvest.remote(*parcel))[0] for echo in echoes]
        Round.merge([pickle.loads(it)[0].round for it in answers])
    return (time.process_time() - started) / repeats / len(echoes)


def measure(cluster: Cluster, env: str, envs: int, length: int, network: Any) -> Costs:
    exchanges, call = [], RayActorPool.call

    def overheard(*arguments: Any) -> Any:
        exchanges.append((arguments[3:], call(*arguments)))
        return exchanges[-1][1]

    with mock.patch.object(RayActorPool, "call", overheard):
        _, metrics = train(
            env,
            recipe=False,
            network=network,
            algorithm={"epochs": 4},
            rollout={"envs": envs, "groups": 1, "length": length},
            layout={"cluster": cluster.address, "workers": 1, "inference": "local"},
            stop={"steps": 6 * envs * length},
        )

    def typical(*kinds: str) -> float:
        return statistics.median(sum(it.get(f"time/{k}", 0) for k in kinds) for it in metrics[1:])

    parcel, answer = exchanges[-1]
    sizes = sum(map(len, (parcel[0], *cluster.ray.get([*parcel[1:]])))), len(answer)
    times = typical("env", "inference", "record"), message_s(cluster, parcel, answer)
    return Costs(envs, length, *sizes, *times, typical("learn"))


def print_model(measured: Mapping[str, Costs]) -> None:
    print_table(
        "Measured, for one actor's round",
        ["Workload", "Envs, steps", "Weights", "Experience", "Acting", "Messages", "Learning"],
        (
            [
                name,
                f"{it.envs}, {it.length}",
                *map(format_bytes, it[2:4]),
                *map(format_seconds, it[4:]),
            ]
            for name, it in measured.items()
        ),
    )
    rows = []
    for name, it in measured.items():
        for step_s in STEP_COSTS_S:
            acting_s = it.acting_s + it.envs * it.length * step_s
            link_s = max(it.round_bytes, it.weights_bytes) / LINK_BYTES_PER_S
            limits = it.message_s + it.learning_s, it.message_s, link_s
            rates = (
                actors * it.envs * it.length / max(acting_s, actors * max(limits))
                for actors in (10, 100, 1000)
            )
            figures = (
                f"{float(f'{x:.2g}'):,.0f}"
                for x in (*(max(1, acting_s / s) for s in limits), *rates)
            )
            rows.append([name, format_seconds(step_s), *figures])
    saturation = ["Actors that saturate the learner", "If learning were free", "A 10 Gbit/s link"]
    header = ["Workload", "Env step", *saturation, "Steps/s with 10", "100", "1,000 actors"]
    print_table("Modelled, not measured", header, rows)


def main() -> None:
    parts = ["hash", "sleepers", "model", "node"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seconds", type=float, default=15.0, help="of the sleeping envs")
    options = parser.parse_args()
    os.environ.setdefault("RAY_AUTH_TOKEN", os.urandom(16).hex())
    print_machine()
    rows, measured = [], {}
    with two_nodes() as (address, second), connected(LayoutConfig(cluster=address)) as cluster:
        if "hash" in options.only:
            rows.append(same_weights(address))
        if "sleepers" in options.only:
            rows += [sleepers(address, options.seconds, *it) for it in SLEEPING_LAYOUTS]
        if "model" in options.only:
            measured = {name: measure(cluster, *it) for name, it in WORKLOADS.items()}
        if "node" in options.only:
            rows.append(lost_node(address, second))
    if rows:
        print_table("Two Ray nodes on this machine", ["Check", "Result"], rows)
    if measured:
        print_model(measured)


if __name__ == "__main__":
    main()
