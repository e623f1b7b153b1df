"""Whole-process seconds until the last 100 training episodes average the score.

Each turn is a seed, counted from 0. The recipes were tuned on seeds from 100 up. `--peers` get
podrace's recipe, and are stopped after `--limit` seconds of training. `--zoo` get the RL Zoo's
recipes, and run to their end. Those are written for SB3's PPO, so they suit only SB3 and SBX.
"""

import argparse
import statistics
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from benchmarks.harness import describe_pinning, one_core_each, run_peer, run_podrace
from benchmarks.intervals import Verdict, estimate, ratio, verdict
from benchmarks.options import add_names, comparison_parser
from benchmarks.page import not_run, publish
from benchmarks.peers import PEERS, peer_python
from benchmarks.turns import COLUMNS, describe_turns
from benchmarks.workloads import TARGETS, ZOO, recipe_as_peer_job

ONE_CORE = {"workers": 0, "threads": 1, "batched": True}
PEER_NAMES = "sb3", "sbx", "pufferlib", "sample_factory", "rllib"
"""RLtools has no discrete actions, which all of these envs have."""
ZOO_PEERS = "sb3", "sbx"
REFERENCE = "podrace, its recipe"
VARIANTS = {"defaults": "podrace, untuned defaults", "warm": "podrace, its recipe, compiled before"}


class Timing(NamedTuple):
    """A run's time. If it ran out of steps or time, it would have needed more than `seconds`."""

    seconds: float
    reached: bool
    peak_bytes: int = 0
    versions: Mapping[str, str] = {}


Timings = Sequence[Sequence[Timing]]
"""One trainer's runs, by env and then by seed."""


def cell(timings: Sequence[Timing]) -> str:
    text = estimate([timing.seconds for timing in timings]).text(1)
    missed = sum(not timing.reached for timing in timings)
    return f"over {text}; {missed} never" if missed else text


def seconds_by_seed(timings: Timings) -> list[float]:
    """Return each seed's geometric mean over the envs."""
    return [
        statistics.geometric_mean(timing.seconds for timing in seed)
        for seed in zip(*timings, strict=True)
    ]


def all_reached(timings: Timings) -> bool:
    return all(timing.reached for env in timings for timing in env)


def compare(ours: Timings, theirs: Timings) -> tuple[str, Verdict]:
    """Return how many times as fast podrace is, and the verdict.

    A stopped run's time is a lower bound. It can show that its trainer is slower, and nothing else.
    """
    # A shorter time is a higher speed, so the order is the reverse of that for speeds.
    pair = seconds_by_seed(theirs), seconds_by_seed(ours)
    text = ratio(*pair).text(2)
    result = verdict(*pair)
    match all_reached(ours), all_reached(theirs):
        case True, True:
            return text, result
        case True, False:
            return f"over {text}", result if result == "faster" else "unknown"
        case False, True:
            return f"under {text}", result if result == "slower" else "unknown"
    return "", "unknown"


def table_row(label: str, timings: Timings, reference: Timings) -> list[str]:
    over = "" if all_reached(timings) else "over "
    peak_bytes = max(timing.peak_bytes for env in timings for timing in env)
    return [
        label,
        *map(cell, timings),
        over + estimate(seconds_by_seed(timings)).text(1),
        *(("", "") if timings is reference else compare(reference, timings)),
        f"{peak_bytes / 1e6:,.0f}",
    ]


def podrace_settings(env: str, seed: int, recipe: bool) -> dict[str, Any]:
    return {"env": env, "seed": seed, "recipe": recipe, "stop": {"mean_return": TARGETS[env]}}


def time_podrace(env: str, seed: int, recipe: bool = True, cold: bool = True) -> Timing:
    outcome = run_podrace(podrace_settings(env, seed, recipe), cold=cold)
    return Timing(outcome.process_s, outcome.result["reached_target"], outcome.peak_bytes)


def time_peer(env: str, seed: int, peer: str, jobs: Mapping[str, dict[str, Any]]) -> Timing:
    job = jobs[env] | {"seed": seed, "target": TARGETS[env], "layout": ONE_CORE}
    result, seconds, peak_bytes = run_peer(peer, job)
    return Timing(seconds, result["reached"], peak_bytes, result["versions"])


def peer_label(peer: str, recipe: str) -> str:
    return f"{PEERS[peer].label}, {recipe} recipe"


def contenders(options: argparse.Namespace) -> dict[str, Callable[[str, int], Timing]]:
    jobs = {env: recipe_as_peer_job(env) | {"limit_s": options.limit} for env in options.envs}
    trainers: dict[str, Callable[[str, int], Timing]] = {REFERENCE: time_podrace}
    for variant in options.variants:
        trainers[VARIANTS[variant]] = partial(
            time_podrace, recipe=variant != "defaults", cold=variant != "warm"
        )
    for peer in options.peers:
        trainers[peer_label(peer, "podrace's")] = partial(time_peer, peer=peer, jobs=jobs)
    for peer in options.zoo:
        trainers[peer_label(peer, "RL Zoo")] = partial(time_peer, peer=peer, jobs=ZOO)
    return trainers


def prepare(options: argparse.Namespace) -> None:
    """Install the peers. Make short runs that write podrace's bytecode and fill its own cache."""
    for peer in (*options.peers, *options.zoo):
        peer_python(peer)
    envs = options.envs if "warm" in options.variants else options.envs[:1]
    short_run = partial(run_podrace, steady_s=0)
    one_core_each(short_run, [[podrace_settings(env, 0, recipe=True)] for env in envs])


def main() -> None:
    parser = comparison_parser(__doc__, turns=5)
    add_names(parser, "--envs", ZOO, may_be_empty=False)
    add_names(parser, "--peers", PEER_NAMES)
    add_names(parser, "--zoo", ZOO_PEERS)
    add_names(parser, "--variants", VARIANTS)
    parser.add_argument("--limit", type=float, default=100, help="seconds (default 100)")
    options = parser.parse_args()
    prepare(options)
    trainers = contenders(options)

    def measure(label: str, env: str, seed: int) -> Timing:
        timing = trainers[label](env, seed)
        print(f"{label}; {env}; seed {seed}: {cell([timing])}", file=sys.stderr, flush=True)
        return timing

    seeds = range(options.turns)
    # The longest runs go first, so that no core is idle for long at the end.
    runs = [
        (label, env, seed)
        for seed in seeds
        for env in reversed(options.envs)
        for label in reversed(trainers)
    ]
    timed = dict(zip(runs, one_core_each(measure, runs), strict=True))
    results = {
        label: [[timed[label, env, seed] for seed in seeds] for env in options.envs]
        for label in trainers
    }
    everything = [
        *ZOO,
        *(peer_label(peer, "podrace's") for peer in PEER_NAMES),
        *(peer_label(peer, "RL Zoo") for peer in ZOO_PEERS),
    ]
    publish(
        "time-to-score",
        ["Trainer", *(f"{env}, {TARGETS[env]}" for env in options.envs), "All envs", *COLUMNS],
        [table_row(label, timings, results[REFERENCE]) for label, timings in results.items()],
        conditions=f"Seconds for the whole process. {describe_pinning()} Unless its row says "
        "otherwise, podrace starts with an empty cache, so its time includes all compiling. A peer "
        f"with podrace's recipe is stopped after {options.limit:g} s of training. "
        + describe_turns(options.turns, "seed"),
        notes=not_run(everything, [*options.envs, *trainers]),
        versions={
            label.partition(",")[0]: timings[0][0].versions for label, timings in results.items()
        },
        page=options.page,
    )


if __name__ == "__main__":
    main()
