"""The folder that `scale` makes: its results, and a run for each cell and seed."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from podrace.runs.folder import CONFIG, Run, read_json

SCALE = "scale.json"


def read_scale(folder: Path) -> dict[str, Any] | None:
    """Return the contents of scale.json, or None if `scale` did not make the folder."""
    return read_json(folder / SCALE) if (folder / SCALE).is_file() else None


def runs_of(folder: Path, study: Mapping[str, Any]) -> list[Run]:
    """Return the study's runs, except those that failed before they wrote a config."""
    paths = [folder / run["path"] for cell in study["cells"] for run in cell["runs"]]
    return [Run(path) for path in paths if (path / CONFIG).is_file()]
