"""Reads the file of `eval --trace`."""

import csv
import itertools
from pathlib import Path

import numpy as np


def read_trace(path):
    """Return the columns of each agent's episode by name, with NaN for an empty cell."""
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        groups = itertools.groupby(
            csv.DictReader(file),
            key=lambda row: [row.get(key) for key in ("episode", "role", "agent")],
        )
        episodes = [list(rows) for _, rows in groups]
    return [
        {
            name: np.array(
                [row[name] if name == "role" else float(row[name] or "nan") for row in rows]
            )
            for name in rows[0]
        }
        for rows in episodes
    ]
