"""Explains stored runs, in words, as a trace or as a page. It loads no JAX and no user's code."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from podrace.core.errors import InputError
from podrace.core.spans import SpansByThread
from podrace.report.page import GENERATOR_TAG, render_page
from podrace.report.record import RunRecord
from podrace.runs import studies
from podrace.runs.files import write_output
from podrace.runs.folder import REPORT, Run

PathLike = str | os.PathLike[str]


def explain(path: PathLike, *, trace: PathLike | None = None) -> dict[str, Any]:
    """Implement `podrace.explain`."""
    record = RunRecord(Run(path))
    if trace is not None:
        text = json.dumps(_chrome_trace(record.sampled_rounds))
        write_output(Path(trace).expanduser(), text, replaces='{"traceEvents"')
    return record.explanation


def write_report(*paths: PathLike, out: PathLike | None = None) -> Path:
    """Implement `podrace.write_report`."""
    if not paths:
        raise InputError("Name at least one run.")
    folders = list(dict.fromkeys(Path(path).expanduser() for path in paths))
    runs: list[Run] = []
    scaling_studies = []
    for folder in folders:
        if study := studies.read_scale(folder):
            scaling_studies.append(study)
            runs += studies.runs_of(folder, study)
        else:
            runs.append(Run(folder))
    default_file = (folders[0] if len(folders) == 1 else Path()) / REPORT
    file = default_file if out is None else Path(out).expanduser()
    page = render_page([RunRecord(run) for run in runs], scaling_studies)
    write_output(file, page, replaces=GENERATOR_TAG)
    return file


def _chrome_trace(rounds: Mapping[int, SpansByThread]) -> dict[str, Any]:
    """Return the rounds' raw spans in Chrome's trace format, which Perfetto opens."""
    sampled = [
        (number, spans)
        for number, threads in rounds.items()
        for spans in threads.values()
        if spans.raw
    ]
    origin = min((start for _, spans in sampled for _, start, _ in spans.raw), default=0.0)
    names = dict.fromkeys(spans.thread for _, spans in sampled)
    thread_ids = {name: index for index, name in enumerate(names, start=1)}
    events: list[dict[str, Any]] = [
        {"ph": "M", "name": "thread_name", "pid": 1, "tid": thread_id, "args": {"name": name}}
        for name, thread_id in thread_ids.items()
    ]
    for number, spans in sampled:
        for kind, start, end in spans.raw:
            start_us = round((start - origin) * 1e6)
            end_us = round((end - origin) * 1e6)
            events.append(
                {
                    "ph": "X",
                    "name": kind,
                    "pid": 1,
                    "tid": thread_ids[spans.thread],
                    "ts": start_us,
                    "dur": end_us - start_us,
                    "args": {"round": number},
                }
            )
    return {"traceEvents": events, "displayTimeUnit": "ms"}
