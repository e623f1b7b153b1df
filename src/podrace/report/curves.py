"""Sorts runs into groups that differ only in their seed, and summarises each group's curves."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from podrace.core.spaces import Array
from podrace.report.record import RunRecord

_MAX_POINTS = 400
_MAX_SETTINGS_IN_LABEL = 3


class Group(NamedTuple):
    """Runs whose settings differ only in the seed and the name."""

    label: str
    records: list[RunRecord]


class Band(NamedTuple):
    """The median and the range of a metric over a group's runs."""

    label: str
    x: Array
    low: Array
    median: Array
    high: Array


def group_by_settings(records: Sequence[RunRecord]) -> list[Group]:
    """Group the runs. Each group is named after the settings that set it apart, if they are few."""
    members_by_settings: dict[tuple[tuple[str, str], ...], list[RunRecord]] = {}
    for record in records:
        settings = tuple(
            (name, value) for name, value in record.settings.items() if name not in ("seed", "name")
        )
        members_by_settings.setdefault(settings, []).append(record)
    shared = set.intersection(*map(set, members_by_settings)) if records else set()
    groups = []
    for settings, members in members_by_settings.items():
        distinct = [f"{name}={value}" for name, value in settings if (name, value) not in shared]
        is_short = 0 < len(distinct) <= _MAX_SETTINGS_IN_LABEL
        label = " ".join(distinct) if is_short else members[0].name
        if len(members) > 1:
            label += f" ({len(members)} runs)"
        groups.append(Group(label, members))
    return groups


def return_bands(group: Group, x_metric: str) -> list[Band]:
    """Return a band of the mean return for each role that has data."""
    last_rows = [record.metrics[-1] for record in group.records if record.metrics]
    labels = {}
    for row in last_rows:
        for metric in row:
            if metric.startswith("roles/") and metric.endswith("/mean_return"):
                role = metric.removeprefix("roles/").removesuffix("mean_return").rstrip("/")
                labels[metric] = f"{group.label}: {role}" if role else group.label
    if len(labels) <= 1:
        labels = {"mean_return": group.label}
    return metric_bands(group.records, labels, x_metric)


def metric_bands(
    records: Sequence[RunRecord], labels: Mapping[str, str], x_metric: str
) -> list[Band]:
    """Return a band for each of the metrics in `labels` that has data."""
    bands = (_band(records, metric, x_metric, label) for metric, label in labels.items())
    return [band for band in bands if band is not None]


def _band(records: Sequence[RunRecord], metric: str, x_metric: str, label: str) -> Band | None:
    """A run that ends before the others keeps its last value."""
    curves = []
    for record in records:
        rows = [row for row in record.metrics if metric in row and x_metric in row]
        if rows:
            curves.append(np.array([(row[x_metric], row[metric]) for row in rows], float).T)
    if not curves:
        return None
    x = np.unique(np.concatenate([run_x for run_x, _ in curves]))
    if len(x) > _MAX_POINTS:
        x = np.linspace(x[0], x[-1], _MAX_POINTS)
    values = np.array([np.interp(x, run_x, run_y, left=np.nan) for run_x, run_y in curves])
    low, median, high = np.nanquantile(values, [0, 0.5, 1], axis=0)
    return Band(label=label, x=x, low=low, median=median, high=high)
