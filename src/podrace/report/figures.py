"""The page's charts, as the data and layout that plotly.js takes."""

import html
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import cycle
from typing import Any, NamedTuple

from podrace.core.spaces import Array
from podrace.core.spans import SpansByThread
from podrace.report import curves
from podrace.report.curves import Band, Group
from podrace.report.record import RunRecord

_PALETTE = "#2a6fdb", "#e07b00", "#1a9c6b", "#c2408f", "#7a5bd6", "#b39500", "#0e9aa7", "#8a6a55"
_KIND_COLOURS = {
    "env": "#2a6fdb",
    "inference": "#1a9c6b",
    "record": "#7cc9a8",
    "learn": "#e07b00",
    "device": "#0e9aa7",
    "transfer": "#c2408f",
    "compile": "#7a5bd6",
    "start": "#b5a5e8",
    "evaluate": "#b39500",
}
_WAIT_COLOUR = "#d5d9e0"
_OTHER_COLOUR = "#7d8590"
_AXIS_TITLES = {"seconds": "Seconds", "env_steps": "Env steps"}
_MAX_THREADS = 12
_MAX_CONTESTANTS = 40


class Figure(NamedTuple):
    """One chart."""

    title: str
    data: list[dict[str, Any]]
    """Plotly's traces. It is empty if there is nothing to draw."""
    layout: dict[str, Any]


def returns(groups: Sequence[Group], x_metric: str) -> Figure:
    """Draw the training returns and the target. A lone run also shows its tests and changes."""
    bands = [band for group in groups for band in curves.return_bands(group, x_metric)]
    title = f"Return against {'time' if x_metric == 'seconds' else 'env steps'}"
    traces, layout = _band_traces(bands), _axes(_AXIS_TITLES[x_metric], "Mean return")
    records = [record for group in groups for record in group.records]
    if not traces:
        return Figure(title, traces, layout)
    if len(records) == 1:
        traces += _deterministic_traces(records[0], x_metric)
        layout["shapes"] = list(_change_lines(records[0], x_metric))
    span = [min(float(band.x[0]) for band in bands), max(float(band.x[-1]) for band in bands)]
    for target in sorted({record.learning["target"] for record in records} - {None}):
        line = {"color": _PALETTE[2], "dash": "dash"}
        name = f"target {target:,.5g}"
        traces.append({"x": span, "y": [target] * 2, "mode": "lines", "name": name, "line": line})
    return Figure(title, traces, layout)


def _deterministic_traces(record: RunRecord, x_metric: str) -> Iterator[dict[str, Any]]:
    names = {"deployed/mean_return": "deployed policy", "eval/mean_return": "evaluation"}
    for (metric, name), colour in zip(names.items(), (_PALETTE[1], _PALETTE[3]), strict=True):
        if rows := [row for row in record.metrics if metric in row and x_metric in row]:
            points = {"x": [row[x_metric] for row in rows], "y": [row[metric] for row in rows]}
            yield points | {"mode": "markers", "name": name, "marker": {"color": colour}}


def _change_lines(record: RunRecord, x_metric: str) -> Iterator[dict[str, Any]]:
    steps = {change["env_steps"] for change in record.learning["changes"]}
    for row in record.metrics:
        if row["env_steps"] in steps and x_metric in row:
            place = {"x0": row[x_metric], "x1": row[x_metric], "y0": 0, "y1": 1, "yref": "paper"}
            yield place | {"type": "line", "line": {"color": _OTHER_COLOUR, "dash": "dot"}}


def lag(record: RunRecord) -> Figure:
    labels = {"learn/lag": "mean", "learn/max_lag": "greatest"}
    bands = curves.metric_bands([record], labels, "env_steps")
    highest = max((float(band.high.max()) for band in bands), default=0.0)
    if all(band.low.min() == highest for band in bands):
        bands = []  # It is only the configured lag.
    layout = _axes("Env steps", "Versions old")
    layout["yaxis"]["range"] = [-0.1, 0.1 + highest]
    return Figure("How old the weights were that collected the data", _band_traces(bands), layout)


def time_shares(record: RunRecord) -> Figure:
    explanation = record.explanation
    threads = list(explanation["threads"].items())[:_MAX_THREADS]
    rows = {"wall clock": explanation["time_shares"], **dict(threads)}
    visible_kinds = dict.fromkeys(
        kind for shares in rows.values() for kind, share in shares.items() if share >= 0.005
    )
    data = []
    for kind in visible_kinds:
        percentages = [round(100 * shares.get(kind, 0.0), 1) for shares in rows.values()]
        data.append(_bar_trace(kind, list(rows), percentages))
    return Figure("Where each thread's time went", data, _bar_layout("Per cent", "stack"))


def timeline(sampled_rounds: Mapping[int, SpansByThread]) -> Figure:
    """Draw the spans of the last sampled round that had a real update."""
    number = _last_round_with_update(sampled_rounds)
    threads = list(sampled_rounds.get(number, {}).values())[:_MAX_THREADS]
    origin = min((start for spans in threads for _, start, _ in spans.raw), default=0.0)
    bars_by_kind: dict[str, list[tuple[str, float, float]]] = {}
    for spans in threads:
        for kind, start, end in spans.raw:
            length_ms = round(1e3 * (end - start), 3)
            start_ms = round(1e3 * (start - origin), 3)
            bars_by_kind.setdefault(kind, []).append((spans.thread, length_ms, start_ms))
    data = []
    for label, bars in bars_by_kind.items():
        names, lengths, starts = zip(*bars, strict=True)
        data.append(_bar_trace(label, names, lengths) | {"base": starts})
    title = f"What happened in round {number:,}. Gaps are steps that were not recorded"
    return Figure(title, data, _bar_layout("Milliseconds", "overlay"))


def ratings(league: Mapping[str, Any]) -> Figure:
    entries = league["ratings"]
    trace = {
        "x": [_escape(entry["contestant"]) for entry in entries],
        "y": [round(entry["rating"], 1) for entry in entries],
        "error_y": {
            "array": [round(entry["interval"][1] - entry["rating"], 1) for entry in entries]
        },
        "mode": "markers",
        "showlegend": False,
        "marker": {"color": _PALETTE[0]},
    }
    layout = _axes("", "Elo")
    layout["xaxis"]["type"] = "category"
    return Figure("Ratings, with their intervals", [trace] if entries else [], layout)


def win_rates(league: Mapping[str, Any]) -> Figure:
    """Draw the scores between the newest contestants of the first two teams that met."""
    payoffs = league["payoffs"]
    cells = [cell for cell in payoffs if cell["teams"] == payoffs[0]["teams"]]
    scores = {}
    for cell in cells:
        points = cell["wins"][0] + cell["draws"] / 2
        scores[tuple(cell["contestants"])] = round(points / cell["matches"], 3)
    rows = sorted({row for row, _ in scores})[-_MAX_CONTESTANTS:]
    columns = sorted({column for _, column in scores})[-_MAX_CONTESTANTS:]
    trace = {
        "type": "heatmap",
        "x": [_escape(column) for column in columns],
        "y": [_escape(row) for row in rows],
        "z": [[scores.get((row, column)) for column in columns] for row in rows],
        "zmin": 0,
        "zmax": 1,
        "colorscale": [[0, _PALETTE[1]], [0.5, "#e8e8e8"], [1, _PALETTE[0]]],
        "hoverongaps": False,
        "colorbar": {"thickness": 10},
    }
    row_team, column_team = map(_escape, cells[0]["teams"]) if cells else ("", "")
    layout = _axes(f"As {column_team}", f"As {row_team}")
    for axis in layout.values():
        axis |= {"type": "category", "showgrid": False}
    return Figure("The row's score against the column", [trace] if cells else [], layout)


def _last_round_with_update(rounds: Mapping[int, SpansByThread]) -> int:
    """A round counts if it learned for over a tenth of the longest time. If none does, all do."""
    learn_s = {number: threads["main"].wall.get("learn", 0.0) for number, threads in rounds.items()}
    threshold_s = max(learn_s.values(), default=0.0) / 10
    with_update = [number for number, seconds in learn_s.items() if seconds > threshold_s]
    return max(with_update or list(rounds), default=0)


def _escape(name: str) -> str:
    """Escape a label, because Plotly interprets some HTML tags in it."""
    return html.escape(name, quote=False)


def _axes(x: str, y: str) -> dict[str, Any]:
    return {"xaxis": {"title": {"text": x}}, "yaxis": {"title": {"text": y}}}


def _bar_layout(unit: str, mode: str) -> dict[str, Any]:
    layout = _axes(unit, "")
    layout["yaxis"]["autorange"] = "reversed"
    return layout | {"barmode": mode}


def _bar_trace(kind: str, rows: Sequence[str], lengths: Sequence[float]) -> dict[str, Any]:
    colour = _KIND_COLOURS.get(kind, _WAIT_COLOUR if kind.startswith("wait") else _OTHER_COLOUR)
    marker = {"color": colour, "line": {"width": 0}}
    return {
        "type": "bar",
        "orientation": "h",
        "name": kind,
        "x": lengths,
        "y": rows,
        "marker": marker,
    }


def _band_traces(bands: Iterable[Band]) -> list[dict[str, Any]]:
    """Return a line for each band's median, over a shaded area if it has a range."""
    traces = []
    for index, (band, colour) in enumerate(zip(bands, cycle(_PALETTE))):
        mode = "lines" if len(band.x) > 1 else "markers"
        common = {"x": _rounded(band.x), "mode": mode, "legendgroup": str(index)}
        low = _rounded(band.low)
        high = _rounded(band.high)
        if low != high:
            edge = common | {"line": {"width": 0}, "showlegend": False, "hoverinfo": "skip"}
            traces.append(edge | {"y": low})
            traces.append(edge | {"y": high, "fill": "tonexty", "fillcolor": f"{colour}30"})
        median = {"y": _rounded(band.median), "name": _escape(band.label)}
        traces.append(common | median | {"line": {"color": colour}})
    return traces


def _rounded(values: Array) -> list[float]:
    """Keep six significant digits, so that the page stays small."""
    return [float(f"{value:.6g}") for value in values]
