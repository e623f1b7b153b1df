"""Accounts for every moment of every thread.

A thread opens a ledger, and code anywhere below wraps its work in `span(kind)`. Spans nest, and
each moment is charged to the innermost alone, so a ledger's kinds sum to its wall time. Moments
in no span are charged to "other".
"""

import threading
from collections.abc import Iterable, Mapping
from time import perf_counter, process_time, thread_time
from typing import Any, Literal, NamedTuple, Self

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
"""A ledger keeps this many raw spans from the start of each round, and as many rarer ones after."""
_FREQUENT = frozenset(("env", "inference", "record", "transfer", "wait_actions", "other"))


class Spans(NamedTuple):
    """What one thread did in one round. Times are seconds; raw ones are on `perf_counter`."""

    thread: str
    wall: dict[Kind, float]
    cpu: dict[Kind, float]
    raw: list[tuple[Kind, float, float]]
    queued: float = 0.0
    """How long it was ready to run, and had no core. Only Linux tells."""
    process_cpu: float = 0.0
    """Of its whole process, which includes the threads of XLA and of a native env."""

    def to_json(self, *, with_raw: bool) -> dict[str, Any]:
        raw = [[kind, int(start * 1e6), int(end * 1e6)] for kind, start, end in self.raw * with_raw]
        return {
            "wall_us": {kind: int(seconds * 1e6) for kind, seconds in self.wall.items()},
            "cpu_us": {kind: int(seconds * 1e6) for kind, seconds in self.cpu.items()},
            "queued_us": int(self.queued * 1e6),
            "process_cpu_us": int(self.process_cpu * 1e6),
            **({"raw_us": raw} if with_raw else {}),
        }

    @classmethod
    def from_json(cls, thread: str, data: Mapping[str, Any]) -> "Spans":
        wall, cpu = ({k: us / 1e6 for k, us in data[key].items()} for key in ("wall_us", "cpu_us"))
        raw = [(kind, start / 1e6, end / 1e6) for kind, start, end in data.get("raw_us", ())]
        return cls(thread, wall, cpu, raw, data["queued_us"] / 1e6, data["process_cpu_us"] / 1e6)

    def plus(self, other: "Spans") -> "Spans":
        wall, cpu = dict(self.wall), dict(self.cpu)
        for sums, more in ((wall, other.wall), (cpu, other.cpu)):
            for kind, seconds in more.items():
                sums[kind] = sums.get(kind, 0.0) + seconds
        totals = self.queued + other.queued, self.process_cpu + other.process_cpu
        return Spans(self.thread, wall, cpu, self.raw + other.raw, *totals)


Threads = Mapping[str, Spans]
"""By name: "main", "actor N" in the same process, and "worker N"."""


def by_thread(accounts: Iterable[Spans]) -> dict[str, Spans]:
    threads: dict[str, Spans] = {}
    for spans in accounts:
        earlier = threads.get(spans.thread)
        threads[spans.thread] = earlier.plus(spans) if earlier else spans
    return threads


def _queued_s() -> float:
    try:
        with open("/proc/thread-self/schedstat", "rb", buffering=0) as file:  # noqa: PTH123
            return int(file.read(100).split()[1]) / 1e9
    except (OSError, IndexError, ValueError):
        return 0.0


class Timer:
    """The account of the thread that creates it."""

    def __init__(self, thread: str) -> None:
        self.thread = thread
        self.stack: list[Kind] = ["other"]
        self._spans = Spans(thread, {}, {}, [])
        self._wall, self._cpu = perf_counter(), thread_time()
        self._totals = _queued_s(), process_time()
        self.lent_s = self.compiling_s = 0.0
        _current.timer = self

    def charge(self) -> None:
        """Charge the time since the last call to the innermost open span."""
        wall, cpu = perf_counter(), thread_time()
        kind, spans = self.stack[-1], self._spans
        spans.wall[kind] = spans.wall.get(kind, 0.0) + wall - self._wall
        spans.cpu[kind] = spans.cpu.get(kind, 0.0) + cpu - self._cpu
        if len(spans.raw) < RAW_SPANS * (1 if kind in _FREQUENT else 2) and kind != "other":
            spans.raw.append((kind, self._wall, wall))
        self._wall, self._cpu = wall, cpu

    def move(self, seconds: float, source: Kind, target: Kind) -> None:
        """Recharge wall time that, as it turns out, was spent waiting for `target`."""
        wall = self._spans.wall
        seconds = max(0.0, min(seconds, wall.get(source, 0.0)))
        wall[source] = wall.get(source, 0.0) - seconds
        wall[target] = wall.get(target, 0.0) + seconds

    def lend(self, cpu_s: float) -> None:
        """Count as its own the CPU time of another process, for which this thread just waited."""
        self._cpu, self.lent_s = self._cpu - cpu_s, self.lent_s + cpu_s
        self._totals = self._totals[0], self._totals[1] - cpu_s

    def drain(self) -> Spans:
        self.charge()
        spans, self._spans = self._spans, Spans(self.thread, {}, {}, [])
        (queued, cpu), self._totals = self._totals, (_queued_s(), process_time())
        return spans._replace(queued=self._totals[0] - queued, process_cpu=self._totals[1] - cpu)


class _Current(threading.local):
    timer: Timer | None = None


_current = _Current()


def current_timer() -> Timer:
    """Return this thread's ledger, opening one if it has none."""
    return _current.timer or Timer(threading.current_thread().name)


class span:
    """Charges the enclosed time to `kind`. Wait for device work inside it, not after it."""

    __slots__ = ("_kind", "_timer")

    def __init__(self, kind: Kind) -> None:
        self._kind = kind
        self._timer = current_timer()

    def __enter__(self) -> Self:
        self._timer.charge()
        self._timer.stack.append(self._kind)
        return self

    def turn(self, kind: Kind) -> None:
        """Go on as another kind. In a loop this reads the clocks half as often as new spans do."""
        self._timer.charge()
        self._timer.stack[-1] = kind

    def __exit__(self, *exception: object) -> None:
        self._timer.charge()
        self._timer.stack.pop()


class whole_span(span):
    """A span that absorbs those inside it: an evaluation's env steps are not training's."""

    def __enter__(self) -> Self:
        super().__enter__()
        Timer("absorbed")
        return self

    def __exit__(self, *exception: object) -> None:
        _current.timer = self._timer
        super().__exit__()
