"""Counts, shows and logs the failures that a run survives."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from podrace.config.schema import Config
from podrace.core.errors import EnvError
from podrace.core.restarts import RestartBudget, RestartLimit
from podrace.core.steps import Restart
from podrace.planning.plan import Plan
from podrace.runs.logs import FAULTS
from podrace.training.stats import RunStats


def restart_limit(config: Config) -> RestartLimit:
    settings = config.faults
    return RestartLimit(
        restarts=settings.max_restarts,
        window_s=(settings.window_minutes or math.inf) * 60,
        non_finite=settings.non_finite == "restart",
    )


class FaultLog:
    """The run's restart budget, and the record of every restart in faults.log."""

    def __init__(self, plan: Plan, run: Path, stats: RunStats, note: Callable[[str], None]) -> None:
        self.budget = RestartBudget(restart_limit(plan.config), self._report_failure)
        self._has_own_budget = plan.source.factory.outside
        """An external simulator's adapter limits its restarts itself."""
        self._stats = stats
        self._note = note
        self._path = run / FAULTS
        self._traceback_shown = False

    def record_restarts(self, restarts: Iterable[Restart]) -> None:
        """Record the restarts that came with a round. Raises if the budget is used up."""
        for restart in restarts:
            if not restart.reason:
                continue
            if self._has_own_budget:
                self._log(f"Env {restart.env}: {restart.reason}")
                self._note(f"Warning: env {restart.env} was restarted. {restart.reason}")
            else:
                self.budget.spend(EnvError(restart.reason))

    def _report_failure(self, failure: str) -> None:
        """Only the first traceback is shown in full. The log has all of them."""
        self._log(failure)
        first_line, *traceback = failure.splitlines() or [""]
        if traceback:
            if self._traceback_shown:
                failure = f"{first_line} {traceback[-1]} (see {self._path})"
            self._traceback_shown = True
        self._note(f"Warning: restart {self._stats.restarts}. {failure}")

    def _log(self, failure: str) -> None:
        self._stats.restarts += 1
        heading = f"Restart {self._stats.restarts}, {time.strftime('%Y-%m-%d %H:%M:%S %z')}"
        # If the disk is full, the next metric or checkpoint will report that.
        with contextlib.suppress(OSError), self._path.open("ab") as file:
            file.write(f"--- {heading}\n{failure}\n\n".encode(errors="backslashreplace"))
