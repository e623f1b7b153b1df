"""Measures where each thread's time goes.

Each thread has a `Timer`, and any code that it runs wraps its work in `span(kind)`. Spans nest,
and time is charged only to the innermost one, so a timer's kinds add up to its wall time. Time
outside all spans is charged to "other".
"""

import threading
from collections.abc import Iterable, Mapping
from time import perf_counter, process_time, thread_time
from typing import Any, Literal, NamedTuple, Self

SpanKind = Literal[
    "env",
    "inference",
    "record",
    "transfer",
    "learn",
    "device",
    "compile",
    "start",
    "evaluate",
    "league",
    "save",
    "log",
    "wait_actors",
    "wait_weights",
    "wait_actions",
    "other",
]

_MAX_RAW_SPANS = 256
"""A timer keeps this many raw spans from the start of a round, then as many of the rare kinds."""
_FREQUENT_KINDS = frozenset(("env", "inference", "record", "transfer", "wait_actions", "other"))


class Spans(NamedTuple):
    """The times of one thread in one round, in seconds."""

    thread: str
    wall: dict[SpanKind, float]
    cpu: dict[SpanKind, float]
    raw: list[tuple[SpanKind, float, float]]
    """The kind, the start and the end of single spans, on the clock of `perf_counter`."""
    queued: float = 0.0
    """How long the thread was ready to run but had no core. Only Linux reports this."""
    process_cpu: float = 0.0
    """The CPU time of the whole process, which includes the threads of XLA and of a native env."""

    def to_json(self, *, with_raw: bool) -> dict[str, Any]:
        data: dict[str, Any] = {
            "wall_us": {kind: int(seconds * 1e6) for kind, seconds in self.wall.items()},
            "cpu_us": {kind: int(seconds * 1e6) for kind, seconds in self.cpu.items()},
            "queued_us": int(self.queued * 1e6),
            "process_cpu_us": int(self.process_cpu * 1e6),
        }
        if with_raw:
            data["raw_us"] = [
                [kind, int(start * 1e6), int(end * 1e6)] for kind, start, end in self.raw
            ]
        return data

    @classmethod
    def from_json(cls, thread: str, data: Mapping[str, Any]) -> "Spans":
        return cls(
            thread=thread,
            wall={kind: time_us / 1e6 for kind, time_us in data["wall_us"].items()},
            cpu={kind: time_us / 1e6 for kind, time_us in data["cpu_us"].items()},
            raw=[(kind, start / 1e6, end / 1e6) for kind, start, end in data.get("raw_us", ())],
            queued=data["queued_us"] / 1e6,
            process_cpu=data["process_cpu_us"] / 1e6,
        )

    def plus(self, other: "Spans") -> "Spans":
        """Return the sum of these times and the same thread's times in another round."""
        return Spans(
            thread=self.thread,
            wall=_add_times(self.wall, other.wall),
            cpu=_add_times(self.cpu, other.cpu),
            raw=self.raw + other.raw,
            queued=self.queued + other.queued,
            process_cpu=self.process_cpu + other.process_cpu,
        )


SpansByThread = Mapping[str, Spans]
"""The names are "main", "actor N" for a thread of the same process, and "worker N"."""


def by_thread(all_spans: Iterable[Spans]) -> dict[str, Spans]:
    """Add up the spans of each thread."""
    threads: dict[str, Spans] = {}
    for spans in all_spans:
        earlier = threads.get(spans.thread)
        threads[spans.thread] = earlier.plus(spans) if earlier else spans
    return threads


def _add_times(
    first: Mapping[SpanKind, float], second: Mapping[SpanKind, float]
) -> dict[SpanKind, float]:
    total = dict(first)
    for kind, seconds in second.items():
        total[kind] = total.get(kind, 0.0) + seconds
    return total


def _queued_s() -> float:
    """Return how long this thread has waited for a core since it started, or 0 if unknown."""
    try:
        with open("/proc/thread-self/schedstat", "rb", buffering=0) as file:  # noqa: PTH123
            return int(file.read(100).split()[1]) / 1e9
    except (OSError, IndexError, ValueError):
        return 0.0


class Timer:
    """The times of one thread. A new timer becomes the current one of the thread that makes it."""

    def __init__(self, thread: str) -> None:
        self.thread = thread
        self.stack: list[SpanKind] = ["other"]
        """The kinds of the open spans, with the innermost last."""
        self.outside_cpu_s = 0.0
        """The CPU time of other processes that has been counted as this thread's."""
        self.compiling_s = 0.0
        self._spans = Spans(thread, {}, {}, [])
        self._last_wall_s = perf_counter()
        self._last_cpu_s = thread_time()
        self._last_queued_s = _queued_s()
        self._last_process_cpu_s = process_time()
        _current.timer = self

    def charge(self) -> None:
        """Charge the time since the last call to the innermost open span."""
        wall_s = perf_counter()
        cpu_s = thread_time()
        kind = self.stack[-1]
        spans = self._spans
        spans.wall[kind] = spans.wall.get(kind, 0.0) + wall_s - self._last_wall_s
        spans.cpu[kind] = spans.cpu.get(kind, 0.0) + cpu_s - self._last_cpu_s
        max_raw = _MAX_RAW_SPANS if kind in _FREQUENT_KINDS else 2 * _MAX_RAW_SPANS
        if len(spans.raw) < max_raw and kind != "other":
            spans.raw.append((kind, self._last_wall_s, wall_s))
        self._last_wall_s = wall_s
        self._last_cpu_s = cpu_s

    def move(self, seconds: float, source: SpanKind, target: SpanKind) -> None:
        """Move wall time that was charged to `source`, but was spent waiting for `target`."""
        wall = self._spans.wall
        seconds = max(0.0, min(seconds, wall.get(source, 0.0)))
        wall[source] = wall.get(source, 0.0) - seconds
        wall[target] = wall.get(target, 0.0) + seconds

    def add_outside_cpu(self, cpu_s: float) -> None:
        """Count another process's CPU time as this thread's, because this thread waited for it."""
        self.outside_cpu_s += cpu_s
        self._last_cpu_s -= cpu_s
        self._last_process_cpu_s -= cpu_s

    def drain(self) -> Spans:
        """Return the times since the last call, and start again from zero."""
        self.charge()
        queued_s = _queued_s()
        process_cpu_s = process_time()
        spans = self._spans._replace(
            queued=queued_s - self._last_queued_s,
            process_cpu=process_cpu_s - self._last_process_cpu_s,
        )
        self._spans = Spans(self.thread, {}, {}, [])
        self._last_queued_s = queued_s
        self._last_process_cpu_s = process_cpu_s
        return spans


class _ThreadState(threading.local):
    timer: Timer | None = None


_current = _ThreadState()


def current_timer() -> Timer:
    """Return this thread's timer, and make one if it has none."""
    return _current.timer or Timer(threading.current_thread().name)


class span:
    """A context that charges its time to `kind`. Wait for device work inside it, not after it."""

    __slots__ = ("_kind", "_timer")

    def __init__(self, kind: SpanKind) -> None:
        self._kind = kind
        self._timer = current_timer()

    def __enter__(self) -> Self:
        self._timer.charge()
        self._timer.stack.append(self._kind)
        return self

    def turn(self, kind: SpanKind) -> None:
        """Continue as another kind. This reads the clocks half as often as a new span does."""
        self._timer.charge()
        self._timer.stack[-1] = kind

    def __exit__(self, *exception: object) -> None:
        self._timer.charge()
        self._timer.stack.pop()


class inclusive_span(span):
    """A span that includes the time of all the spans inside it.

    For example, the env steps of an evaluation count as "evaluate", and not as "env".
    """

    def __enter__(self) -> Self:
        super().__enter__()
        Timer("absorbed")  # The inner spans are charged to this timer, which is then dropped.
        return self

    def __exit__(self, *exception: object) -> None:
        _current.timer = self._timer
        super().__exit__()
