"""Lays the report out as one HTML file. All text passes through `_tag`, which escapes it."""

import html
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import resources, util
from pathlib import Path
from typing import Any

from podrace.core.errors import PodraceError
from podrace.report import curves, figures, response, tables
from podrace.report.curves import Group
from podrace.report.figures import Figure
from podrace.report.record import RunRecord
from podrace.report.tables import Table

GENERATOR_TAG = '<meta name="generator" content="podrace">'
"""Marks a file as a report, which a later report may overwrite."""
_SECURITY_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
)


class _Markup(str):
    """Text that is HTML already."""

    __slots__ = ()


def render_page(records: Sequence[RunRecord], studies: Sequence[Mapping[str, Any]]) -> str:
    """Return the HTML for some runs, and for the results of `scale` that they belong to."""
    groups = curves.group_by_settings(records)
    title = groups[0].label if len(groups) == 1 else f"{len(records)} runs"
    head = [
        _Markup(f'<meta charset="utf-8">{GENERATOR_TAG}'),
        _Markup(f'<meta http-equiv="Content-Security-Policy" content="{_SECURITY_POLICY}">'),
        _Markup('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        _tag("title", f"podrace: {title}"),
        _tag("style", _asset("page.css")),
    ]
    body = [
        _tag("h1", title),
        *(_verdict(group, with_heading=len(groups) > 1) for group in groups),
        _alarms(records),
        *(_table(table) for study in studies for table in tables.scale(study)),
        *_returns(groups),
        *(part for group in groups for part in _response(group.records[0])),
        *(_details(group.records[0], is_open=group is groups[0]) for group in groups),
    ]
    scripts = [_tag("script", _plotly_js()), _tag("script", _asset("page.js"))]
    document = _tag(
        "html", _tag("head", *head), _tag("body", _tag("main", *body), *scripts), lang="en"
    )
    return "<!doctype html>" + document


def _verdict(group: Group, *, with_heading: bool) -> _Markup:
    record = group.records[0]
    key_figures = ", ".join(_key_figures(record))
    if len(group.records) > 1:
        key_figures = f"The first run: {key_figures}"
    parts = [_tag("h3", group.label)] if with_heading else []
    learning = record.learning
    parts.append(_tag("p", learning["text"], class_="verdict"))
    parts += [
        _tag("p", f"At step {change['env_steps']:,}: {change['message']}")
        for change in learning["changes"]
    ]
    if learning["state"] != "stalled":  # Its advice about speed is further down.
        parts.append(_tag("p", record.explanation["verdict"]))
    parts += [_aside(text) for text in (key_figures, *record.explanation["unknown"])]
    return _tag("section", *parts, class_=learning["state"])


def _key_figures(record: RunRecord) -> Iterator[str]:
    last = record.metrics[-1] if record.metrics else {}
    if status := record.summary.get("status"):
        yield status
    if "env_steps" in last:
        yield f"{last['env_steps']:,} steps"
    if "seconds" in last:
        yield f"{last['seconds']:,.1f} s"
    if "mean_return" in last:
        yield f"return {last['mean_return']:,.4g}"
    if rate := record.explanation["steps_per_second"]:
        yield f"{rate:,.0f} steps/s"
    if layout := record.explanation["layout"]:
        yield layout


def _alarms(records: Sequence[RunRecord]) -> _Markup:
    rows = [
        [record.name, alarm["kind"], alarm["message"]]
        for record in records
        for alarm in record.summary.get("alarms", ())
    ]
    if not rows:
        return _aside("No alarm was raised.")
    return _tag("div", _table(Table("Alarms", ["Run", "Kind", "Message"], rows)), class_="alarms")


def _returns(groups: Sequence[Group]) -> Iterator[_Markup]:
    charts = [figures.returns(groups, x_metric) for x_metric in ("seconds", "env_steps")]
    yield _charts(charts) if charts[0].data else _aside("No episode has ended.")
    if any(len(group.records) > 1 for group in groups):
        yield _aside(
            "A line is the median over seeds, and a band their range. A run that has ended keeps "
            "its last value."
        )


def _response(record: RunRecord) -> Iterator[_Markup]:
    if section := response.section(record):
        yield _tag("h2", section.title)
        yield _aside(section.note)
        yield _charts(section.charts)


def _details(record: RunRecord, *, is_open: bool) -> _Markup:
    explanation = record.explanation
    charts = [
        figures.time_shares(record),
        figures.timeline(record.sampled_rounds),
        figures.lag(record),
    ]
    parts = [
        _tag("summary", f"Where the time of {record.name} went"),
        *([_tag("p", explanation["verdict"])] if record.learning["state"] == "stalled" else []),
        *map(_table, tables.changes(explanation)),
        *(_tag("p", text) for text in explanation["findings"]),
        _charts(charts),
        _tag("div", *map(_table, tables.times(explanation)), class_="grid"),
    ]
    if record.league:
        parts += _self_play(record.league)
    attributes = {"open": ""} if is_open else {}
    return _tag("details", *parts, **attributes)


def _self_play(league: Mapping[str, Any]) -> Iterator[_Markup]:
    yield _tag("h2", "Self-play")
    if league["unrated_because"]:
        yield _tag("p", f"There are no ratings. {league['unrated_because']}")
    yield _charts([figures.ratings(league), figures.win_rates(league)])
    yield _table(tables.payoffs(league))


def _charts(charts: Iterable[Figure]) -> _Markup:
    return _tag("div", *(_chart(chart) for chart in charts if chart.data), class_="grid")


def _chart(figure: Figure) -> _Markup:
    """Store the chart as JSON, beside the empty element in which page.js draws it."""
    plot = json.dumps({"data": figure.data, "layout": figure.layout}, separators=(",", ":"))
    script = _tag("script", _Markup(plot.replace("<", "\\u003c")), type="application/json")
    return _tag("figure", _tag("h3", figure.title), script, _tag("div", class_="plot"))


def _table(table: Table) -> _Markup:
    def cell(heading: str, text: str) -> _Markup:
        return _tag("td", _tag("code", text) if heading == tables.FLAGS_HEADING and text else text)

    head = _tag("tr", *(_tag("th", heading) for heading in table.header))
    rows = (_tag("tr", *map(cell, table.header, row)) for row in table.rows)
    scrolling = _tag("div", _tag("table", head, *rows), class_="scrolls")
    return _tag("div", _tag("h3", table.title), scrolling)


def _aside(text: str) -> _Markup:
    return _tag("p", text, class_="aside")


def _tag(name: str, *children: str, **attributes: str) -> _Markup:
    """Return an element. Write `class_` for the attribute `class`."""
    content = "".join(
        child if isinstance(child, _Markup) else html.escape(child) for child in children
    )
    attribute_text = "".join(
        f' {key.rstrip("_")}="{html.escape(value)}"' for key, value in attributes.items()
    )
    return _Markup(f"<{name}{attribute_text}>{content}</{name}>")


def _asset(name: str) -> _Markup:
    return _Markup((resources.files(__package__) / name).read_text("utf-8"))


def _plotly_js() -> _Markup:
    """Read plotly.js without importing its package, which is slower than making the page."""
    spec = util.find_spec("plotly")
    if spec is None or spec.origin is None:
        raise PodraceError("The plotly package is missing. Install podrace again.")
    return _Markup((Path(spec.origin).parent / "package_data/plotly.min.js").read_text("utf-8"))
