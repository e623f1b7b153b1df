"""The charts of a controller's response: one traced episode against time."""

import html
from typing import Any, NamedTuple

from podrace.core.errors import InputError, shell_quote
from podrace.report.figures import Figure
from podrace.report.record import RunRecord
from podrace.runs.interface import INTERFACE
from podrace.runs.response import Line, read_response

_MAX_NAMES_IN_TITLE = 3
_PANELS = {"action": "Actions", "reward": "Reward"}
"""Every other kind of column is part of the response."""


class Section(NamedTuple):
    title: str
    note: str
    charts: list[Figure]


def section(record: RunRecord) -> Section | None:
    """Return the run's response. If a simulator's run has none yet, say how to get one."""
    title = f"The response of {record.name}"
    try:
        response = read_response(record.path)
    except InputError as error:
        return Section(title, f"It is left out. {error}", [])
    if response is None:
        command = f"podrace eval {shell_quote(record.path)} --trace trace.csv"
        has_variables = (record.path / INTERFACE).exists()
        return Section(title, f"To plot it here, run: {command}", []) if has_variables else None
    # Lines with one unit share a chart, so that a level is drawn against its set point.
    panels: dict[tuple[str, str], list[Line]] = {}
    for line in response.lines:
        panels.setdefault((_PANELS.get(line.column.kind, ""), line.column.unit), []).append(line)
    order = sorted(panels, key=lambda panel: (panel[0], not panel[1], -len(panels[panel])))
    charts = [_chart(*panel, response.time, panels[panel]) for panel in order]
    note = f"The first episode of the latest trace, by the policy at step {response.env_steps:,}."
    return Section(title, note, charts)


def _chart(title: str, unit: str, time: Line, lines: list[Line]) -> Figure:
    names = [line.column.name for line in lines]
    if len(names) > _MAX_NAMES_IN_TITLE:
        names[_MAX_NAMES_IN_TITLE:] = ["..."]
    x_title = f"Time [{time.column.unit}]" if time.column.unit else "Step"
    layout = {"xaxis": {"title": {"text": _escape(x_title)}}}
    layout["yaxis"] = {"title": {"text": _escape(unit)}}
    return Figure(title or ", ".join(names), [_line(time, line) for line in lines], layout)


def _line(time: Line, line: Line) -> dict[str, Any]:
    """An action is held until the next one, so it is drawn as stairs."""
    kind = line.column.kind
    style = {"shape": "hv" if kind == "action" else "linear"}
    style["dash"] = "dash" if kind == "signal" else "solid"
    name = _escape(line.column.name)
    return {"x": time.values, "y": line.values, "name": name, "mode": "lines", "line": style}


def _escape(name: str) -> str:
    """Plotly interprets some HTML tags in a label."""
    return html.escape(name, quote=False)
