"""Applies the deadlines of worker processes to envs that step in the trainer's own process."""

import _thread
import contextlib
import faulthandler
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from types import FrameType

from podrace.config.schema import LayoutConfig
from podrace.core.environ import environment
from podrace.core.errors import EnvError
from podrace.core.heartbeat import Heartbeat
from podrace.workers.reaper import Reaper
from podrace.workers.watchdog import Watchdog

_SIGNAL_TIMEOUT_S = 5.0
if sys.platform == "win32":
    _HANG_SIGNAL = signal.SIGBREAK
else:
    _HANG_SIGNAL = signal.SIGUSR2


class _Hung(BaseException):
    """Interrupts a hung env. It is not an Exception, so the env's `except Exception` misses it."""


class InProcessSupervisor:
    """Watches envs that step in this process. It detects hangs only if made in the main thread.

    A signal interrupts a hung env, except under a debugger. Native code may never handle that
    signal. Then the only way out is to call `on_fatal_hang` and end the process. A crash prints
    the Python stack. Only worker processes give real protection against hangs and crashes.
    """

    def __init__(
        self,
        layout: LayoutConfig,
        reaper: Reaper,
        on_fatal_hang: Callable[[str], None] | None = None,
    ) -> None:
        self._layout = layout
        self._reaper = reaper
        self._on_fatal_hang = on_fatal_hang
        self._in_main_thread = threading.current_thread() is threading.main_thread()
        self._heartbeats: list[Heartbeat] = []
        self._watchdogs: list[Watchdog] = []
        self._hang_description: str | None = None
        self._running = False
        self._signal_handled = threading.Event()
        if self._in_main_thread:
            self._previous_handler = signal.signal(_HANG_SIGNAL, self._on_signal)
        if not faulthandler.is_enabled() and sys.__stderr__ is not None:
            faulthandler.enable(sys.__stderr__)

    def new_heartbeat(self) -> Heartbeat:
        """Return a heartbeat that is watched. Each thread that steps envs needs its own."""
        heartbeat = Heartbeat()
        self._heartbeats.append(heartbeat)
        if self._in_main_thread:
            self._watchdogs.append(Watchdog(heartbeat, self._layout, self._on_hang))
        return heartbeat

    def cancel(self) -> None:
        """Make the envs refuse their next step, which ends any round in progress."""
        for heartbeat in self._heartbeats:
            heartbeat.cancel()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Enclose calls into envs, and waits for them. The processes they start end with the run.

        The reaper's mark goes into the environment of the whole process. So a run in another thread
        sets no mark, because it would also claim what the program's main thread starts.
        """
        self._running = True
        try:
            with environment(self._reaper.mark() if self._in_main_thread else {}):
                yield
        except _Hung as hung:
            raise EnvError(f"The main process {hung}") from None
        finally:
            self._running = False

    def close(self) -> None:
        for watchdog in self._watchdogs:
            watchdog.stop()
        if self._in_main_thread:
            signal.signal(_HANG_SIGNAL, self._previous_handler or signal.SIG_DFL)

    def _on_hang(self, description: str) -> None:
        """Interrupt the main thread, or else end the process. This runs in a watchdog's thread."""
        if not self._running or _is_debugging():
            return
        self._hang_description = description
        self._signal_handled.clear()
        if sys.platform == "win32":
            _thread.interrupt_main(_HANG_SIGNAL)
        else:
            signal.pthread_kill(threading.main_thread().ident or 0, _HANG_SIGNAL)
        if not self._signal_handled.wait(_SIGNAL_TIMEOUT_S):
            try:
                print(f"Error: The main process {description}", file=sys.stderr, flush=True)
                if self._on_fatal_hang is not None:
                    self._on_fatal_hang(f"The main process {description}")
            finally:
                os._exit(1)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        description = self._hang_description
        self._hang_description = None
        self._signal_handled.set()
        if description is None and callable(self._previous_handler):
            self._previous_handler(number, frame)
        elif description is not None and self._running:
            raise _Hung(description)


def _is_debugging() -> bool:
    """Return whether the main thread is inside pdb or an IDE's debugger."""
    innermost = sys._current_frames().get(threading.main_thread().ident or 0)
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(innermost))
    return any(name == "bdb" or "pydevd" in name for name in modules)
