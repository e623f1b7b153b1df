"""The results of `benchmarks.suite`, and the tables that it writes into the docs."""

import argparse
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from benchmarks import harness, page

PEER_LABELS = {"sb3": "Stable-Baselines3", "sbx": "SBX"}
_README = harness.ROOT / "README.md"


class Attempt(NamedTuple):
    seconds: float
    reached: bool
    env_steps: int
    learners: str = ""
    """Why podrace changed its learner, or which peer this is."""
    has_stalled: bool = False

    @property
    def text(self) -> str:
        if not self.env_steps:
            return "refused"
        return f"{self.seconds:,.0f}" if self.reached else f"over {self.seconds:,.0f}"


class Row(NamedTuple):
    target: float
    attempts: Sequence[Attempt]
    seeds: int
    """Those that were not attempted count as missed."""
    unchanged: Sequence[Attempt] = ()
    peer: Attempt | None = None
    checkout: Attempt | None = None

    @property
    def is_solved(self) -> bool:
        return sum(attempt.reached for attempt in self.attempts) > self.seeds / 2

    @property
    def median(self) -> Attempt:
        ordered = sorted(self.attempts, key=lambda attempt: (not attempt.reached, attempt.seconds))
        return ordered[min(self.seeds // 2, len(ordered) - 1)]


def describe_ratio(pairs: Iterable[tuple[Attempt, Attempt | None]], rival: str) -> Iterator[str]:
    """A rival that was stopped counts with the time that it had, so the ratio is a bound."""
    timed = [(ours, theirs) for ours, theirs in pairs if theirs and theirs.env_steps]
    if timed:
        ratios = [theirs.seconds / ours.seconds for ours, theirs in timed]
        stopped = sum(not theirs.reached for _, theirs in timed)
        yield (
            f"Against {rival}, it was {'over ' * bool(stopped)}"
            f"{statistics.geometric_mean(ratios):.1f} times as soon, as a geometric mean over "
            f"{len(ratios)} envs. The other was stopped in {stopped} of them."
        )


def describe_false_stalls(rows: Iterable[Row], factor: float) -> str:
    successes = [attempt for row in rows for attempt in row.unchanged if attempt.reached]
    stalled = sum(attempt.has_stalled for attempt in successes)
    changed = sum(bool(attempt.learners) for attempt in successes)
    return (
        f"Each run that changed its learner and succeeded was repeated with no changes, for "
        f"{factor:g} times as long. Of the {len(successes)} runs that succeeded with their first "
        f"learner, {stalled} had been called stalled, and {changed} had been changed needlessly."
    )


def _peer_text(row: Row) -> str:
    return f"{row.peer.text}, {PEER_LABELS[row.peer.learners]}" if row.peer else ""


def publish(
    rows: Mapping[str, Row],
    all_names: Iterable[str],
    options: argparse.Namespace,
    checkout_label: str | None,
) -> None:
    columns = {
        "Env": list(rows),
        "Target": [f"{row.target:,g}" for row in rows.values()],
        "podrace": [", ".join(one.text for one in row.attempts) for row in rows.values()],
        "Steps": [f"{row.median.env_steps:,}" for row in rows.values()],
        "Changed for": [
            "; ".join(dict.fromkeys(one.learners for one in row.attempts if one.learners))
            for row in rows.values()
        ],
    }
    if options.peers:
        columns["The faster peer"] = [_peer_text(row) for row in rows.values()]
    if checkout_label:
        columns[checkout_label] = [
            row.checkout.text if row.checkout else "" for row in rows.values()
        ]

    solved = sum(row.is_solved for row in rows.values())
    notes = [
        f"podrace solved {solved} of {len(rows)}{' on most seeds' * (options.seeds > 1)}.",
        *describe_ratio(((row.median, row.peer) for row in rows.values()), "the faster peer"),
        *describe_ratio(((row.median, row.checkout) for row in rows.values()), "the other commit"),
    ]
    if options.false_stalls:
        notes.append(describe_false_stalls(rows.values(), options.false_stalls))
    conditions = (
        'Seconds for the whole process, on the whole machine. "Over" marks a run that was stopped '
        "then, short of the target. A target is for the mean of at least 20 deterministic episodes."
    )
    if options.seeds > 1:
        conditions += " podrace has a figure for each seed, and its steps are the median run's."
    page.publish(
        "suite-held-out" if options.held_out else "suite",
        list(columns),
        zip(*columns.values(), strict=True),
        conditions=conditions,
        notes=[*notes, *page.not_run(all_names, rows)],
        page=None if options.print_only else page.PAGE,
    )
    if options.peers and not (options.print_only or options.held_out or options.envs):
        _write_readme(rows)


def _write_readme(rows: Mapping[str, Row]) -> None:
    """Two envs share a line, so that the table fits the first screen."""
    cells = [
        [f"{name}, {row.target:,g}", row.median.text, row.peer.text if row.peer else ""]
        for name, row in rows.items()
    ]
    half = len(cells) // 2
    lines = [left + right for left, right in zip(cells[:half], cells[half:], strict=True)]
    table = harness.format_table(["Env and target", "podrace", "Peer"] * 2, lines)
    _README.write_text(page.replace_block(_README.read_text("utf-8"), "suite", table), "utf-8")
