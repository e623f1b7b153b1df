"""Accounts for every moment of every thread.

A thread opens a ledger, and code anywhere below wraps its work in `span(kind)`. Spans nest, and
each moment is charged to the innermost alone, so a ledger's kinds sum to its wall time. Moments
in no span are charged to "other".
"""

import threading
from time import perf_counter, thread_time
from typing import Literal, NamedTuple

Kind = Literal[
    "env",
    "inference",
    "record",
    "transfer",
    "learn",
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

RAW_SPANS = 256
"""A ledger keeps this many raw spans from the start of each round."""


class Spans(NamedTuple):
    """What one thread did in one round. Times are seconds; raw ones are on `perf_counter`."""

    thread: str
    wall: dict[Kind, float]
    cpu: dict[Kind, float]
    raw: list[tuple[Kind, float, float]]


class Ledger:
    """The account of the thread that creates it."""

    def __init__(self, thread: str) -> None:
        self.thread = thread
        self.stack: list[Kind] = ["other"]
        self._spans = Spans(thread, {}, {}, [])
        self._wall, self._cpu = perf_counter(), thread_time()
        _current.ledger = self

    def charge(self) -> None:
        """Charge the time since the last call to the innermost open span."""
        wall, cpu = perf_counter(), thread_time()
        kind, spans = self.stack[-1], self._spans
        spans.wall[kind] = spans.wall.get(kind, 0.0) + wall - self._wall
        spans.cpu[kind] = spans.cpu.get(kind, 0.0) + cpu - self._cpu
        if len(spans.raw) < RAW_SPANS and kind != "other":
            spans.raw.append((kind, self._wall, wall))
        self._wall, self._cpu = wall, cpu

    def move(self, seconds: float, source: Kind, target: Kind) -> None:
        """Recharge wall time that, as it turns out, was spent waiting for `target`."""
        wall = self._spans.wall
        seconds = max(0.0, min(seconds, wall.get(source, 0.0)))
        wall[source] = wall.get(source, 0.0) - seconds
        wall[target] = wall.get(target, 0.0) + seconds

    def drain(self) -> Spans:
        self.charge()
        spans, self._spans = self._spans, Spans(self.thread, {}, {}, [])
        return spans


class _Current(threading.local):
    ledger: Ledger | None = None


_current = _Current()


def ledger() -> Ledger:
    """Return this thread's ledger, opening one if it has none."""
    return _current.ledger or Ledger(threading.current_thread().name)


class span:
    """Charges the enclosed time to `kind`. Wait for device work inside it, not after it."""

    __slots__ = ("_kind", "_ledger")

    def __init__(self, kind: Kind) -> None:
        self._kind = kind
        self._ledger = ledger()

    def __enter__(self) -> None:
        self._ledger.charge()
        self._ledger.stack.append(self._kind)

    def __exit__(self, *exception: object) -> None:
        self._ledger.charge()
        self._ledger.stack.pop()


class whole_span(span):
    """A span that absorbs those inside it: an evaluation's env steps are not training's."""

    def __enter__(self) -> None:
        super().__enter__()
        Ledger("absorbed")

    def __exit__(self, *exception: object) -> None:
        _current.ledger = self._ledger
        super().__exit__()
