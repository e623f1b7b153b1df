"""Explains stored runs, in words, as a trace or as a page. It loads no JAX and no user's code."""

import json
import os
from pathlib import Path
from typing import Any

from podrace.core.errors import InputError
from podrace.diagnosis.trace import trace_events
from podrace.report.page import MARK, render
from podrace.report.record import RunRecord
from podrace.runs import studies
from podrace.runs.files import write_output
from podrace.runs.folder import REPORT, Run

PathLike = str | os.PathLike[str]


def explain(path: PathLike, *, trace: PathLike | None = None) -> dict[str, Any]:
    """Say where a run's time went, and what would speed it up. It may still be going.

    `trace` is a file to write the sampled spans to, for Perfetto.
    """
    record = RunRecord(Run(path))
    if trace is not None:
        text = json.dumps(trace_events(record.sampled))
        write_output(Path(trace).expanduser(), text, replaces='{"traceEvents"')
    return record.explanation


def write_report(*paths: PathLike, out: PathLike | None = None) -> Path:
    """Write one HTML file for some runs, or folders made by `scale`, and return its path.

    By default it is report.html: in the folder if there is one, and else in the current one.
    """
    if not paths:
        raise InputError("Name at least one run.")
    folders = [*dict.fromkeys(Path(path).expanduser() for path in paths)]
    runs, tables = [], []
    for folder in folders:
        study = studies.read_scale(folder)
        tables += [study] if study else []
        runs += studies.runs_of(folder, study) if study else [Run(folder)]
    usual = (folders[0] if len(folders) == 1 else Path()) / REPORT
    file = usual if out is None else Path(out).expanduser()
    page = render([RunRecord(run) for run in runs], tables)
    write_output(file, page, replaces=MARK)
    return file
