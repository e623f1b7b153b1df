"""Writes traces as a CSV file, and keeps the first one in the run for its report."""

import csv
import math
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

from podrace.core.errors import InputError, PodraceError
from podrace.core.traces import EpisodeTrace
from podrace.report.explain import write_report
from podrace.runs.files import check_output, replacing
from podrace.runs.folder import REPORT
from podrace.runs.response import write_response

_FIRST_COLUMN = "episode"
_NOT_TEXT = re.compile(
    r"""^(?![^\W\d])                  # Such as a formula or a number.
      | ^(?=(true|false|inf|nan)$)
      | ^(?=(jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec)[-/ ]?\d+$)
      | (?<=[;\t\r\n])(?=[\s"]*[-=+@])  # Some spreadsheets begin a new cell after these.""",
    re.IGNORECASE | re.VERBOSE,
)


def check_trace_file(path: Path) -> None:
    """Raise InputError unless the file is new, or is an earlier trace."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file for the trace, such as trace.csv.")
    check_output(path, replaces=f"{_FIRST_COLUMN},")


def write_trace(path: Path, traces: Sequence[EpisodeTrace]) -> None:
    """Write one table, with an empty cell where a role lacks a column or a row lacks a value."""
    if not traces:
        raise InputError("No agent finished a step, so there is nothing to trace.")
    has_agents = traces[0].role is not None
    by_role = {trace.role: _unique_names(trace) for trace in traces}
    names = list(dict.fromkeys(name for role_names in by_role.values() for name in role_names))
    names.sort(key=lambda name: name == "reward")
    header = [_FIRST_COLUMN, *(["role", "agent"] if has_agents else []), *map(as_text, names)]
    # Excel needs the mark to read other letters than ASCII's, but it trips some other readers.
    is_ascii = all(text.isascii() for text in (*header, *filter(None, by_role)))
    encoding = "utf-8" if is_ascii else "utf-8-sig"
    with (
        replacing(path) as partial,
        partial.open("w", encoding=encoding, errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(header)
        for trace in traces:
            labels = [trace.episode, *([as_text(trace.role), trace.agent] if trace.role else [])]
            for row in trace.rows.tolist():
                cells = dict(zip(by_role[trace.role], map(_number, row), strict=True))
                writer.writerow([*labels, *(cells.get(name, "") for name in names)])


def as_text(name: str) -> str:
    """Put an apostrophe wherever a spreadsheet would see a formula, a number or a date."""
    return _NOT_TEXT.sub("'", name)


def save_response(run: Path, trace: EpisodeTrace, env_steps: int) -> None:
    """Keep an episode for the run's report, and bring that up to date if there is one."""
    try:
        write_response(run, trace, env_steps)
        if (run / REPORT).exists():
            write_report(run)
    except PodraceError as error:  # The trace itself is written, and the run may be read-only.
        warnings.warn(f"The report will not show this trace. {error}", stacklevel=2)


def _unique_names(trace: EpisodeTrace) -> list[str]:
    names: dict[str, None] = {}
    for name, *_ in trace.columns:
        while name in names:
            name += "_"
        names[name] = None
    return list(names)


def _number(value: float) -> str:
    return "" if math.isnan(value) else repr(value).removesuffix(".0")
