"""Reads a column of a CSV file as a function of time."""

import bisect
import csv
import io
import math
import re
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from podrace.core.errors import suggest

_DELIMITERS = ",;\t"
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_PERHAPS_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")


class CsvError(ValueError):
    """The file cannot be used. The message names it."""


class TimeSeries(NamedTuple):
    """Values at times that never decrease. Two rows with the same time make a jump."""

    times: list[float]
    values: list[float]

    def at(self, time: float, *, hold: bool) -> float:
        """Return the value at a time. Outside the rows, it is that of the nearest."""
        times, values = self
        row = bisect.bisect_right(times, time) - 1
        if row < 0 or row == len(times) - 1 or hold:
            return values[max(row, 0)]
        share = (time - times[row]) / (times[row + 1] - times[row])
        return values[row] + share * (values[row + 1] - values[row])


def read_time_series(path: Path, column: str, time_column: str | None) -> TimeSeries:
    """Read a file whose first row names its columns, or raise CsvError."""
    delimiter, rows = _read_rows(path)
    if len(rows) < 2:
        raise CsvError(f"{path} needs a row of names, and at least one row of numbers below it.")
    (_, header), *body = rows
    value_index = _find_column(path, header, column)
    if time_column is None:
        named = (name for name in header if name.lower() == "time")
        time_column = next(named, header[0])
    time_index = _find_column(path, header, time_column)
    if time_index == value_index:
        raise CsvError(f"{path} has no column of times. Name one as time_column.")
    for line, row in body:
        if any(row[len(header) :]) or len(row) <= max(time_index, value_index):
            raise CsvError(
                f"{path}, line {line}, has {len(row)} cells, and there are {len(header)} names."
            )

    def cells(index: int) -> _Column:
        texts = [row[index] for _, row in body]
        return _Column(path, header[index], [line for line, _ in body], texts, delimiter)

    return TimeSeries(cells(time_index).times(), cells(value_index).numbers())


def _read_rows(path: Path) -> tuple[str, list[tuple[int, list[str]]]]:
    """Return the delimiter, and each row that is not empty with the number of its line."""
    try:
        text = path.read_text("utf-8-sig")
        first_line = re.sub(r'"[^"]*"', "", text.lstrip().partition("\n")[0])
        delimiter = max(_DELIMITERS, key=first_line.count)
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except OSError as error:
        raise CsvError(f"{path} cannot be read: {error.strerror}.") from None
    except (UnicodeError, csv.Error) as error:
        raise CsvError(f"{path} cannot be read ({error}). Save it as CSV in UTF-8.") from None
    return delimiter, [(line, row) for line, row in rows if any(row)]


def _find_column(path: Path, header: Sequence[str], name: str) -> int:
    if name not in header:
        name = next((other for other in header if other.casefold() == name.casefold()), name)
    if header.count(name) > 1:
        raise CsvError(f"{path} has more than one column {name!r}.")
    if name not in header:
        hint = suggest(name, header) or f" Its first row must name them, and has: {header[:12]}."
        raise CsvError(f"{path} has no column {name!r}.{hint}")
    return header.index(name)


class _Column(NamedTuple):
    path: Path
    name: str
    lines: list[int]
    cells: list[str]
    delimiter: str

    def numbers(self) -> list[float]:
        """Between semicolons, a comma is the decimal sign, unless the column has points too."""
        cells = self.cells
        if self.delimiter == ";":
            with_points = [row for row, cell in enumerate(cells) if "." in cell]
            if not with_points:
                cells = [cell.replace(",", ".") for cell in cells]
            elif all(_PERHAPS_THOUSANDS.fullmatch(cells[row]) for row in with_points):
                problem = "may be thousands or a fraction. Save the file with commas between cells"
                raise self._error(with_points[0], problem)
        for row, cell in enumerate(cells):
            if not (_NUMBER.fullmatch(cell) and math.isfinite(float(cell))):
                raise self._error(row, "is not a number such as 1234.5")
        return list(map(float, cells))

    def times(self) -> list[float]:
        """Return seconds. Dates count from the first."""
        is_number = _NUMBER.fullmatch(self.cells[0].replace(",", "."))
        times = (
            self.numbers() if is_number else list(map(self._since_first, range(len(self.cells))))
        )
        for row in range(1, len(times)):
            if times[row] < times[row - 1]:
                raise self._error(row, "is earlier than the row above. Sort the rows by time")
        return times

    def _since_first(self, row: int) -> float:
        try:
            first, date = (datetime.fromisoformat(self.cells[index]) for index in (0, row))
            return (date - first).total_seconds()
        except (ValueError, TypeError):  # The second is for a mix of dates with and without zones.
            problem = "is neither seconds nor a date such as 2024-01-31 12:00"
            raise self._error(row, f"{problem}. For another column, set time_column") from None

    def _error(self, row: int, problem: str) -> CsvError:
        cell = f"{self.cells[row]!r} in the column {self.name!r}"
        return CsvError(f"{self.path}, line {self.lines[row]}: {cell} {problem}.")
