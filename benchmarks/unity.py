"""podrace-learn beside the official mlagents-learn, on the same stand-in player and YAML file.

PODRACE_MLAGENTS_PYTHON names the Python of an environment that has mlagents 1.1.0. By default it
is the one in benchmarks/.peers/mlagents. That trainer listens on every interface.
"""

import argparse
import os
import re
import statistics
import sys
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import yaml

import standin
from benchmarks.harness import ROOT, run_command, spread
from benchmarks.options import add_names, comparison_parser
from benchmarks.page import publish
from benchmarks.peers import ENVIRONMENTS
from benchmarks.turns import COLUMNS, Turn, describe_turns, speed_cells, take_turns

SCORE = 80.0
WIDTHS = "64", "256"
SUMMARY_STEPS = 4000
LAYOUTS = {"2 players": (2, False), "4 players": (4, False), "1 player, threaded": (1, True)}
LAYOUT_STEPS = 28_000
_LINE = re.compile(r"Step: (\d+)\. Time Elapsed: ([\d.]+) s\. (?:Mean Reward: (-?\d+\.\d+))?")


class Summary(NamedTuple):
    """One of the progress lines that both trainers print."""

    step: int
    seconds: float
    reward: float | None


class Run(NamedTuple):
    summaries: list[Summary]
    peak_bytes: int

    @property
    def rate(self) -> float:
        """The steps a second from the second summary on, when both trainers have warmed up."""
        first, last = self.summaries[1], self.summaries[-1]
        return (last.step - first.step) / (last.seconds - first.seconds)

    @property
    def steps_to_score(self) -> int | None:
        return next((line.step for line in self.summaries if (line.reward or 0) >= SCORE), None)

    @property
    def last_reward(self) -> float:
        return statistics.fmean(
            [line.reward for line in self.summaries if line.reward is not None][-3:]
        )

    def __str__(self) -> str:
        return f"{self.rate:,.0f} steps a second"


def learn(
    command: Sequence[str],
    seed: int,
    *,
    width: int,
    steps: int,
    players: int = 1,
    threaded: bool = False,
) -> Run:
    config = yaml.safe_load((ROOT / "standin/configs/ball.yaml").read_text())
    trainer = config["behaviors"]["3DBall"]
    trainer["network_settings"]["hidden_units"] = width
    trainer |= {"max_steps": steps, "summary_freq": SUMMARY_STEPS, "threaded": threaded}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "trainer.yaml").write_text(yaml.safe_dump(config))
        flags = ["--env", standin.install(Path(folder)), "--num-envs", players]
        done = run_command([*command, "trainer.yaml", "--seed", seed, *flags], folder=Path(folder))
    summaries = [
        Summary(int(step), float(seconds), float(reward) if reward else None)
        for step, seconds, reward in _LINE.findall(done.stdout + done.stderr)
    ]
    return Run(summaries, done.peak_bytes)


def steps_to_score_cell(runs: Sequence[Run]) -> str:
    reached = [run.steps_to_score for run in runs if run.steps_to_score]
    if not reached:
        return "never"
    missed = len(runs) - len(reached)
    return spread(reached) + (f"; {missed} never" if missed else "")


def installed_versions(python: str) -> dict[str, str]:
    packages = "mlagents", "torch"
    code = "import importlib.metadata as m, sys; print(*map(m.version, sys.argv[1:]))"
    printed = run_command([python, "-c", code, *packages]).stdout
    return dict(zip(packages, printed.split(), strict=True))


def compare(trainers: Mapping[str, Sequence[str]], width: int, options: argparse.Namespace) -> None:
    runs = take_turns(
        {
            name: partial(learn, command, width=width, steps=options.steps)
            for name, command in trainers.items()
        },
        options.turns,
    )
    turns = {name: [Turn(run.rate, run.peak_bytes) for run in runs[name]] for name in runs}
    rows = [
        [
            f"`{name}`",
            *speed_cells(turns[name], turns["podrace-learn"]),
            steps_to_score_cell(runs[name]),
            spread((run.last_reward for run in runs[name]), 1),
        ]
        for name in runs
    ]
    notes = []
    for name, command in trainers.items() if options.other_layouts else ():
        short_run = partial(learn, command, 0, width=width, steps=min(options.steps, LAYOUT_STEPS))
        rates = [
            f"{short_run(players=players, threaded=threaded).rate:,.0f} with {layout}"
            for layout, (players, threaded) in LAYOUTS.items()
        ]
        notes.append(f"One short run of `{name}` in each other layout: {'; '.join(rates)}.")
    publish(
        f"unity-{width}",
        ["Trainer", "Steps per second", *COLUMNS, f"Steps to {SCORE:g}", "Last reward"],
        rows,
        conditions=f"**2 \N{MULTIPLICATION SIGN} {width} units.** Each run has {options.steps:,} "
        f"steps and one player, and may use every core. {describe_turns(options.turns)} The last "
        "two columns give the median and the range.",
        notes=notes or ["Other numbers of players, and `threaded`, were not tried."],
        versions={"`mlagents-learn`": installed_versions(trainers["mlagents-learn"][0])},
        page=options.page,
    )


def main() -> None:
    parser = comparison_parser(__doc__, turns=5)
    add_names(parser, "--widths", WIDTHS, may_be_empty=False)
    parser.add_argument("--steps", type=int, default=60_000, help="of each run (default 60000)")
    parser.add_argument(
        "--other-layouts",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="also try more players, and threaded",
    )
    options = parser.parse_args()
    if options.steps < 3 * SUMMARY_STEPS:
        parser.error(f"--steps must be {3 * SUMMARY_STEPS} or more, as two summaries are warm-up.")
    official = os.environ.get("PODRACE_MLAGENTS_PYTHON") or ENVIRONMENTS / "mlagents/bin/python"
    if not Path(official).exists():
        print("Skipped, as PODRACE_MLAGENTS_PYTHON names no Python that has mlagents 1.1.0.")
        return
    trainers = {
        "podrace-learn": [sys.executable, "-m", "podrace.cli.learn"],
        "mlagents-learn": [str(official), "-m", "mlagents.trainers.learn"],
    }
    for width in options.widths:
        compare(trainers, int(width), options)


if __name__ == "__main__":
    main()
