"""Holds envs that step in this process to the deadlines that a worker's have."""

import _thread
import contextlib
import faulthandler
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from podrace.config.schema import LayoutConfig
from podrace.core.environ import environment
from podrace.core.errors import EnvError
from podrace.core.heartbeat import CANCELLED, Heartbeat
from podrace.workers.reaper import Reaper
from podrace.workers.watchdog import Watchdog

_STUCK_S = 5.0


class _Hung(BaseException):
    """Not an Exception, so that an env's own `except Exception` lets it through."""


class InProcess:
    """Watches envs that step in this process. It works only if made in the main thread.

    A hang is broken by a signal, except under a debugger. Native code may never let that through,
    and then the only way out is to end the process, after `last_words`. A crash prints the Python
    stack. Workers are the real protection against both.
    """

    def __init__(
        self, layout: LayoutConfig, reaper: Reaper, last_words: Callable[[str], None] | None = None
    ) -> None:
        self._layout, self._reaper, self._last_words = layout, reaper, last_words
        self._in_main = threading.current_thread() is threading.main_thread()
        self._heartbeats: list[Heartbeat] = []
        self._watchdogs: list[Watchdog] = []
        self._hang: str | None = None
        self._running = False
        self._answered = threading.Event()
        self._signal = getattr(signal, "SIGUSR2", None) or getattr(signal, "SIGBREAK")  # noqa: B009
        if self._in_main:
            self._previous = signal.signal(self._signal, self._on_signal)
        if not faulthandler.is_enabled() and sys.__stderr__ is not None:
            faulthandler.enable(sys.__stderr__)

    def new_heartbeat(self) -> Heartbeat:
        """Each thread that steps envs needs its own."""
        self._heartbeats.append(heartbeat := Heartbeat())
        if self._in_main:
            self._watchdogs.append(Watchdog(heartbeat, self._layout, self._on_hang))
        return heartbeat

    def cancel(self) -> None:
        for heartbeat in self._heartbeats:
            heartbeat.cells[CANCELLED] = 1

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Enclose calls into envs, and waits for them. What they start belongs to the run.

        The mark is in the whole process's environment. So a run in a side thread sets none, or it
        would claim what the program's main thread starts.
        """
        self._running = True
        try:
            with environment(self._reaper.mark() if self._in_main else {}):
                yield
        except _Hung as hung:
            raise EnvError(f"The main process {hung}") from None
        finally:
            self._running = False

    def close(self) -> None:
        for watchdog in self._watchdogs:
            watchdog.stop()
        if self._in_main:
            signal.signal(self._signal, self._previous or signal.SIG_DFL)

    def _on_hang(self, description: str) -> None:
        if not self._running or _is_debugging():
            return
        self._hang = description
        self._answered.clear()
        if sys.platform == "win32":
            _thread.interrupt_main(self._signal)
        else:
            signal.pthread_kill(threading.main_thread().ident or 0, self._signal)
        if not self._answered.wait(_STUCK_S):
            try:
                print(f"Error: The main process {description}", file=sys.stderr, flush=True)
                if self._last_words is not None:
                    self._last_words(f"The main process {description}")
            finally:
                os._exit(1)

    def _on_signal(self, number: int, frame: Any) -> None:
        hang, self._hang = self._hang, None
        self._answered.set()
        if hang is None and callable(self._previous):
            self._previous(number, frame)
        elif hang is not None and self._running:
            raise _Hung(hang)


def _is_debugging() -> bool:
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    modules = (f.f_globals.get("__name__", "") for f, _ in traceback.walk_stack(frame))
    return any(name == "bdb" or "pydevd" in name for name in modules)
