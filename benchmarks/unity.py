"""podrace-learn beside the official mlagents-learn, on the same stand-in player and YAML file.

PODRACE_MLAGENTS_PYTHON names the Python of an environment that has mlagents 1.1.0. That trainer
listens on every interface.
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import yaml

import standin
from benchmarks.harness import ROOT, print_machine, print_table, spread

SEEDS = range(3)
SCORE = 80.0
WIDTHS = 64, 256
_LINE = re.compile(r"Step: (\d+)\. Time Elapsed: ([\d.]+) s\. (?:Mean Reward: (-?\d+\.\d+))?")


class Summary(NamedTuple):
    """One of the progress lines that both trainers print."""

    step: int
    seconds: float
    reward: float | None


def learn(
    command: list[str], width: int, seed: int, players: int, **changes: object
) -> list[Summary]:
    config = yaml.safe_load((ROOT / "standin/configs/ball.yaml").read_text())
    trainer = config["behaviors"]["3DBall"]
    trainer["network_settings"]["hidden_units"] = width
    trainer |= changes
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "trainer.yaml").write_text(yaml.safe_dump(config))
        flags = ["--env", str(standin.install(Path(folder))), "--num-envs", str(players)]
        arguments = [*command, "trainer.yaml", "--seed", str(seed), *flags]
        done = subprocess.run(arguments, cwd=folder, capture_output=True, text=True, check=True)
    return [
        Summary(int(step), float(seconds), float(reward) if reward else None)
        for step, seconds, reward in _LINE.findall(done.stdout + done.stderr)
    ]


def rate(run: list[Summary]) -> float:
    """Return the steps a second from the second summary on, when both trainers have warmed up."""
    return (run[-1].step - run[1].step) / (run[-1].seconds - run[1].seconds)


def steps_to_score(run: list[Summary]) -> float:
    return next((summary.step for summary in run if (summary.reward or 0) >= SCORE), float("inf"))


def last_reward(run: list[Summary]) -> float:
    return statistics.fmean([summary.reward for summary in run if summary.reward is not None][-3:])


def main() -> None:
    official = os.environ.get("PODRACE_MLAGENTS_PYTHON")
    if not official:
        print("Skipped, as PODRACE_MLAGENTS_PYTHON names no Python that has mlagents 1.1.0.")
        return
    trainers = {
        "mlagents-learn": [official, "-m", "mlagents.trainers.learn"],
        "podrace-learn": [sys.executable, "-m", "podrace.cli.learn"],
    }
    print_machine()
    rows = []
    layout_rows = []
    for width in WIDTHS:
        runs: dict[str, list[list[Summary]]] = {name: [] for name in trainers}
        for seed in SEEDS:
            for name, command in trainers.items():
                runs[name].append(learn(command, width, seed, players=1))
        for name, trainer_runs in runs.items():
            pairs = zip(trainer_runs, runs["mlagents-learn"], strict=True)
            rows.append(
                [
                    f"2 x {width}",
                    name,
                    spread(map(rate, trainer_runs)),
                    spread((rate(run) / rate(baseline) for run, baseline in pairs), 2),
                    spread(map(steps_to_score, trainer_runs)),
                    spread(map(last_reward, trainer_runs), 1),
                ]
            )
            short_runs = [
                learn(
                    trainers[name],
                    width,
                    seed=0,
                    players=players,
                    threaded=threaded,
                    max_steps=28_000,
                )
                for players, threaded in ((2, False), (4, False), (1, True))
            ]
            layout_rows.append([f"2 x {width}", name, *(f"{rate(run):,.0f}" for run in short_runs)])
    header = ["Network", "Trainer", "Steps/s", "Ratio", f"Steps to {SCORE:g}", "Last reward"]
    print_table("One player of 12 agents", header, rows)
    header = ["Network", "Trainer", "2 players", "4 players", "1 player, threaded"]
    print_table("Steps/s in other layouts, one short run each", header, layout_rows)


if __name__ == "__main__":
    main()
