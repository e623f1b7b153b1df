"""A run's response.json: the first episode of its latest trace, which the report plots."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from podrace.core.errors import InputError
from podrace.core.traces import Column, EpisodeTrace
from podrace.runs.folder import read_json, write_json

RESPONSE = "response.json"
_MAX_ROWS = 5000
_MAX_COLUMNS_OF_A_KIND = 12


class Line(NamedTuple):
    column: Column
    values: list[float | None]


class Response(NamedTuple):
    env_steps: int
    """Those of the checkpoint that played."""
    time: Line
    lines: list[Line]


def write_response(run: Path, trace: EpisodeTrace, env_steps: int) -> None:
    """Keep the main columns, and of a long episode only evenly spaced rows."""
    rows = trace.rows[np.unique(np.linspace(0, len(trace.rows) - 1, _MAX_ROWS).round().astype(int))]
    lines: list[dict[str, object]] = []
    for column, values in zip(trace.columns, rows.T, strict=True):
        count = sum(line["kind"] == column.kind for line in lines)
        if column.kind != "other" and count < _MAX_COLUMNS_OF_A_KIND:
            rounded = [float(f"{value:.9g}") if math.isfinite(value) else None for value in values]
            lines.append(column._asdict() | {"values": rounded})
    write_json(run / RESPONSE, {"env_steps": env_steps, "lines": lines})


def read_response(run: Path) -> Response | None:
    """Return None if the run has not been traced. Raise InputError if the file is damaged."""
    if not (run / RESPONSE).is_file():
        return None
    stored = read_json(run / RESPONSE)
    try:
        time, *lines = (
            Line(Column(str(line["name"]), line["kind"], str(line["unit"])), list(line["values"]))
            for line in stored["lines"]
        )
        return Response(int(stored["env_steps"]), time, lines)
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{run / RESPONSE} is damaged.") from None
