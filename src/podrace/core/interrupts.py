"""Turns Ctrl-C, SIGTERM and SIGHUP into exceptions, delayed while a run's state is changing."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_handling: list["Interrupts"] = []


class Interrupted(KeyboardInterrupt):
    """A signal asked the run to stop."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.signal = number


class Interrupts:
    """A context manager inside which these signals raise `Interrupted`.

    Any signal but Ctrl-C leaves the block as SystemExit, so a script ends without a traceback.

    Python discards an exception that is raised in a finaliser or a garbage-collector callback. So
    a signal also stays pending until `acknowledge` is called, and is raised again at the end of the
    next `deferred` block.
    """

    def __init__(self) -> None:
        self._previous_handlers: dict[int, Any] = {}
        self._deferring = False
        self._pending: int | None = None

    def __enter__(self) -> "Interrupts":
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                # `nohup` ignores SIGHUP on purpose.
                if number.name != "SIGHUP" or signal.getsignal(number) == signal.SIG_DFL:
                    self._previous_handlers[number] = signal.signal(number, self._on_signal)
            self._previous_unraisablehook = sys.unraisablehook
            sys.unraisablehook = self._on_unraisable
            _handling.append(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.restore_handlers()
        if isinstance(error, Interrupted) and error.signal != signal.SIGINT:
            raise SystemExit(128 + error.signal) from None

    def restore_handlers(self) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if sys.unraisablehook == self._on_unraisable:
            sys.unraisablehook = self._previous_unraisablehook
        if self in _handling:
            _handling.remove(self)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Delay one signal until the block ends. A second signal is raised at once."""
        self._deferring = True
        try:
            yield
        finally:
            self._deferring = False
        if self._pending is not None:
            raise Interrupted(self._pending)

    @contextmanager
    def allowed(self) -> Iterator[None]:
        """Inside a `deferred` block, raise signals at once again, starting with a pending one."""
        was_deferring = self._deferring
        self._deferring = False
        try:
            if self._pending is not None:
                raise Interrupted(self._pending)
            yield
        finally:
            self._deferring = was_deferring

    def answered(self) -> None:
        """Record that the run has acted on the pending signal."""
        self._pending = None

    def _on_unraisable(self, unraisable: "sys.UnraisableHookArgs") -> None:
        if not isinstance(unraisable.exc_value, Interrupted):
            self._previous_unraisablehook(unraisable)

    def _on_signal(self, number: int, frame: object) -> None:
        is_first = self._pending is None
        self._pending = number
        if not (is_first and self._deferring):
            raise Interrupted(number)


def _restore_handlers_in_fork() -> None:
    """An env must be able to terminate a process that it forks, which would delay the signal."""
    while _handling:
        _handling[-1].restore_handlers()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_restore_handlers_in_fork)
