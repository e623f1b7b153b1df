"""Counts, shows and logs the failures that a run survives."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from podrace.core.errors import EnvError
from podrace.core.restarts import RestartBudget, RestartLimit
from podrace.core.steps import Restart
from podrace.planning.plan import Plan
from podrace.runs.logs import FAULTS
from podrace.training.stats import RunStats


def allowance(plan: Plan) -> RestartLimit:
    settings = plan.config.faults
    window_s = (settings.window_minutes or math.inf) * 60
    return RestartLimit(settings.max_restarts, window_s, settings.non_finite == "restart")


class FaultLog:
    def __init__(
        self, plan: Plan, run: Path, run_stats: RunStats, note: Callable[[str], None]
    ) -> None:
        self.budget = RestartBudget(allowance(plan), self._tell)
        self._outside, self._run_stats, self._note = plan.source.factory.outside, run_stats, note
        self._path, self._shown = run / FAULTS, False

    def hear(self, restarts: Iterable[Restart]) -> None:
        """Charge the failures that a round brings word of."""
        for env, reason, _ in restarts:
            if reason and self._outside:
                self._count(f"Env {env}: {reason}")
                self._note(f"Warning: env {env} was restarted. {reason}")
            elif reason:
                self.budget.spend(EnvError(reason))

    def _tell(self, failure: str) -> None:
        """Only the first traceback is shown whole."""
        self._count(failure)
        first, *rest = failure.splitlines() or [""]
        if rest and self._shown:
            failure = f"{first} {rest[-1]} (see {self._path})"
        self._shown |= bool(rest)
        self._note(f"Warning: restart {self._run_stats.restarts}. {failure}")

    def _count(self, failure: str) -> None:
        self._run_stats.restarts += 1
        heading = f"Restart {self._run_stats.restarts}, {time.strftime('%Y-%m-%d %H:%M:%S %z')}"
        # A full disk is left for the next metric or checkpoint to report.
        with contextlib.suppress(OSError), self._path.open("ab") as file:
            file.write(f"--- {heading}\n{failure}\n\n".encode(errors="backslashreplace"))
