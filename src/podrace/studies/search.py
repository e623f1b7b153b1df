"""Searches with Optuna for the settings that reach a score soonest. It needs the `tune` extra."""

import math

import optuna
from optuna.distributions import BaseDistribution, IntDistribution
from optuna.trial import TrialState

from podrace.studies.runner import Candidate, Changes, Pruning, TrialResult, TrialRunner
from podrace.studies.space import SearchSpace

_PRUNING_CHECKS = 8
"""How many times a trial is checked in the time that the starting config took."""
_TIME_LIMIT_FACTOR = 1.5
"""A trial may take this many times as long as the best so far."""


class Search:
    """A search in which Optuna proposes and prunes the trials.

    The best candidate is run up to three times, because one seed may be lucky. `baseline` is the
    result of the starting config.
    """

    def __init__(
        self,
        runner: TrialRunner,
        space: SearchSpace,
        baseline: TrialResult,
        target_score: float,
        seed: int,
    ) -> None:
        self._runner = runner
        self._space = space
        self._target_score = target_score
        self._baseline_s = min(baseline.seconds, baseline.spent_s)
        self._lowest_score = min(baseline.scores, default=target_score - 1)
        self._candidates: list[Candidate] = []
        self._distributions: dict[str, BaseDistribution] = {
            name: IntDistribution(low, high) for name, (low, high) in space.reach.items()
        }
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._study = optuna.create_study(
            sampler=optuna.samplers.TPESampler(seed=seed % 2**32, n_startup_trials=5),
            pruner=optuna.pruners.PercentilePruner(75.0, n_startup_trials=4, n_warmup_steps=2),
        )
        baseline_trial = optuna.trial.create_trial(
            params=dict.fromkeys(space.reach, 0),
            distributions=self._distributions,
            value=math.log(self._estimated_seconds(baseline, self._baseline_s)),
        )
        self._study.add_trial(baseline_trial)
        for guess in space.guesses():
            self._study.enqueue_trial(guess)

    @property
    def num_trials(self) -> int:
        """How many trials have run, without the baseline and the repeats."""
        waiting = self._study.get_trials(states=[TrialState.WAITING])
        return len(self._study.trials) - len(waiting) - 1

    @property
    def best(self) -> Candidate | None:
        return min(self._candidates, key=lambda candidate: candidate.typical_s, default=None)

    @property
    def limit_s(self) -> float:
        """The time limit for the next trial."""
        best_s = self.best.typical_s if self.best else math.inf
        return _TIME_LIMIT_FACTOR * min(self._baseline_s, best_s)

    def step(self) -> tuple[Changes, TrialResult]:
        """Repeat the best candidate, or else try new changes."""
        best = self.best
        if best and len(best.seconds) < min(3, self.num_trials // 3):
            return best.changes, self._repeat(best, self.limit_s)
        return self._try_new(self.limit_s)

    def _repeat(self, candidate: Candidate, limit_s: float) -> TrialResult:
        result = self._runner.run(candidate.changes, limit_s)
        candidate.seconds.append(self._estimated_seconds(result, limit_s))
        return result

    def _try_new(self, limit_s: float) -> tuple[Changes, TrialResult]:
        trial = self._study.ask(self._distributions)
        changes = self._space.changes(trial.params)

        def should_prune(check: int, score: float) -> bool:
            trial.report(-score, check)  # The study minimises.
            return bool(trial.should_prune())

        pruning = Pruning(self._baseline_s / _PRUNING_CHECKS, should_prune)
        result = self._runner.run(changes, limit_s, pruning=pruning)
        if result.reached_score and changes:
            self._candidates.append(Candidate(changes, [result.seconds]))
        if result.pruned:
            self._study.tell(trial, state=TrialState.PRUNED)
        else:
            self._study.tell(trial, math.log(self._estimated_seconds(result, limit_s)))
        return changes, result

    def _estimated_seconds(self, result: TrialResult, limit_s: float) -> float:
        """Return the time to the score. If the run was stopped first, guess from its progress."""
        if result.reached_score:
            return result.seconds
        gained = max(result.scores, default=self._lowest_score) - self._lowest_score
        needed = max(self._target_score - self._lowest_score, 1e-9)
        return limit_s * 1.2 / min(1.0, max(0.1, gained / needed))
