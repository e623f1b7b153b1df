"""Envs written in JAX: speed beside a bare JAX loop, and time to a score beside Brax's own PPO.

pip install -e ".[brax]" && python -m benchmarks.on_device [bare] [brax] [--repeats N]
"""

import argparse
from typing import Any, NamedTuple

from benchmarks.harness import (
    ROOT,
    one_core_each,
    print_machine,
    print_table,
    run_podrace,
    run_script,
    spread,
    steady_rate,
)
from benchmarks.workloads import as_peer_job, throughput_settings

MEASURE_S = 4


class BraxTask(NamedTuple):
    env: str
    backend: str
    score: float
    brax_settings: dict[str, Any]
    limit_s: float


CPU_TASK = BraxTask(
    "hopper",
    "positional",
    1000,
    {
        "num_envs": 64,
        "batch_size": 8,
        "num_minibatches": 8,
        "unroll_length": 32,
        "num_updates_per_batch": 8,
        "learning_rate": 1e-3,
        "discounting": 0.99,
        "entropy_cost": 0,
        "reward_scaling": 0.1,
        "clipping_epsilon": 0.2,
        "max_grad_norm": 0.5,
        "hidden": [64, 64],
    },
    limit_s=300,
)
"""Brax publishes no settings for a CPU. These were the quickest of three on seed 100."""
GPU_TASK = BraxTask(
    "ant",
    "positional",
    4000,
    {
        "num_envs": 4096,
        "batch_size": 2048,
        "num_minibatches": 32,
        "unroll_length": 5,
        "num_updates_per_batch": 4,
        "learning_rate": 3e-4,
        "discounting": 0.97,
        "entropy_cost": 1e-2,
        "reward_scaling": 10,
    },
    limit_s=60,
)
"""Its settings are those that Brax publishes for this task."""


def jax_cartpole(width: int, envs: int = 128) -> dict[str, Any]:
    """Return W64 or W256 on the JAX env. More envs keep the same number of minibatches."""
    settings = throughput_settings(width, "jax:CartPole-v1")
    settings["rollout"]["envs"] = envs
    settings["algorithm"]["minibatch_size"] = 16 * envs
    settings["stop"]["steps"] = 10**12
    return settings | {"metrics": {"report": False}}


def rates_beside_bare_loop(
    settings: dict[str, Any], seconds: float = MEASURE_S
) -> tuple[float, float]:
    """Return podrace's steps a second, and the bare loop's."""
    summary = run_podrace(settings, steady_s=seconds).result
    bare = run_script(["-m", "benchmarks.bare_jax"], as_peer_job(settings) | {"seconds": seconds})
    # The rounds of one call arrive together, so the time is measured between the ends of calls.
    ends = summary["metrics"][:: summary["workload"]["rounds_per_call"]]
    return steady_rate(ends), bare.result["steps_per_second"]


class Attempt(NamedTuple):
    reached: bool
    env_steps: int
    seconds: float
    """Of the whole process, with an empty compile cache."""


def podrace_to_score(task: BraxTask, seed: int) -> Attempt:
    settings = {
        "env": {"id": f"brax:{task.env}", "kwargs": {"backend": task.backend}},
        "seed": seed,
        "stop": {"mean_return": task.score, "minutes": task.limit_s / 60},
        "metrics": {"report": False},
    }
    summary, seconds, _ = run_podrace(settings, cold=True)
    return Attempt(summary["reached_target"], summary["env_steps"], seconds)


def brax_to_score(task: BraxTask, seed: int) -> Attempt:
    job = task._asdict() | {"seed": seed, "seconds": task.limit_s, "ppo": task.brax_settings}
    result, seconds, _ = run_script([ROOT / "benchmarks/peers/run_brax.py"], job)
    return Attempt(result["reached"], result["env_steps"], seconds)


def bare(repeats: int) -> None:
    rows = []
    for width in (64, 256):
        pairs = [rates_beside_bare_loop(jax_cartpole(width)) for _ in range(repeats)]
        ratios = spread((ours / theirs for ours, theirs in pairs), digits=2)
        rows.append([f"W{width}", *map(spread, zip(*pairs, strict=True)), ratios])
    print_table("Steps a second", ["Workload", "podrace", "A bare JAX loop", "Ratio"], rows)


def brax(repeats: int) -> None:
    trainers = {"podrace": podrace_to_score, "Brax's PPO": brax_to_score}
    runs = [(name, seed) for seed in range(repeats) for name in trainers]
    results = one_core_each(lambda name, seed: trainers[name](CPU_TASK, seed), runs)
    attempts = {name: results[index :: len(trainers)] for index, name in enumerate(trainers)}
    rows = [
        [
            name,
            f"{sum(run.reached for run in runs)} of {len(runs)}",
            spread(run.env_steps for run in runs),
            spread(run.seconds for run in runs),
        ]
        for name, runs in attempts.items()
    ]
    print_table(
        f"{CPU_TASK.env} to {CPU_TASK.score:,}",
        ["Trainer", "Reached", "Env steps", "Seconds"],
        rows,
    )


if __name__ == "__main__":
    sections = {section.__name__: section for section in (bare, brax)}
    parser = argparse.ArgumentParser()
    parser.add_argument("sections", nargs="*", default=list(sections))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print_machine()
    for section in arguments.sections:
        sections[section](arguments.repeats)
