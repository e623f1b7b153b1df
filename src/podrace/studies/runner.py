"""Runs and times the trials of `tune`, within a budget of wall-clock time."""

import json
import math
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from podrace.config.layers import Layer, python_layer, setting_layer
from podrace.core.errors import PodraceError
from podrace.runs.folder import Run
from podrace.studies.goal import Goal
from podrace.studies.trial import TrialProcess

Changes = Mapping[str, Any]
"""New values for some settings, by their dotted names."""

_PROCESS_OVERHEAD_S = 1.0
"""About how long a process takes to start and to exit, which the run's own clock leaves out."""
_NO_OUTPUTS = python_layer("tune", {"metrics": {"report": False, "tensorboard": False}})


def as_layers(changes: Changes) -> list[Layer]:
    return [setting_layer("tune", name, value) for name, value in changes.items()]


def as_assignments(changes: Changes) -> list[str]:
    """Return each change as `--set` takes it."""
    return [
        f"{name}={json.dumps(value, separators=(',', ': '))}" for name, value in changes.items()
    ]


class TrialResult(NamedTuple):
    """The outcome of one training run."""

    seconds: float
    """The time to the score, on the run's own clock. It is infinite if that was over the limit."""
    spent_s: float
    """How much of the budget it used."""
    scores: list[float]
    """The goal's statistic, round by round."""
    num_envs: int | None
    failure: PodraceError | None
    pruned: bool

    @property
    def reached_score(self) -> bool:
        return self.seconds < math.inf

    def describe(self) -> str:
        if self.reached_score:
            return f"{self.seconds:,.1f} s"
        if self.failure:
            return f"failed: {str(self.failure).splitlines()[-1]}"
        outcome = "pruned" if self.pruned else "not there"
        last_score = f" at a score of {self.scores[-1]:,.4g}" if self.scores else ""
        return f"{outcome} after {self.spent_s:,.1f} s{last_score}"


class Candidate(NamedTuple):
    """Changes with which a trial reached the score, and the time that each run with them took."""

    changes: Changes
    seconds: list[float]

    @property
    def typical_s(self) -> float:
        return statistics.geometric_mean(self.seconds)


class Pruning(NamedTuple):
    """How to decide whether to stop a trial early."""

    interval_s: float
    should_prune: Callable[[int, float], bool]
    """Called once in each interval, with the interval's number (from 1) and the latest score."""


class TrialRunner:
    """Runs trials one at a time, and keeps track of the budget."""

    def __init__(
        self, layers: Sequence[Layer], goal: Goal, seed: int, scratch: Path, budget_s: float
    ) -> None:
        self._layers = layers
        self._goal = goal
        self._path = scratch / "run"
        self._deadline = time.monotonic() + budget_s
        self.seeds = count(seed)
        """The seeds that no trial has used."""

    @property
    def remaining_s(self) -> float:
        return self._deadline - time.monotonic()

    def run(
        self,
        changes: Changes,
        limit_s: float,
        seed: int | None = None,
        pruning: Pruning | None = None,
    ) -> TrialResult:
        """Train until the score, the time limit or pruning. By default the seed is a new one."""
        settings = {**changes, "seed": next(self.seeds) if seed is None else seed}
        layers = [*self._layers, _NO_OUTPUTS, *as_layers(settings)]
        started = time.monotonic()
        shutil.rmtree(self._path, ignore_errors=True)
        if self._path.exists():  # On Windows, a virus scanner may have one of its files open.
            self._path = Path(tempfile.mkdtemp(dir=self._path.parent))
        with TrialProcess(layers, self._path) as trial:
            pruned = self._watch(trial, started, limit_s, pruning)
            failure = trial.failure()
        metrics = trial.metrics
        seconds = self._goal.time_to_score(metrics).seconds
        num_envs = Run(self._path).summary["workload"]["work"]["envs"] if metrics else None
        return TrialResult(
            seconds=seconds if seconds <= limit_s else math.inf,
            spent_s=time.monotonic() - started,
            scores=self._goal.values(metrics),
            num_envs=num_envs,
            failure=failure,
            pruned=pruned,
        )

    def _watch(
        self, trial: TrialProcess, started: float, limit_s: float, pruning: Pruning | None
    ) -> bool:
        """Wait until the trial ends, runs out of time or is pruned. Return True if it is pruned."""
        interval_s = pruning.interval_s if pruning else math.inf
        for check in count(1):
            until_s = min(check * interval_s, limit_s + _PROCESS_OVERHEAD_S)
            if trial.wait(started + until_s - time.monotonic()) or until_s > limit_s:
                break
            scores = self._goal.values(trial.metrics)
            if pruning and scores and pruning.should_prune(check, scores[-1]):
                return True
        return False
