"""What is learned, and in how many steps. Nothing here is timed.

python -m benchmarks.scores [WORD ...]   runs the cases whose names contain one of the words
"""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from benchmarks.harness import (
    one_core_each,
    print_machine,
    print_table,
    run_podrace,
    select_cases,
    spread,
)
from benchmarks.workloads import TARGETS


class Case(NamedTuple):
    """A run's settings, and how many seeds to run."""

    settings: dict[str, Any]
    seeds: int


def solve(env: str, seeds: int = 5, **settings: Any) -> Case:
    """Return a case that stops at the env's target score."""
    stop = {"mean_return": TARGETS.get(env, 475)} | settings.pop("stop", {})
    return Case({"env": env, "stop": stop, **settings}, seeds)


WITHOUT_VELOCITIES = "benchmarks.envs:cartpole_without_velocities"
CASES = {
    **{env: solve(env) for env in TARGETS},
    **{
        f"LunarLander-v3, lag {lag}": solve("LunarLander-v3", seeds=11, rollout={"lag": lag})
        for lag in (0, 1)
    },
    **{
        f"CartPole-v1, {name}": solve("CartPole-v1", seeds=3, algorithm={"name": name})
        for name in ("impala", "a2c", "pg")
    },
    **{
        f"CartPole without velocities, {memory or 'no memory'}": solve(
            WITHOUT_VELOCITIES, seeds=3, network={"memory": memory}, stop={"steps": 400_000}
        )
        for memory in ("gru", "lstm", None)
    },
    "Breakout": Case({"env": "jax:Breakout-MinAtar"}, seeds=3),
    "Breakout, no learning": Case(
        {
            "env": "jax:Breakout-MinAtar",
            "algorithm": {"learning_rate": 0},
            "stop": {"steps": 20_000},
        },
        seeds=3,
    ),
    # These two targets are CleanRL's published means at a million steps, which is the budget.
    "Walker2d-v5": solve("Walker2d-v5", seeds=3, stop={"mean_return": 2288}),
    "HalfCheetah-v5": solve("HalfCheetah-v5", seeds=3, stop={"mean_return": 1443}),
    "Hopper-v5": Case({"env": "Hopper-v5"}, seeds=3),
}


def main(words: Sequence[str] = ()) -> None:
    cases = select_cases(CASES, words)
    runs = [(name, seed) for name in reversed(cases) for seed in range(cases[name].seeds)]

    def train(name: str, seed: int) -> dict[str, Any]:
        return run_podrace(cases[name].settings | {"seed": seed}).result

    results = dict(zip(runs, one_core_each(train, runs), strict=True))
    rows = []
    for name, case in cases.items():
        summaries = [results[name, seed] for seed in range(case.seeds)]
        target = case.settings.get("stop", {}).get("mean_return")
        reached = sum(summary["reached_target"] for summary in summaries)
        rows.append(
            [
                name,
                "" if target is None else f"{target}: {reached} of {case.seeds}",
                spread(summary["env_steps"] for summary in summaries),
                spread((summary["mean_return"] for summary in summaries), digits=1),
            ]
        )
    print_table(
        "Scores, as median (range) over seeds",
        ["Case", "Reached", "Env steps", "Mean of the last 100 episodes"],
        rows,
    )


if __name__ == "__main__":
    print_machine()
    main(sys.argv[1:])
