"""Runs contenders in turns, and makes the rows of the table that compares their speeds."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from benchmarks.harness import describe_setup, run_peer, run_podrace, steady_rate
from benchmarks.intervals import estimate, ratio, verdict

Result = TypeVar("Result")
COLUMNS = "Ratio", "podrace is", "Peak MB"
"""The columns that `speed_cells` fills after the speed."""


class Turn(NamedTuple):
    """One run of one contender."""

    speed: float
    peak_bytes: int
    setup: str = ""
    versions: Mapping[str, str] = {}

    def __str__(self) -> str:
        return f"{self.speed:,.0f} a second, {self.peak_bytes / 1e6:,.0f} MB"


def take_turns(
    contenders: Mapping[str, Callable[[int], Result]], turns: int
) -> dict[str, list[Result]]:
    """Call each contender with each turn's number. Every second turn goes in reverse order.

    A steady drift in the machine's speed then favours nobody.
    """
    results: dict[str, list[Result]] = {name: [] for name in contenders}
    for turn in range(turns):
        for name in reversed([*contenders]) if turn % 2 else contenders:
            results[name].append(contenders[name](turn))
            print(f"Turn {turn + 1} of {turns}; {name}: {results[name][-1]}", file=sys.stderr)
    return results


def podrace_turn(settings: Mapping[str, Any], seconds: float) -> Callable[[int], Turn]:
    def run(turn: int) -> Turn:
        summary, _, peak_bytes = run_podrace({**settings, "seed": turn}, steady_s=seconds)
        return Turn(steady_rate(summary["metrics"]), peak_bytes, describe_setup(summary))

    return run


def peer_turn(peer: str, job: Mapping[str, Any]) -> Callable[[int], Turn]:
    def run(turn: int) -> Turn:
        result, _, peak_bytes = run_peer(peer, {**job, "seed": turn})
        setup = describe_layout(job["layout"])
        return Turn(result["steps_per_second"], peak_bytes, setup, result["versions"])

    return run


def describe_layout(layout: Mapping[str, Any]) -> str:
    words = [
        key if value is True else f"{key} {value}"
        for key, value in layout.items()
        if value is not False
    ]
    return ", ".join(words)


def speeds(turns: Sequence[Turn]) -> list[float]:
    return [turn.speed for turn in turns]


def speed_cells(turns: Sequence[Turn], reference: Sequence[Turn]) -> list[str]:
    """Return a contender's speed, how many times as fast the reference is, a verdict and memory."""
    comparison = ["", ""]
    if turns is not reference:
        pair = speeds(reference), speeds(turns)
        comparison = [ratio(*pair).text(2), verdict(*pair)]
    peak_bytes = max(turn.peak_bytes for turn in turns)
    return [estimate(speeds(turns)).text(), *comparison, f"{peak_bytes / 1e6:,.0f}"]


def describe_turns(turns: int, noun: str = "turn") -> str:
    if turns == 1:
        return f"There was one {noun}, so there are no intervals."
    return f"A cell is the geometric mean of {turns} {noun}s, with its 95% interval."


def describe_timing(seconds: float) -> str:
    return (
        f"Each run may use every core. After its warm-up, it times whole updates for {seconds:g} s."
    )
