"""Lays the report out as one HTML file. All text passes through `_tag`, which escapes it."""

import html
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import resources, util
from pathlib import Path
from typing import Any

from podrace.core.errors import PodraceError
from podrace.report import curves, figures, tables
from podrace.report.curves import Group
from podrace.report.figures import Figure
from podrace.report.record import RunRecord
from podrace.report.tables import Table

MARK = '<meta name="generator" content="podrace">'
_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
)


class _Markup(str):
    """Text that is HTML already."""

    __slots__ = ()


def render(records: Sequence[RunRecord], studies: Sequence[Mapping[str, Any]]) -> str:
    groups = curves.by_settings(records)
    title = groups[0].label if len(groups) == 1 else f"{len(records)} runs"
    own = resources.files(__package__)
    head = [
        _Markup(f'<meta charset="utf-8">{MARK}'),
        _Markup(f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'),
        _Markup('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        _tag("title", f"podrace: {title}"),
        _tag("style", _Markup((own / "page.css").read_text("utf-8"))),
    ]
    body = [
        _tag("h1", title),
        *(_verdict(group, named=len(groups) > 1) for group in groups),
        *_alarms(records),
        *(_table(table) for study in studies for table in tables.scale(study)),
        *_returns(groups),
        *(_details(group.records[0], is_open=group is groups[0]) for group in groups),
    ]
    scripts = [
        _tag("script", _Markup(it)) for it in (_plotly(), (own / "page.js").read_text("utf-8"))
    ]
    whole = _tag("head", *head), _tag("body", _tag("main", *body), *scripts)
    return "<!doctype html>" + _tag("html", *whole, lang="en")


def _verdict(group: Group, *, named: bool) -> _Markup:
    summary, explanation = group.records[0].summary, group.records[0].explanation
    last = (group.records[0].metrics or [{}])[-1]
    facts: list[Any] = [
        summary.get("status"),
        "env_steps" in last and f"{last['env_steps']:,} steps",
        "seconds" in last and f"{last['seconds']:,.1f} s",
        "mean_return" in last and f"return {last['mean_return']:,.4g}",
        (rate := explanation["steps_per_second"]) and f"{rate:,.0f} steps/s",
        explanation["layout"],
    ]
    first = "The first run: " * (len(group.records) > 1)
    parts = [
        *[_tag("h3", group.label)] * named,
        _tag("p", explanation["verdict"], class_="verdict"),
        _tag("p", first + ", ".join(filter(None, facts)), class_="aside"),
        *(_tag("p", text, class_="aside") for text in explanation["unknown"]),
    ]
    return _tag("section", *parts)


def _alarms(records: Sequence[RunRecord]) -> Iterator[_Markup]:
    rows = [
        [record.path.resolve().name, alarm["kind"], alarm["message"]]
        for record in records
        for alarm in record.summary.get("alarms", ())
    ]
    if rows:
        yield _tag(
            "div", _table(Table("Alarms", ["Run", "Kind", "Message"], rows)), class_="alarms"
        )
    else:
        yield _tag("p", "No alarm was raised.", class_="aside")


def _returns(groups: Sequence[Group]) -> Iterator[_Markup]:
    charts = [figures.returns(groups, against) for against in ("seconds", "env_steps")]
    yield _charts(charts) if charts[0].data else _tag("p", "No episode has ended.", class_="aside")
    if any(len(group.records) > 1 for group in groups):
        text = (
            "A line is the median over seeds, and a band their range. A run that has ended keeps "
        )
        yield _tag("p", text + "its last value.", class_="aside")


def _details(record: RunRecord, *, is_open: bool) -> _Markup:
    explanation = record.explanation
    parts = [
        _tag("summary", f"Inside {record.path.resolve().name}"),
        *map(_table, tables.changes(explanation)),
        *(_tag("p", text) for text in explanation["findings"]),
        _charts([figures.shares(record), figures.timeline(record.sampled), figures.lag(record)]),
        _tag("div", *map(_table, tables.times(explanation)), class_="grid"),
    ]
    if league := record.league:
        parts.append(_tag("h2", "Self-play"))
        if league["unrated_because"]:
            parts.append(_tag("p", f"There are no ratings. {league['unrated_because']}"))
        parts.append(_charts([figures.ratings(league), figures.win_rates(league)]))
        parts.append(_table(tables.payoffs(league)))
    return _tag("details", *parts, **({"open": ""} if is_open else {}))


def _charts(charts: Iterable[Figure]) -> _Markup:
    drawn = []
    for title, data, layout in charts:
        plot = json.dumps({"data": data, "layout": layout}, separators=(",", ":"))
        stored = _tag("script", _Markup(plot.replace("<", "\\u003c")), type="application/json")
        drawn += [_tag("figure", _tag("h3", title), stored, _tag("div", class_="plot"))] * bool(
            data
        )
    return _tag("div", *drawn, class_="grid")


def _table(table: Table) -> _Markup:
    def cell(heading: str, text: str) -> _Markup:
        return _tag("td", _tag("code", text) if heading == tables.FLAGS and text else text)

    head = _tag("tr", *(_tag("th", heading) for heading in table.header))
    rows = (_tag("tr", *map(cell, table.header, row)) for row in table.rows)
    scrolling = _tag("div", _tag("table", head, *rows), class_="scrolls")
    return _tag("div", _tag("h3", table.title), scrolling)


def _tag(name: str, *children: str, **attributes: str) -> _Markup:
    inner = "".join(it if isinstance(it, _Markup) else html.escape(it) for it in children)
    own = "".join(f' {key.rstrip("_")}="{html.escape(it)}"' for key, it in attributes.items())
    return _Markup(f"<{name}{own}>{inner}</{name}>")


def _plotly() -> str:
    """Importing the package would take longer than all the rest."""
    spec = util.find_spec("plotly")
    if spec is None or spec.origin is None:
        raise PodraceError("The plotly package is missing. Install podrace again.")
    return (Path(spec.origin).parent / "package_data/plotly.min.js").read_text("utf-8")
