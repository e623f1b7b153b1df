"""Writes TensorBoard's event files."""

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from podrace.core.spaces import Array

PATTERN = "events.out.tfevents.*"
_BUCKETS = 30


class EventFile:
    """A new event file, for a run that starts or resumes at `step`.

    It tells TensorBoard to drop what earlier files in the folder hold beyond that step.
    """

    def __init__(self, folder: Path, step: int) -> None:
        from tensorboardX.proto import event_pb2
        from tensorboardX.record_writer import RecordWriter

        self._make_event = event_pb2.Event
        name = PATTERN.replace("*", f"{int(time.time())}.{os.getpid()}.{step}")
        self._writer = RecordWriter(os.fspath(folder.resolve() / name))
        self._write(self._make_event(file_version="brain.Event:2"))
        restart = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
        self._write(self._make_event(step=step + 1, session_log=restart))

    def write(self, step: int, values: Mapping[str, float | str | Sequence[float]]) -> None:
        """Write one event. A number is a scalar, a text is Markdown, and a list is a histogram."""
        event = self._make_event(step=step)
        for tag, value in values.items():
            entry = event.summary.value.add(tag=tag)
            if isinstance(value, str):
                entry.metadata.plugin_data.plugin_name = "text"
                entry.tensor.dtype = "DT_STRING"
                entry.tensor.string_val.append(value.encode(errors="replace"))
            elif isinstance(value, Sequence):
                _fill_histogram(entry.histo, np.array(value, float))
            else:
                entry.simple_value = value
        self._write(event)

    def close(self) -> None:
        self._writer.close()

    def _write(self, event: Any) -> None:
        event.wall_time = time.time()
        self._writer.write(event.SerializeToString())
        self._writer.flush()


def _fill_histogram(histogram: Any, values: Array) -> None:
    low, high = values.min(), values.max()
    limits = np.unique(np.linspace(low, high, _BUCKETS + 1)[1:])
    histogram.min = low
    histogram.max = high
    histogram.num = len(values)
    histogram.sum = values.sum()
    histogram.sum_squares = values @ values
    histogram.bucket_limit.extend(limits)
    histogram.bucket.extend(np.bincount(limits.searchsorted(values), minlength=len(limits)))
