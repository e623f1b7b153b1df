"""How many failures of envs, workers and nodes a run may survive."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from podrace.core.errors import BadData, EnvError, EnvStopped, OutOfRestarts, PodraceError


class RestartLimit(NamedTuple):
    """At most `restarts` in any `window_s`."""

    restarts: int = 0
    window_s: float = math.inf
    non_finite: bool = False
    """Whether an env that reports a NaN or an infinity is restarted too."""


def is_curable(error: BaseException) -> bool:
    """Whether it says that an env raised, crashed or hung."""
    final = BadData, EnvStopped, OutOfRestarts
    return isinstance(error, EnvError) and not isinstance(error, final)


class RestartBudget:
    """Call `spend` once for each failure, before making anything anew. Any thread may.

    The run's own budget is the one that can `tell`, which counts, shows and logs the failure. A
    worker has a stand-in, which keeps it from looping, and holds failures until they are fetched.
    """

    def __init__(self, allowance: RestartLimit, tell: Callable[[str], None] | None = None) -> None:
        self.allowance = allowance
        self._untold: list[str] = []
        self._tell = tell or self._untold.append
        self._recent: deque[tuple[float, str]] = deque()
        self._lock = threading.Lock()

    def spend(self, failure: PodraceError) -> None:
        """Raises if no restart is left."""
        limit, now, text = self.allowance.restarts, time.monotonic(), str(failure)
        if not limit:
            raise failure from None
        with self._lock:
            while self._recent and now - self._recent[0][0] >= self.allowance.window_s:
                self._recent.popleft()
            if len(self._recent) >= limit:
                raise OutOfRestarts(self._refusal(text)) from None
            self._recent.append((now, text))
            self._tell(text)

    def fetch(self) -> list[str]:
        """Hand over the failures that the run's own budget has yet to be charged with."""
        untold, self._untold[:] = self._untold[:], []
        return untold

    def _refusal(self, last: str) -> str:
        """The first failure may be the cause of the rest, so it is shown if it ends differently."""
        first, limit = self._recent[0][1], self.allowance.restarts
        alike = first.rpartition("\n")[2] == last.rpartition("\n")[2]
        cause = "" if alike else f"\n\nThe first failure: {first}"
        return f"No restart is left (faults.max_restarts is {limit}). {last}{cause}"
