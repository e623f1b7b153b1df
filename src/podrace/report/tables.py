"""Results as tables of text, for the terminal and the page alike."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from podrace.core.errors import shell_quote
from podrace.diagnosis.bottlenecks import format_seconds

FLAGS_HEADING = "Flags"
_EFFECT_TITLES = {
    "moves_work": "Ways to go faster that learn the same",
    "alters_learning": "Ways to go faster that learn differently, so check the score",
    "bound": "The most that larger changes could gain",
}
_MAX_PAYOFF_ROWS = 200


class Table(NamedTuple):
    """A table whose cells are formatted already."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def changes(explanation: Mapping[str, Any]) -> Iterator[Table]:
    """Yield the advice, in one table for each kind of effect. Bounds are not ranked."""
    for effect, title in _EFFECT_TITLES.items():
        is_bound = effect == "bound"
        rows = [
            [
                "" if is_bound else str(rank),
                f"{change['speedup']:.2f}",
                change["what"],
                " ".join(map(shell_quote, change["flags"])),
            ]
            for rank, change in enumerate(explanation["changes"], start=1)
            if change["effect"] == effect
        ]
        if rows:
            header = ["", "At most"] if is_bound else ["Rank", "Speed-up"]
            yield Table(title, [*header, "Change", FLAGS_HEADING], rows)


def times(explanation: Mapping[str, Any]) -> list[Table]:
    """Return the tables of where the time went, without the empty ones."""
    tables = _wall_time(explanation), _thread_shares(explanation), _decision_times(explanation)
    return [table for table in tables if table.rows]


def _wall_time(explanation: Mapping[str, Any]) -> Table:
    shares = explanation["time_shares"]
    rows = [
        [kind, f"{seconds:,.2f}", f"{shares.get(kind, 0):.1%}" if shares else "unknown"]
        for kind, seconds in explanation["time_s"].items()
        if seconds >= 0.005
    ]
    return Table("Where the wall clock went", ["Kind", "Seconds", "Share after warm-up"], rows)


def _thread_shares(explanation: Mapping[str, Any]) -> Table:
    rows = [
        [name, ", ".join(f"{kind} {share:.0%}" for kind, share in shares.items() if share >= 0.01)]
        for name, shares in explanation["threads"].items()
    ]
    return Table("What each thread did", ["Thread", "Shares of its time"], rows)


def _decision_times(explanation: Mapping[str, Any]) -> Table:
    rows = [
        [role, *(format_seconds(time_us / 1e6) if time_us else "-" for time_us in costs.values())]
        for role, costs in explanation["roles"].items()
        if any(costs.values())
    ]
    return Table("Inference for one decision", ["Role", "Learning", "Frozen"], rows)


def scale(study: Mapping[str, Any]) -> Iterator[Table]:
    """Yield a table for each score that `podrace scale` has timed."""
    header = ["Settings", "Reached", "Seconds", "Env steps", "Speed-up", "Throughput x samples"]
    for index, score in enumerate(study["scores"]):
        rows = [_scale_row(cell, cell["scores"][index]) for cell in study["cells"]]
        title = f"To {study['statistic']} >= {score:g}"
        yield Table(f"{title}: medians, with 95% intervals", header, rows)


def _scale_row(cell: Mapping[str, Any], result: Mapping[str, Any]) -> list[str]:
    if not cell["runs"]:
        return [cell["label"], "not run yet", "", "", "", ""]
    reached = f"{result['reached']} of {len(cell['runs'])}"
    if failed := sum(run["status"] == "failed" for run in cell["runs"]):
        reached += f", {failed} failed"
    speedup = factors = ""
    if versus := result["versus_first"]:
        speedup = versus["verdict"]
        if versus["speedup"]:
            interval = " to ".join(_number(end, ".2f", "any") for end in versus["interval"])
            speedup = f"{versus['speedup']:.2f} ({interval}), {versus['verdict']}"
            factors = f"{versus['throughput']:.2f} x {versus['sample_efficiency']:.2f}"
    seconds = _estimate(result["seconds"], ",.1f")
    env_steps = _estimate(result["env_steps"], ",.0f")
    return [cell["label"], reached, seconds, env_steps, speedup, factors]


def _estimate(estimate: Mapping[str, Any], format_spec: str) -> str:
    median, low, high = (
        _number(value, format_spec, "never")
        for value in (estimate["median"], *estimate["interval"])
    )
    return median if low == high else f"{median} ({low} to {high})"


def _number(value: float | None, format_spec: str, missing: str) -> str:
    return missing if value is None else format(value, format_spec)


def payoffs(league: Mapping[str, Any]) -> Table:
    """Return the results of each pair of contestants, with the newest pair first."""
    cells = league["payoffs"]
    rows = [_payoff_row(cell) for cell in reversed(cells[-_MAX_PAYOFF_ROWS:])]
    title = "Payoffs"
    if len(rows) < len(cells):
        title += f": the last {len(rows)} of {len(cells):,}"
    header = ["First", "Second", "Won / drawn / lost", "First's return", "Second's"]
    return Table(title, header, rows)


def _payoff_row(cell: Mapping[str, Any]) -> list[str]:
    sides = zip(cell["contestants"], cell["teams"], strict=True)
    return [
        *(f"{contestant} as {team}" for contestant, team in sides),
        f"{cell['wins'][0]:,} / {cell['draws']:,} / {cell['wins'][1]:,}",
        *(f"{value:,.4g}" for value in cell["mean_returns"]),
    ]
