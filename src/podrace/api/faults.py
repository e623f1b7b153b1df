"""Counts, shows and logs the failures that a run survives."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from podrace.api.planning import Plan
from podrace.api.tally import Tally
from podrace.core.errors import EnvError
from podrace.core.restarts import Allowance, RestartBudget
from podrace.core.steps import Restart
from podrace.runs.logs import FAULTS


def allowance(plan: Plan) -> Allowance:
    settings = plan.config.faults
    window_s = (settings.window_minutes or math.inf) * 60
    return Allowance(settings.max_restarts, window_s, settings.non_finite == "restart")


class Faults:
    def __init__(self, plan: Plan, run: Path, tally: Tally, note: Callable[[str], None]) -> None:
        self.budget = RestartBudget(allowance(plan), self._tell)
        self._outside, self._tally, self._note = plan.source.factory.outside, tally, note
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
        self._note(f"Warning: restart {self._tally.restarts}. {failure}")

    def _count(self, failure: str) -> None:
        self._tally.restarts += 1
        heading = f"Restart {self._tally.restarts}, {time.strftime('%Y-%m-%d %H:%M:%S %z')}"
        # A full disk is left for the next metric or checkpoint to report.
        with contextlib.suppress(OSError), self._path.open("ab") as file:
            file.write(f"--- {heading}\n{failure}\n\n".encode(errors="backslashreplace"))
