"""Ctrl-C and SIGTERM: raised at once, except where that would tear the run's state."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__()
        self.signal = number


class Interrupts:
    """SIGTERM leaves the block as SystemExit(143), so that a script ends without a traceback."""

    def __init__(self) -> None:
        self._previous: dict[int, Any] = {}
        self._holding = False
        self._pending: int | None = None

    def __enter__(self) -> "Interrupts":
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous[number] = signal.signal(number, self._on_signal)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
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
            pending, self._pending = self._pending, None
        if pending is not None:
            raise Interrupted(pending)

    def _on_signal(self, number: int, frame: object) -> None:
        if self._holding and self._pending is None:
            self._pending = number
        else:
            raise Interrupted(number)
