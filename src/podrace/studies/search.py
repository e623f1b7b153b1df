"""Looks for the settings that reach a score soonest, within a budget of wall-clock time."""

import math
import shutil
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from podrace.config.layers import Layer, python_layer, setting_layer
from podrace.core.errors import PodraceError
from podrace.runs.folder import Run
from podrace.studies.goal import Goal
from podrace.studies.space import Space
from podrace.studies.trial import Trial

Changes = Mapping[str, Any]
_LOOKS = 8
"""At a trial, in the time that the starting config took."""
_PATIENCE = 1.5
"""A trial may take this many times the best so far."""
_LAUNCH_S = 1.0
"""About how long a process lives before and after its run's own clock."""
_UNSEEN = python_layer("tune", {"metrics": {"report": False, "tensorboard": False}})


class Attempt(NamedTuple):
    seconds: float
    """Infinite if it did not get there."""
    spent_s: float
    returns: list[float]
    envs: int | None
    failure: PodraceError | None
    pruned: bool


class Runner:
    """Makes runs one at a time, each on a seed of its own unless it is given one."""

    def __init__(
        self, layers: Sequence[Layer], goal: Goal, seed: int, scratch: Path, budget_s: float
    ) -> None:
        self._layers, self._goal, self._path = layers, goal, scratch / "run"
        self._deadline = time.monotonic() + budget_s
        self.seeds = count(seed)

    @property
    def left_s(self) -> float:
        return self._deadline - time.monotonic()

    def attempt(
        self,
        changes: Changes,
        limit_s: float,
        seed: int | None = None,
        looks: tuple[float, Callable[[int, float], bool]] | None = None,
    ) -> Attempt:
        """`looks` is how often to pass the return to a function, which says whether to give up."""
        settings = {**changes, "seed": next(self.seeds) if seed is None else seed}
        layers = [*self._layers, _UNSEEN, *as_layers(settings)]
        every_s, give_up = looks or (math.inf, None)
        started, pruned = time.monotonic(), False
        shutil.rmtree(self._path, ignore_errors=True)
        with Trial(layers, self._path) as trial:
            for look in count(1):
                until_s = min(look * every_s, limit_s + _LAUNCH_S)
                if trial.wait(started + until_s - time.monotonic()) or until_s > limit_s:
                    break
                returns = self._goal.values(trial.metrics)
                if pruned := bool(give_up and returns and give_up(look, returns[-1])):
                    break
            failure = trial.failure()
        metrics = trial.metrics
        seconds = self._goal.arrival(metrics).seconds
        envs = Run(self._path).summary["workload"]["work"]["envs"] if metrics else None
        seconds = seconds if seconds <= limit_s else math.inf
        return Attempt(
            seconds, time.monotonic() - started, self._goal.values(metrics), envs, failure, pruned
        )


def as_layers(changes: Changes) -> list[Layer]:
    return [setting_layer("tune", name, value) for name, value in changes.items()]


class Candidate(NamedTuple):
    changes: Changes
    seconds: list[float]

    @property
    def typical_s(self) -> float:
        return statistics.geometric_mean(self.seconds)


class Search:
    """Optuna proposes and prunes. A promising trial is run again, as one seed may be lucky."""

    def __init__(
        self, optuna: Any, runner: Runner, space: Space, start: Attempt, target: float, seed: int
    ) -> None:
        self._optuna, self._runner, self._space, self._target = optuna, runner, space, target
        self._start_s = min(start.seconds, start.spent_s)
        self._floor = min(start.returns, default=target - 1)
        self._candidates: list[Candidate] = []
        self._study = optuna.create_study(
            sampler=optuna.samplers.TPESampler(seed=seed % 2**32, n_startup_trials=5),
            pruner=optuna.pruners.PercentilePruner(75.0, n_startup_trials=4, n_warmup_steps=2),
        )
        self._doublings = {
            name: optuna.distributions.IntDistribution(*reach)
            for name, reach in space.reach.items()
        }
        known = optuna.trial.create_trial(
            params=dict.fromkeys(space.reach, 0),
            distributions=self._doublings,
            value=math.log(self._cost_s(start, self._start_s)),
        )
        self._study.add_trial(known)
        for guess in space.guesses():
            self._study.enqueue_trial(guess)

    @property
    def trials(self) -> int:
        return (
            len(self._study.trials) - len(self._study.get_trials(states=[self._state.WAITING])) - 1
        )

    @property
    def best(self) -> Candidate | None:
        return min(self._candidates, key=lambda it: it.typical_s, default=None)

    @property
    def limit_s(self) -> float:
        return _PATIENCE * min(self._start_s, self.best.typical_s if self.best else math.inf)

    @property
    def _state(self) -> Any:
        return self._optuna.trial.TrialState

    def step(self) -> tuple[Changes, Attempt]:
        best, limit_s = self.best, self.limit_s
        if best and len(best.seconds) < min(3, self.trials // 3):
            attempt = self._runner.attempt(best.changes, limit_s)
            best.seconds.append(self._cost_s(attempt, limit_s))
            return best.changes, attempt

        trial = self._study.ask(self._doublings)
        changes = self._space.changes(trial.params)

        def give_up(look: int, mean_return: float) -> bool:
            trial.report(-mean_return, look)
            return bool(trial.should_prune())

        attempt = self._runner.attempt(changes, limit_s, looks=(self._start_s / _LOOKS, give_up))
        if attempt.seconds < math.inf and changes:
            self._candidates.append(Candidate(changes, [attempt.seconds]))
        if attempt.pruned:
            self._study.tell(trial, state=self._state.PRUNED)
        else:
            self._study.tell(trial, math.log(self._cost_s(attempt, limit_s)))
        return changes, attempt

    def _cost_s(self, attempt: Attempt, limit_s: float) -> float:
        """Guess the time of a run that was cut off from how far it had come."""
        if attempt.seconds < math.inf:
            return attempt.seconds
        gained = max(attempt.returns, default=self._floor) - self._floor
        return limit_s * 1.2 / min(1.0, max(0.1, gained / max(self._target - self._floor, 1e-9)))
