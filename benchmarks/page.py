"""Writes a benchmark's table into the docs, between its two markers."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks.harness import ROOT, describe_machine, format_table

PAGE = ROOT / "docs/benchmarks.md"
_LINE_WIDTH = 115


def publish(
    name: str,
    header: Sequence[str],
    rows: Iterable[Sequence[Any]],
    *,
    conditions: str,
    notes: Iterable[str] = (),
    versions: Mapping[str, Mapping[str, str]] | None = None,
    page: Path | None,
) -> None:
    """Print a table with its conditions and its machine, and write it into `page` if there is one.

    It replaces all that the markers held, so a table never mixes figures from two runs.
    `versions` gives the packages of each contender that is not podrace.
    """
    packages = [
        f"{label}: {', '.join(f'{package} {version}' for package, version in used.items())}."
        for label, used in (versions or {}).items()
        if used
    ]
    footer = " ".join([*notes, f"Machine: {describe_machine()}.", *packages])
    text = "\n\n".join([_wrap(conditions), format_table(header, rows), _wrap(footer)])
    print(f"\n{text}\n", flush=True)
    if page:
        page.write_text(replace_block(page.read_text("utf-8"), name, text), "utf-8")


def replace_block(page_text: str, name: str, text: str) -> str:
    begin = f"<!-- begin {name} -->"
    end = f"<!-- end {name} -->"
    before, _, rest = page_text.partition(begin)
    _, found, after = rest.partition(end)
    if not found:
        raise ValueError(f"The page has no place for this table. Add the lines {begin} and {end}.")
    return f"{before}{begin}\n\n{text}\n\n{end}{after}"


def not_run(everything: Iterable[str], chosen: Iterable[str]) -> list[str]:
    """Return the note that a partial run needs, if this is one."""
    taken = set(chosen)
    missing = [label for label in everything if label not in taken]
    return [f"Not in this run: {'; '.join(missing)}."] if missing else []


def _wrap(paragraph: str) -> str:
    return textwrap.fill(paragraph, _LINE_WIDTH, break_long_words=False, break_on_hyphens=False)
