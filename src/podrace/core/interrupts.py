"""Ctrl-C, SIGTERM and SIGHUP: raised at once, except where that would tear the run's state."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__()
        self.signal = number


class Interrupts:
    """Any signal but Ctrl-C leaves the block as SystemExit, so a script ends without a traceback.

    An exception raised in a finaliser or a garbage-collector callback is swallowed. So a signal is
    also remembered until it is `answered`, and raised again at the end of the next `held` block.
    """

    def __init__(self) -> None:
        self._previous: dict[int, Any] = {}
        self._holding = False
        self._unanswered: int | None = None

    def __enter__(self) -> "Interrupts":
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                # `nohup` ignores SIGHUP on purpose.
                if number.name != "SIGHUP" or signal.getsignal(number) == signal.SIG_DFL:
                    self._previous[number] = signal.signal(number, self._on_signal)
            self._unraisable, sys.unraisablehook = sys.unraisablehook, self._on_swallowed
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if sys.unraisablehook == self._on_swallowed:
            sys.unraisablehook = self._unraisable
        if isinstance(error, Interrupted) and error.signal != signal.SIGINT:
            raise SystemExit(128 + error.signal) from None

    @contextmanager
    def held(self) -> Iterator[None]:
        """Put one signal off until the block ends. A second is raised at once."""
        self._holding = True
        try:
            yield
        finally:
            self._holding = False
        if self._unanswered is not None:
            raise Interrupted(self._unanswered)

    def answered(self) -> None:
        self._unanswered = None

    def _on_swallowed(self, swallowed: Any) -> None:
        if not isinstance(swallowed.exc_value, Interrupted):
            self._unraisable(swallowed)

    def _on_signal(self, number: int, frame: object) -> None:
        first, self._unanswered = self._unanswered is None, number
        if not (first and self._holding):
            raise Interrupted(number)
