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
from podrace.diagnosis.bottlenecks import format_seconds
from podrace.distributed.ray_cluster.actor_pool import ActorHandle, RayActorPool
from podrace.distributed.ray_cluster.connection import Cluster, connect_to_cluster
from podrace.distributed.ray_cluster.local_node import LocalNode


class Workload(NamedTuple):
    """What one Ray actor collects in a round, and the network that acts."""

    env: str
    envs: int
    length: int
    network: dict[str, Any]


SLEEP_S = 0.02
SLEEPING_ENVS = 32
LINK_BYTES_PER_S = 10e9 / 8
STEP_COSTS_S = (0.001, 0.02)
WORKLOADS = {
    "CartPole, 64 wide": Workload("CartPole-v1", envs=16, length=128, network={}),
    "CartPole, 256 wide": Workload(
        "CartPole-v1", envs=16, length=128, network={"hidden": [256, 256]}
    ),
    "Atari's frames": Workload("benchmarks.envs:Frames", envs=8, length=32, network={}),
}


class RoundCosts(NamedTuple):
    """The sizes and times of one round of one Ray actor."""

    envs: int
    length: int
    weights_bytes: int
    round_bytes: int
    acting_s: float
    message_s: float
    """The trainer's CPU time to request the round, receive it and merge it with others."""
    learning_s: float


@contextlib.contextmanager
def two_nodes() -> Iterator[tuple[str, LocalNode]]:
    with contextlib.closing(LocalNode(1)) as head:  # noqa: SIM117
        with contextlib.closing(LocalNode(1, head.address)) as second:
            yield head.address, second


def train(env: str, **settings: Any) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    with tempfile.TemporaryDirectory() as folder:
        run = podrace.train(
            env, run_dir=Path(folder, "run"), quiet=True, metrics={"report": False}, **settings
        )
        return run.summary, run.metrics


def same_weights(address: str) -> list[str]:
    here, there = (
        train("CartPole-v1", layout=layout, stop={"steps": 20_000})[0]["weights_sha256"]
        for layout in ({"workers": 0}, {"cluster": address, "workers": 2, "inference": "local"})
    )
    verdict = "the same" if here == there else "DIFFERENT"
    return ["`weights_sha256`, here and on the cluster", f"{verdict}: {here[:12]}, {there[:12]}"]


def sleeping_envs(
    address: str, seconds: float, *, inference: str, groups: int, lag: int
) -> list[str]:
    settings = {
        "env": {"id": "benchmarks.envs:Costly", "kwargs": {"sleep_s": SLEEP_S}},
        "rollout": {"envs": SLEEPING_ENVS, "groups": groups, "length": 64, "lag": lag},
        "layout": {"cluster": address, "workers": SLEEPING_ENVS, "inference": inference},
    }
    rate = steady_rate(run_podrace(settings, steady_s=seconds).result["metrics"])
    share = f"{rate:,.0f} steps/s, {rate * SLEEP_S / SLEEPING_ENVS:.0%} of the ideal"
    return [
        f"{SLEEPING_ENVS} envs that sleep for {SLEEP_S * 1e3:g} ms: {inference}, lag {lag}",
        share,
    ]


def lost_node(address: str, node: LocalNode) -> list[str]:
    """Kill a node once the run has begun to learn, and report whether it still reaches 475."""
    at_kill: dict[str, Any] = {}

    def kill_node_once(progress: podrace.Progress) -> None:
        if not at_kill and progress.metrics.get("mean_return", 0) > 50:
            at_kill.update(progress.metrics)
            for process in node.processes():
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()

    layout = {"cluster": address, "workers": 2, "inference": "local"}
    stop = {"mean_return": 475, "steps": 1_000_000}
    summary, metrics = train("CartPole-v1", layout=layout, stop=stop, callback=kill_node_once)
    pause_s = np.diff([row["seconds"] for row in metrics[at_kill["round"] - 1 :]]).max()
    return [
        f"A node lost at step {at_kill['env_steps']:,}, at a score of {at_kill['mean_return']:.0f}",
        f"{'reached' if summary['reached_target'] else 'MISSED'} 475 at step "
        f"{summary['env_steps']:,}; restarts: {summary['restarts']}; a pause of {pause_s:.1f} s",
    ]


class Echo:
    """A Ray actor that answers every `collect` with the same recorded reply."""

    def set_reply(self, reply: np.ndarray) -> None:
        self._reply = np.array(reply)

    def collect(self, *request: Any) -> tuple[np.ndarray, None]:
        return self._reply, None


def time_messages(cluster: Cluster, request: tuple[Any, ...], reply: np.ndarray) -> float:
    """Return the trainer's CPU seconds for one request and its reply.

    A real exchange is repeated with each node, so that Ray's own threads can be counted too.
    """
    ray = cluster.ray
    repeats = 10 if len(reply) > 1e6 else 100
    echoes = [cluster.start(Echo, node) for node in cluster.nodes()]
    ray.get([echo.set_reply.remote(reply) for echo in echoes])
    started = time.process_time()
    for _ in range(repeats):
        replies = [ray.get(echo.collect.remote(*request)) for echo in echoes]
        results = [pickle.loads(pickled) for pickled, _error in replies]
        Round.merge([result.round for result, _sent_at in results])
    return (time.process_time() - started) / repeats / len(echoes)


def measure(cluster: Cluster, workload: Workload) -> RoundCosts:
    """Train for six rounds with one Ray actor, and return the costs of a typical round."""
    exchanges = []
    call = RayActorPool.call

    def recording_call(pool: RayActorPool, handle: ActorHandle, method: str, *request: Any) -> Any:
        reply = call(pool, handle, method, *request)
        if method == "collect":
            exchanges.append((request, reply))
        return reply

    with mock.patch.object(RayActorPool, "call", recording_call):
        _, metrics = train(
            workload.env,
            recipe=False,
            network=workload.network,
            algorithm={"epochs": 4},
            rollout={"envs": workload.envs, "groups": 1, "length": workload.length},
            layout={"cluster": cluster.address, "workers": 1, "inference": "local"},
            stop={"steps": 6 * workload.envs * workload.length},
        )

    def median_s(*kinds: str) -> float:
        return statistics.median(
            sum(row.get(f"time/{kind}", 0) for kind in kinds) for row in metrics[1:]
        )

    request, reply = exchanges[-1]
    outline, *weight_references = request
    return RoundCosts(
        envs=workload.envs,
        length=workload.length,
        weights_bytes=len(outline) + sum(map(len, cluster.ray.get(weight_references))),
        round_bytes=len(reply),
        acting_s=median_s("env", "inference", "record"),
        message_s=time_messages(cluster, request, reply),
        learning_s=median_s("learn"),
    )


def print_costs(measured: Mapping[str, RoundCosts]) -> None:
    rows = [
        [
            name,
            f"{costs.envs}, {costs.length}",
            format_bytes(costs.weights_bytes),
            format_bytes(costs.round_bytes),
            format_seconds(costs.acting_s),
            format_seconds(costs.message_s),
            format_seconds(costs.learning_s),
        ]
        for name, costs in measured.items()
    ]
    header = ["Workload", "Envs, steps", "Weights", "Experience", "Acting", "Messages", "Learning"]
    print_table("Measured, for one actor's round", header, rows)


def model_cluster(costs: RoundCosts, step_s: float) -> list[float]:
    """Return the actors that saturate each limit, then steps a second with 10 to 1,000 actors."""
    steps = costs.envs * costs.length
    acting_s = costs.acting_s + steps * step_s
    link_s = max(costs.round_bytes, costs.weights_bytes) / LINK_BYTES_PER_S
    limits_s = costs.message_s + costs.learning_s, costs.message_s, link_s
    saturating_actors = [max(1, acting_s / limit_s) for limit_s in limits_s]
    rates = [actors * steps / max(acting_s, actors * max(limits_s)) for actors in (10, 100, 1000)]
    return saturating_actors + rates


def print_model(measured: Mapping[str, RoundCosts]) -> None:
    rows = []
    for name, costs in measured.items():
        for step_s in STEP_COSTS_S:
            rounded = [float(f"{figure:.2g}") for figure in model_cluster(costs, step_s)]
            rows.append([name, format_seconds(step_s), *(f"{figure:,.0f}" for figure in rounded)])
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
    rows = []
    measured = {}
    with (
        two_nodes() as (address, second),
        connect_to_cluster(LayoutConfig(cluster=address)) as cluster,
    ):
        if "hash" in options.only:
            rows.append(same_weights(address))
        if "sleepers" in options.only:
            rows += [
                sleeping_envs(address, options.seconds, inference="central", groups=8, lag=0),
                sleeping_envs(address, options.seconds, inference="central", groups=8, lag=1),
                sleeping_envs(
                    address, options.seconds, inference="local", groups=SLEEPING_ENVS, lag=1
                ),
            ]
        if "model" in options.only:
            measured = {name: measure(cluster, workload) for name, workload in WORKLOADS.items()}
        if "node" in options.only:
            rows.append(lost_node(address, second))
    if rows:
        print_table("Two Ray nodes on this machine", ["Check", "Result"], rows)
    if measured:
        print_costs(measured)
        print_model(measured)


if __name__ == "__main__":
    main()
