"""Sorts runs into groups that differ only in their seed, and summarises each group's curves."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from podrace.core.spaces import Array
from podrace.report.record import RunRecord

POINTS = 400
_MOST_NAMED = 3


class Group(NamedTuple):
    label: str
    records: list[RunRecord]


class Band(NamedTuple):
    label: str
    x: Array
    low: Array
    median: Array
    high: Array


def by_settings(records: Sequence[RunRecord]) -> list[Group]:
    """A group is named for the settings that set it apart, or else for its first run."""
    groups: dict[tuple[tuple[str, str], ...], list[RunRecord]] = {}
    for record in records:
        settings = (item for item in record.settings.items() if item[0] not in ("seed", "name"))
        groups.setdefault(tuple(settings), []).append(record)
    shared = set.intersection(*map(set, groups)) if groups else set()
    named = []
    for key, members in groups.items():
        own = [f"{name}={value}" for name, value in key if (name, value) not in shared]
        label = " ".join(own) if 0 < len(own) <= _MOST_NAMED else members[0].path.resolve().name
        named.append(Group(label + f" ({len(members)} runs)" * (len(members) > 1), members))
    return named


def return_bands(group: Group, against: str) -> Iterator[Band]:
    """Yield one for each role."""
    last_rows = [record.metrics[-1] for record in group.records if record.metrics]
    names = dict.fromkeys(name for row in last_rows for name in row if name.startswith("roles/"))
    roles = [name for name in names if name.endswith("/mean_return")]
    for metric in roles if len(roles) > 1 else ["mean_return"]:
        role = metric.removeprefix("roles/").removesuffix("mean_return").rstrip("/")
        yield from bands(group.records, metric, against, group.label + f": {role}" * bool(role))


def bands(records: Sequence[RunRecord], metric: str, against: str, label: str) -> Iterator[Band]:
    """Yield one, if there is any data. A run that has ended keeps its last value."""
    rows = (
        [(row[against], row[metric]) for row in it.metrics if metric in row and against in row]
        for it in records
    )
    curves = [np.array(points, float).T for points in rows if points]
    if not curves:
        return
    x = np.unique(np.concatenate([curve[0] for curve in curves]))
    x = x if len(x) <= POINTS else np.linspace(x[0], x[-1], POINTS)
    values = np.array([np.interp(x, at, y, left=np.nan) for at, y in curves])
    yield Band(label, x, *np.nanquantile(values, [0, 0.5, 1], axis=0))
