"""Limits how many failures of envs, workers and nodes a run may survive."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from podrace.core.errors import BadData, EnvError, EnvStopped, OutOfRestarts, PodraceError


class RestartLimit(NamedTuple):
    """A limit of at most `restarts` in any period of `window_s`."""

    restarts: int = 0
    window_s: float = math.inf
    non_finite: bool = False
    """Whether an env that reports a NaN or an infinity is restarted too."""


class _Failure(NamedTuple):
    time: float
    message: str


def is_restartable(error: BaseException) -> bool:
    """Return whether the error means that an env raised, crashed or hung."""
    return isinstance(error, EnvError) and not isinstance(
        error, BadData | EnvStopped | OutOfRestarts
    )


class RestartBudget:
    """Counts failures against a `RestartLimit`. It is safe to use from any thread.

    The run's own budget has an `on_restart`, which counts, shows and logs each failure. A worker
    has a budget without one. That budget keeps the worker from restarting envs for ever, and holds
    the failures until the trainer collects them.
    """

    def __init__(
        self, limit: RestartLimit, on_restart: Callable[[str], None] | None = None
    ) -> None:
        self.limit = limit
        self._unreported: list[str] = []
        self._on_restart = on_restart or self._unreported.append
        self._recent: deque[_Failure] = deque()
        self._lock = threading.Lock()

    def spend(self, failure: PodraceError) -> None:
        """Use one restart, or raise if none is left. Call it before restarting anything."""
        if not self.limit.restarts:
            raise failure from None
        now = time.monotonic()
        message = str(failure)
        with self._lock:
            while self._recent and now - self._recent[0].time >= self.limit.window_s:
                self._recent.popleft()
            if len(self._recent) >= self.limit.restarts:
                raise OutOfRestarts(self._out_of_restarts_message(message)) from None
            self._recent.append(_Failure(now, message))
            self._on_restart(message)

    def fetch(self) -> list[str]:
        """Return and forget the failures that the run's own budget has not been charged for."""
        failures = self._unreported.copy()
        del self._unreported[: len(failures)]
        return failures

    def _out_of_restarts_message(self, last: str) -> str:
        """The first failure may have caused the others, so it is shown if its last line differs."""
        message = f"No restart is left (faults.max_restarts is {self.limit.restarts}). {last}"
        first = self._recent[0].message
        if first.rpartition("\n")[2] != last.rpartition("\n")[2]:
            message += f"\n\nThe first failure: {first}"
        return message
