"""The payoff table: the results of each pair of policies, in each pair of teams."""

from collections.abc import Callable, Iterator, Mapping
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from podrace.core.matchups import MatchResults
from podrace.core.spaces import Array

_COOPERATIVE_VARIANCE_RATIO = 0.05
"""A game looks cooperative if var(difference of returns) / var(sum of returns) is below this."""
_MIN_MATCHES_TO_CLASSIFY = 20


class Pairing(NamedTuple):
    """Two teams, and the policy id that played each. Checkpoints hold the fields in this order."""

    team: int
    policy_id: int
    other_team: int
    other_policy_id: int


class Payoff(NamedTuple):
    """Sums over a pairing's matches, from the first team's point of view."""

    matches: float
    wins: float
    draws: float
    returns: float
    other_returns: float

    @property
    def points(self) -> float:
        return self.wins + self.draws / 2


class _Moments(NamedTuple):
    """A running mean and variance. Checkpoints hold the fields in this order."""

    samples: float = 0.0
    mean: float = 0.0
    squared_deviations: float = 0.0

    def updated(self, values: Array) -> "_Moments":
        samples = self.samples + len(values)
        delta = values.mean() - np.float64(self.mean)  # Also when the values are float32.
        added_deviations = len(values) * (values.var() + delta**2 * self.samples / samples)
        return _Moments(
            samples=samples,
            mean=float(self.mean + delta * len(values) / samples),
            squared_deviations=float(self.squared_deviations + added_deviations),
        )


class Payoffs:
    """A `Payoff` for each `Pairing`. A match of more than two teams counts once for each pair."""

    def __init__(self, saved: Mapping[str, Any] | None = None) -> None:
        saved = saved or {"cells": [], "spread": [_Moments(), _Moments()], "judged": False}
        key_size = len(Pairing._fields)
        self._cells = {
            Pairing._make(row[:key_size]): np.array(row[key_size:]) for row in saved["cells"]
        }
        self._return_difference, self._return_sum = map(_Moments._make, saved["spread"])
        self._env_named_a_winner: bool = saved["judged"]

    def __iter__(self) -> Iterator[tuple[Pairing, Payoff]]:
        return ((pairing, Payoff._make(sums.tolist())) for pairing, sums in self._cells.items())

    def add(self, results: MatchResults) -> list[tuple[Pairing, Payoff]]:
        """Add matches in which no policy id is `LIVE`, and return what each pairing gained."""
        added = []
        for team, other in combinations(range(results.policy_ids.shape[1]), 2):
            score = results.score(team, other)
            ours, theirs = results.returns.T[[team, other]]
            # A row for each match, and a column for each field of `Payoff`.
            columns = np.stack([np.ones_like(score), score == 1, score == 0.5, ours, theirs], 1)
            policy_ids = results.policy_ids[:, [team, other]]
            for first, second in sorted(set(map(tuple, policy_ids.tolist()))):
                pairing = Pairing(team, first, other, second)
                sums = columns[(policy_ids == (first, second)).all(axis=1)].sum(axis=0)
                self._cells[pairing] = self._cells.get(pairing, 0) + sums
                added.append((pairing, Payoff._make(sums.tolist())))
            has_outcome = ~np.isnan(results.outcome[:, team])
            self._env_named_a_winner |= bool((has_outcome & (score != 0.5)).any())
            self._return_difference = self._return_difference.updated(ours - theirs)
            self._return_sum = self._return_sum.updated(ours + theirs)
        return added

    def drop(self, unwanted: Callable[[Pairing], bool]) -> None:
        self._cells = {key: sums for key, sums in self._cells.items() if not unwanted(key)}

    @property
    def cooperative(self) -> bool:
        """Whether the matches so far show that the teams' returns rise and fall together."""
        difference = self._return_difference
        if self._env_named_a_winner or difference.samples < _MIN_MATCHES_TO_CLASSIFY:
            return False
        limit = _COOPERATIVE_VARIANCE_RATIO * self._return_sum.squared_deviations
        return difference.squared_deviations < limit

    @property
    def competitive(self) -> bool:
        """Whether the matches so far show that one team can do better than another."""
        if self._env_named_a_winner:
            return True
        difference = self._return_difference
        if difference.samples < _MIN_MATCHES_TO_CLASSIFY or self.cooperative:
            return False
        return difference.mean != 0 or difference.squared_deviations > 0

    def to_json(self) -> dict[str, Any]:
        return {
            "cells": [[*pairing, *sums.tolist()] for pairing, sums in self._cells.items()],
            "spread": [list(self._return_difference), list(self._return_sum)],
            "judged": self._env_named_a_winner,
        }
