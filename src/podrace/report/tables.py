"""Results as tables of text, for the terminal and the page alike."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from podrace.diagnosis.causes import format_seconds
from podrace.diagnosis.explanation import EFFECTS

FLAGS = "Flags"
_MOST_PAYOFFS = 200


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def changes(explanation: Mapping[str, Any]) -> Iterator[Table]:
    ranked = list(enumerate(explanation["changes"], 1))
    for effect, title in EFFECTS.items():
        rank, gain = ("", "At most") if effect == "bound" else ("Rank", "Speed-up")
        rows = [
            [str(place) * bool(rank), f"{it['speedup']:.2f}", it["what"], shlex.join(it["flags"])]
            for place, it in ranked
            if it["effect"] == effect
        ]
        if rows:
            yield Table(title, [rank, gain, "Change", FLAGS], rows)


def times(explanation: Mapping[str, Any]) -> Iterator[Table]:
    shares = explanation["time_shares"]
    rows = [
        [kind, f"{seconds:,.2f}", f"{shares.get(kind, 0):.1%}" if shares else "unknown"]
        for kind, seconds in explanation["time_s"].items()
        if seconds >= 0.005
    ]
    if rows:
        yield Table("Where the wall clock went", ["Kind", "Seconds", "Share after warm-up"], rows)
    rows = [
        [name, ", ".join(f"{kind} {it:.0%}" for kind, it in own.items() if it >= 0.01)]
        for name, own in explanation["threads"].items()
    ]
    if rows:
        yield Table("What each thread did", ["Thread", "Shares of its time"], rows)
    rows = [
        [role, *(format_seconds(us / 1e6) if us else "-" for us in costs.values())]
        for role, costs in explanation["roles"].items()
        if any(costs.values())
    ]
    if rows:
        yield Table("Inference for one decision", ["Role", "Learning", "Frozen"], rows)


def scale(study: Mapping[str, Any]) -> Iterator[Table]:
    header = ["Settings", "Reached", "Seconds", "Env steps", "Speed-up", "Throughput x samples"]
    for index, score in enumerate(study["scores"]):
        rows = [_scale_row(cell, cell["scores"][index]) for cell in study["cells"]]
        title = f"To {study['statistic']} >= {score:g}"
        yield Table(f"{title}: medians, with 95% intervals", header, rows)


def _scale_row(cell: Mapping[str, Any], result: Mapping[str, Any]) -> list[str]:
    failed = sum(run["status"] == "failed" for run in cell["runs"])
    reached = f"{result['reached']} of {len(cell['runs'])}" + f", {failed} failed" * bool(failed)
    if not cell["runs"]:
        return [cell["label"], "not run yet", "", "", "", ""]
    gain = split = ""
    if versus := result["versus_first"]:
        gain = versus["verdict"]
        if versus["speedup"]:
            interval = " to ".join(_number(end, ".2f", "any") for end in versus["interval"])
            gain = f"{versus['speedup']:.2f} ({interval}), {gain}"
            split = f"{versus['throughput']:.2f} x {versus['sample_efficiency']:.2f}"
    estimates = _estimate(result["seconds"], ",.1f"), _estimate(result["env_steps"], ",.0f")
    return [cell["label"], reached, *estimates, gain, split]


def _estimate(estimate: Mapping[str, Any], style: str) -> str:
    median, low, high = (
        _number(value, style, "never") for value in (estimate["median"], *estimate["interval"])
    )
    return median if low == high else f"{median} ({low} to {high})"


def _number(value: float | None, style: str, missing: str) -> str:
    return missing if value is None else format(value, style)


def payoffs(league: Mapping[str, Any]) -> Table:
    cells = league["payoffs"]
    rows = [
        [
            *(f"{who} as {team}" for who, team in zip(it["contestants"], it["teams"], strict=True)),
            f"{it['wins'][0]:,} / {it['draws']:,} / {it['wins'][1]:,}",
            *(f"{value:,.4g}" for value in it["mean_returns"]),
        ]
        for it in cells[: -_MOST_PAYOFFS - 1 : -1]
    ]
    title = "Payoffs" + f": the last {len(rows)} of {len(cells):,}" * (len(rows) < len(cells))
    return Table(
        title, ["First", "Second", "Won / drawn / lost", "First's return", "Second's"], rows
    )
