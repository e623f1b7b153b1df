"""Runs one function over an env, in this process or in a worker, under the same deadlines."""

import _thread
import contextlib
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from podrace.config.schema import LayoutConfig
from podrace.core.errors import EnvError
from podrace.envs.pulse import Pulse, Watchdog
from podrace.envs.source import EnvSource
from podrace.envs.workers.process import Worker, stop_workers
from podrace.envs.workers.reaper import Reaper


class _Hung(BaseException):
    """Not an Exception, so that an env's own `except Exception` lets it through."""


class InProcess:
    """Watches envs that step in this process.

    A hang is broken by a signal, so only in the main thread, only where the env is waiting or in
    Python code, and never under a debugger.
    """

    def __init__(self, layout: LayoutConfig, reaper: Reaper) -> None:
        self.pulse = Pulse()
        self._reaper = reaper
        self._hang: str | None = None
        self._watchdog = None
        self._signal = getattr(signal, "SIGUSR2", None) or getattr(signal, "SIGBREAK")  # noqa: B009
        if threading.current_thread() is threading.main_thread():
            self._previous = signal.signal(self._signal, self._on_signal)
            self._watchdog = Watchdog(self.pulse, layout, self._on_hang)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Enclose calls into envs. The processes that they start belong to the run."""
        try:
            with self._reaper.marking():
                yield
        except _Hung as hung:
            raise EnvError(f"The main process {hung}") from None

    def close(self) -> None:
        if self._watchdog is not None:
            self._watchdog.stop()
            signal.signal(self._signal, self._previous or signal.SIG_DFL)

    def _on_hang(self, description: str) -> None:
        if _is_debugging():
            return
        self._hang = description
        if sys.platform == "win32":
            _thread.interrupt_main(self._signal)
        else:
            signal.pthread_kill(threading.main_thread().ident or 0, self._signal)

    def _on_signal(self, number: int, frame: Any) -> None:
        hang, self._hang = self._hang, None
        if hang is not None:
            raise _Hung(hang)
        if callable(self._previous):
            self._previous(number, frame)


def _is_debugging() -> bool:
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    modules = (f.f_globals.get("__name__", "") for f, _ in traceback.walk_stack(frame))
    return any(name == "bdb" or "pydevd" in name for name in modules)


class _Result:
    def __init__(
        self, pulse: Pulse, function: Callable[..., Any], source: bytes, *args: Any
    ) -> None:
        self._value = function(pulse, EnvSource.unpack(source), *args)

    def value(self) -> Any:
        return self._value

    def close(self) -> None:
        """The function has closed its own envs."""


@contextlib.contextmanager
def in_worker(
    name: str,
    layout: LayoutConfig,
    reaper: Reaper,
    function: Callable[..., Any],
    source: bytes,
    *args: Any,
) -> Iterator[Callable[[], Any]]:
    """Start `function(pulse, source, *args)` in a new process, and yield a way to await it."""
    worker = Worker(name, 1, "wait_actions", layout, reaper)
    link = worker.links[0]

    def result() -> Any:
        link.receive()
        return link.call("value")

    try:
        link.send(_Result, function, source, *args)
        yield result
    finally:
        stop_workers([worker], [], grace_s=0.0 if link.awaiting else 2.0)
