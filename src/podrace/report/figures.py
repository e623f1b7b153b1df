"""The page's charts, as the data and layout that plotly.js takes."""

import html
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from typing import Any, NamedTuple

from podrace.core.spans import Threads
from podrace.report import curves
from podrace.report.curves import Band, Group
from podrace.report.record import RunRecord

_LINES = "#2a6fdb", "#e07b00", "#1a9c6b", "#c2408f", "#7a5bd6", "#b39500", "#0e9aa7", "#8a6a55"
_KINDS = {"env": "#2a6fdb", "inference": "#1a9c6b", "record": "#7cc9a8", "learn": "#e07b00"}
_KINDS |= {"transfer": "#c2408f", "compile": "#7a5bd6", "start": "#b5a5e8", "evaluate": "#b39500"}
_WAITING, _REST = "#d5d9e0", "#7d8590"
_AXES = {"seconds": "Seconds", "env_steps": "Env steps"}
_MOST_THREADS, _MOST_CONTESTANTS = 12, 40


class Figure(NamedTuple):
    title: str
    data: list[dict[str, Any]]
    """Empty if there is nothing to draw."""
    layout: dict[str, Any]


def returns(groups: Sequence[Group], against: str) -> Figure:
    bands = [band for group in groups for band in curves.return_bands(group, against)]
    title = f"Return against {'time' if against == 'seconds' else 'samples'}"
    return Figure(title, _band_traces(bands), _axes(_AXES[against], "Mean return"))


def lag(record: RunRecord) -> Figure:
    names = {"learn/lag": "mean", "learn/max_lag": "greatest"}
    bands = [it for name in names for it in curves.bands([record], name, "env_steps", names[name])]
    layout = _axes("Env steps", "Versions old")
    layout["yaxis"]["range"] = [-0.1, 0.1 + max([1.0, *(float(it.high.max()) for it in bands)])]
    return Figure("Lag of the data that was learned from", _band_traces(bands), layout)


def shares(record: RunRecord) -> Figure:
    explanation = record.explanation
    threads = list(explanation["threads"].items())[:_MOST_THREADS]
    rows = {"wall clock": explanation["time_shares"], **dict(threads)}
    data = [
        _bars(kind, list(rows), [round(100 * own.get(kind, 0.0), 1) for own in rows.values()])
        for kind in dict.fromkeys(k for own in rows.values() for k in own if own[k] >= 0.005)
    ]
    return Figure("Time shares", data, _rows("Per cent", "stack"))


def timeline(sampled: Mapping[int, Threads]) -> Figure:
    """Of the last sampled round that had a real update."""
    learning = {number: it["main"].wall.get("learn", 0.0) for number, it in sampled.items()}
    number = max(learning, key=lambda n: (learning[n] > max(learning.values()) / 10, n), default=0)
    threads = list(sampled.get(number, {}).values())[:_MOST_THREADS]
    origin = min((start for it in threads for _, start, _ in it.raw), default=0.0)
    by_kind: dict[str, list[tuple[str, float, float]]] = {}
    for spans in threads:
        for kind, start, end in spans.raw:
            bar = spans.thread, round(1e3 * (end - start), 3), round(1e3 * (start - origin), 3)
            by_kind.setdefault(kind, []).append(bar)
    data = []
    for label, bars in by_kind.items():
        names, lengths, starts = zip(*bars, strict=True)
        data.append(_bars(label, names, lengths) | {"base": starts})
    title = f"Timeline of round {number:,}. A gap is acting past the sampled spans"
    return Figure(title, data, _rows("Milliseconds", "overlay"))


def ratings(league: Mapping[str, Any]) -> Figure:
    rated = league["ratings"]
    trace = {
        "x": [_text(it["contestant"]) for it in rated],
        "y": [round(it["rating"], 1) for it in rated],
        "error_y": {"array": [round(it["interval"][1] - it["rating"], 1) for it in rated]},
        "mode": "markers",
        "showlegend": False,
        "marker": {"color": _LINES[0]},
    }
    layout = _axes("", "Elo")
    layout["xaxis"]["type"] = "category"
    return Figure("Ratings, with their intervals", [trace] * bool(rated), layout)


def win_rates(league: Mapping[str, Any]) -> Figure:
    """Of the newest contestants of the first two teams that met."""
    cells = [it for it in league["payoffs"] if it["teams"] == league["payoffs"][0]["teams"]]
    scores = {
        tuple(it["contestants"]): round((it["wins"][0] + it["draws"] / 2) / it["matches"], 3)
        for it in cells
    }
    rows, columns = (
        sorted({pair[seat] for pair in scores})[-_MOST_CONTESTANTS:] for seat in (0, 1)
    )
    trace = {
        "type": "heatmap",
        "x": [*map(_text, columns)],
        "y": [*map(_text, rows)],
        "z": [[scores.get((row, column)) for column in columns] for row in rows],
        "zmin": 0,
        "zmax": 1,
        "colorscale": [[0, _LINES[1]], [0.5, "#e8e8e8"], [1, _LINES[0]]],
        "hoverongaps": False,
        "colorbar": {"thickness": 10},
    }
    first, second = map(_text, cells[0]["teams"]) if cells else ("", "")
    layout = _axes(f"As {second}", f"As {first}")
    for axis in layout.values():
        axis |= {"type": "category", "showgrid": False}
    return Figure("The row's score against the column", [trace] * bool(cells), layout)


def _text(name: str) -> str:
    """Plotly reads some HTML tags in its labels."""
    return html.escape(name, quote=False)


def _axes(x: str, y: str) -> dict[str, Any]:
    return {"xaxis": {"title": {"text": x}}, "yaxis": {"title": {"text": y}}}


def _rows(unit: str, mode: str) -> dict[str, Any]:
    layout = _axes(unit, "")
    layout["yaxis"]["autorange"] = "reversed"
    return layout | {"barmode": mode}


def _bars(kind: str, rows: Sequence[str], lengths: Sequence[float]) -> dict[str, Any]:
    colour = _KINDS.get(kind, _WAITING if kind.startswith("wait") else _REST)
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
    traces = []
    for index, (band, colour) in enumerate(zip(bands, cycle(_LINES))):
        x, low, median, high = ([float(f"{v:.6g}") for v in values] for values in band[1:])
        common = {"x": x, "mode": "lines" if len(x) > 1 else "markers", "legendgroup": str(index)}
        if low != high:
            edge = common | {"line": {"width": 0}, "showlegend": False, "hoverinfo": "skip"}
            traces += [edge | {"y": low}, edge | {"y": high, "fill": "tonexty"}]
            traces[-1]["fillcolor"] = f"{colour}30"
        traces.append(common | {"y": median, "name": _text(band.label), "line": {"color": colour}})
    return traces
