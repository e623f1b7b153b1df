"""Chooses a peer's fastest layout by one short trial of each, and keeps the trials."""

import argparse
import json
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from benchmarks.harness import describe_machine, run_peer
from benchmarks.peers import ENVIRONMENTS, PEERS
from benchmarks.turns import describe_layout

TRIAL_S = 1
SAVED_TRIALS = ENVIRONMENTS / "layouts.json"


class Choice(NamedTuple):
    layout: dict[str, Any]
    notes: list[str]
    """What a table must say about how the layout was chosen."""


def add_layouts_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--layouts",
        choices=("saved", "try", "first"),
        default="saved",
        help="how a peer's layout is chosen: by this machine's earlier trials if there are any "
        "(the default), by new trials, or by taking the likeliest one untried",
    )


def choose_layout(
    peer: str, job: Mapping[str, Any], mode: str, layouts: Sequence[dict[str, Any]] | None = None
) -> Choice:
    """A trial is never counted as a turn, because the best of several is likely to be lucky."""
    label = PEERS[peer].label
    layouts = layouts or PEERS[peer].layouts
    if len(layouts) == 1:
        return Choice(layouts[0], [])
    if mode == "first":
        return Choice(layouts[0], [f"The other layouts of {label} were not tried."])
    trial = {**job, "seconds": TRIAL_S}
    key = json.dumps([describe_machine(), PEERS[peer].requirements, trial, layouts])
    saved = json.loads(SAVED_TRIALS.read_text()) if SAVED_TRIALS.exists() else {}
    if mode == "try" or key not in saved:
        print(f"Trying {len(layouts)} layouts of {label}", file=sys.stderr)
        runs = [run_peer(peer, trial | {"layout": layout}) for layout in layouts]
        saved[key] = [run.result["steps_per_second"] for run in runs]
        SAVED_TRIALS.write_text(json.dumps(saved))
    trials = sorted(zip(saved[key], layouts, strict=True), key=lambda pair: -pair[0])
    listed = "; ".join(f"{rate:,.0f} with {describe_layout(layout)}" for rate, layout in trials)
    return Choice(trials[0][1], [f"Layout trials of {label}: {listed}."])
