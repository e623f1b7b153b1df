"""What self-play and teams learn. Each run has one core.

python -m benchmarks.games [WORD ...]   runs the cases whose names contain one of the words
"""

import sys
import tempfile
from collections.abc import Callable, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal, NamedTuple

import podrace
from benchmarks.harness import (
    Outcome,
    one_core_each,
    print_machine,
    print_table,
    run_podrace,
    select_cases,
    spread,
)

Scorer = Callable[[Path], dict[str, float]]
"""Takes a run's folder, and returns named results."""


def exploitability(name: str) -> Scorer:
    def score(run: Path) -> dict[str, float]:
        import pyspiel
        from open_spiel.python.algorithms.exploitability import exploitability
        from open_spiel.python.policy import TabularPolicy

        game = pyspiel.load_game(name)
        table = TabularPolicy(game)
        obs = [state.information_state_tensor() for state in table.states]
        probabilities = podrace.load(run).probabilities(obs, mask=table.legal_actions_mask)
        table.action_probability_array = probabilities.astype(float)
        return {"exploitability": exploitability(game, table)}

    return score


def against_random(outcome: Literal["wins", "losses"]) -> Scorer:
    count = attrgetter(outcome)

    def score(run: Path) -> dict[str, float]:
        result = podrace.evaluate(run, episodes=1000, against="random", eval={"envs": 100})
        return {
            f"% {outcome} as {contest.team}": count(contest) / 10 for contest in result.contests
        }

    return score


def improvement(run: Path) -> dict[str, float]:
    returns = [row["mean_return"] for row in podrace.Run(run).metrics if "mean_return" in row]
    return {"return at first": returns[0], "at last": returns[-1]}


def success(run: Path) -> dict[str, float]:
    return {"% success": 100 * podrace.evaluate(run, episodes=200).info["is_success"]}


class Case(NamedTuple):
    """A run's settings, and how its result is scored and printed."""

    settings: dict[str, Any]
    score: Scorer
    digits: int = 1
    seeds: int = 3


def team(env: str, name: str, steps: int, **settings: float) -> dict[str, Any]:
    algorithm = {"name": name, "epochs": 4, "minibatch_size": 512, "learning_rate": 3e-3}
    rollout = {"envs": 32, "length": 25}
    stop = {"steps": steps, "window": 960}
    return {"env": env, "algorithm": algorithm | settings, "rollout": rollout, "stop": stop}


CASES = {
    "Leduc poker": Case(
        {"env": "openspiel:leduc_poker", "stop": {"minutes": 10}},
        exploitability("leduc_poker"),
        digits=3,
        seeds=1,
    ),
    "Kuhn poker": Case(
        {"env": "openspiel:kuhn_poker", "stop": {"minutes": 2}},
        exploitability("kuhn_poker"),
        digits=3,
    ),
    "Tic-tac-toe": Case({"env": "pettingzoo:tictactoe"}, against_random("losses"), seeds=1),
    "Connect Four": Case({"env": "pettingzoo:connect_four"}, against_random("wins"), seeds=1),
    **{
        f"simple_spread, {name}": Case(
            team("pettingzoo:simple_spread", name, 60_000, gamma=0.9), improvement, seeds=1
        )
        for name in ("mappo", "poca")
    },
    **{
        f"Sacrifice, {name}": Case(
            team("examples.sacrifice:Sacrifice", name, 40_000), success, digits=0
        )
        for name in ("poca", "ppo")
    },
}


def main(words: Sequence[str] = ()) -> None:
    cases = select_cases(CASES, words)
    runs = [(name, seed) for name, case in cases.items() for seed in range(case.seeds)]

    with tempfile.TemporaryDirectory() as folder:

        def train(name: str, seed: int) -> Outcome:
            settings = cases[name].settings | {"seed": seed}
            return run_podrace(settings, keep_in=Path(folder, f"{name} {seed}"))

        outcomes = dict(zip(runs, one_core_each(train, runs), strict=True))
        rows = []
        for name, case in cases.items():
            by_seed = [outcomes[name, seed] for seed in range(case.seeds)]
            scores = [case.score(Path(folder, f"{name} {seed}")) for seed in range(case.seeds)]
            results = [
                f"{key} {spread((score[key] for score in scores), case.digits)}"
                for key in scores[0]
            ]
            steps = spread(outcome.result["env_steps"] for outcome in by_seed)
            seconds = spread(outcome.process_s for outcome in by_seed)
            rows.append([name, case.seeds, steps, seconds, "; ".join(results)])
    print_table("Games and teams", ["Case", "Seeds", "Env steps", "Seconds", "Result"], rows)


if __name__ == "__main__":
    print_machine()
    main(sys.argv[1:])
