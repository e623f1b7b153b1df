"""The files that grow during a run: metrics, episodes, spans and TensorBoard events."""

import contextlib
import json
import math
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from podrace.config.schema import MetricsConfig
from podrace.core.episodes import PARAMETERS
from podrace.core.spans import Spans, SpansByThread
from podrace.core.transitions import Episodes
from podrace.runs.events import EventFile
from podrace.runs.files import json_line, writing

METRICS = "metrics.jsonl"
EPISODES = "episodes.jsonl"
SPANS = "spans.jsonl"
FAULTS = "faults.log"
_EVENT_EVERY_S = 0.5


def _rows_with_sizes(path: Path) -> Iterator[tuple[dict[str, Any], int]]:
    """Yield each row and its size in bytes, up to the first line that is incomplete or damaged.

    The log of a run that was killed may end in half a line.
    """
    if path.exists():
        with path.open("rb") as file:
            for line in file:
                try:
                    row = json.loads(line) if line.endswith(b"\n") else None
                except ValueError:
                    row = None
                if not isinstance(row, dict) or "env_steps" not in row:
                    return
                yield row, len(line)


def read_rows(path: Path) -> list[dict[str, Any]]:
    return [row for row, _ in _rows_with_sizes(path)]


def read_with_remainder(path: Path) -> tuple[list[dict[str, Any]], int]:
    """Return the rows, and how many bytes follow the last one that could be read."""
    size = path.stat().st_size if path.exists() else 0
    rows = list(_rows_with_sizes(path))
    return [row for row, _ in rows], max(0, size - sum(length for _, length in rows))


def threads_of(row: Mapping[str, Any]) -> SpansByThread:
    """Return the spans in a row of spans.jsonl."""
    return {name: Spans.from_json(name, data) for name, data in row["threads"].items()}


class Logs:
    """The open log files of a run that starts or resumes at `env_steps`.

    Existing rows beyond that step are dropped, because no checkpoint holds what they describe.
    """

    def __init__(self, run: Path, settings: MetricsConfig, env_steps: int) -> None:
        self._run = run
        self._settings = settings
        self._files: dict[str, TextIO] = {}
        self._rounds = 0
        for name in (METRICS, EPISODES, SPANS):
            kept_bytes = sum(
                size for row, size in _rows_with_sizes(run / name) if row["env_steps"] <= env_steps
            )
            with writing(run / name):
                self._files[name] = (run / name).open("a", encoding="utf-8", newline="\n")
                self._files[name].truncate(kept_bytes)
        with writing(run):
            self._events = _ThrottledEvents(run, env_steps) if settings.tensorboard else None

    def metrics(self, row: Mapping[str, float]) -> None:
        self._append(METRICS, json_line(row))
        if self._events:
            with writing(self._run):
                self._events.add(row)

    def episodes(
        self, role: str, episodes: Episodes, number: int, env_steps: int, seconds: float
    ) -> None:
        """Append a round's episodes, or an evenly spaced sample if there are too many.

        `number` counts the role's earlier episodes, so gaps in the numbers show the sampling.
        """
        stride = math.ceil(len(episodes) / self._settings.max_episodes_per_round)
        kept = episodes.take(slice(None, None, stride))
        shared = f'"role":{json.dumps(role)},"env_steps":{env_steps},"seconds":{seconds:.3f}'
        extras = [""] * len(kept)
        for key, values in kept.info.items():
            name = json.dumps(key if key.startswith(PARAMETERS) else f"info/{key}")
            for row in np.flatnonzero(~np.isnan(values)).tolist():
                extras[row] += f",{name}:{float(values[row])!r}"
        rows = zip(
            kept.env.tolist(), kept.total_reward.tolist(), kept.length.tolist(), extras, strict=True
        )
        lines = (
            f'{{"episode":{number + index * stride},"env":{env},"return":{total!r},'
            f'"length":{length},{shared}{extra}}}\n'
            for index, (env, total, length, extra) in enumerate(rows)
        )
        self._append(EPISODES, "".join(lines))

    def spans(self, round_number: int, env_steps: int, threads: SpansByThread) -> None:
        """Append a round's spans. Raw ones are kept in rounds 1, 2, 4... of a start or resume."""
        self._rounds += 1
        with_raw = self._rounds.bit_count() == 1
        merged = {name: spans.to_json(with_raw=with_raw) for name, spans in threads.items()}
        row = {"round": round_number, "env_steps": env_steps, "threads": merged}
        self._append(SPANS, json_line(row))

    def close(self) -> None:
        """Close the files. Errors are ignored, since a failed write has already reported them."""
        for file in filter(None, (*self._files.values(), self._events)):
            with contextlib.suppress(OSError):
                file.close()

    def _append(self, name: str, text: str) -> None:
        """Write and flush, so that a round's lines are in the file before its checkpoint is."""
        with writing(self._run / name):
            self._files[name].write(text)
            self._files[name].flush()


class _ThrottledEvents:
    """A TensorBoard writer that writes only the newest values, twice a second, as it is slow."""

    def __init__(self, run: Path, env_steps: int) -> None:
        self._file = EventFile(run, env_steps)
        self._newest: dict[str, float] = {}
        self._flushed_at = 0.0

    def add(self, row: Mapping[str, float]) -> None:
        self._newest.update(row)
        if "eval/episodes" in row or time.monotonic() - self._flushed_at > _EVENT_EVERY_S:
            self._flush()

    def close(self) -> None:
        self._flush()
        self._file.close()

    def _flush(self) -> None:
        self._flushed_at = time.monotonic()
        newest, self._newest = self._newest, {}
        if newest:
            self._file.write(int(newest.pop("env_steps")), newest)
