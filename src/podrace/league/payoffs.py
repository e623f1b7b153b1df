"""Who has met whom, in which seats, and what each of them got."""

from collections.abc import Callable, Iterator
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from podrace.core.matchups import MatchResults
from podrace.core.spaces import Array

_SHARED_SHARE = 0.05
"""Returns move together if their difference varies less than this, against their sum."""
_FEWEST_TO_JUDGE = 20


class Pairing(NamedTuple):
    """Two teams, and the number of the contestant that played each."""

    team: int
    contestant: int
    other_team: int
    other: int


class Payoff(NamedTuple):
    """Sums over matches, from the first team's side."""

    matches: float
    wins: float
    draws: float
    returns: float
    other_returns: float

    @property
    def points(self) -> float:
        return self.wins + self.draws / 2


class Payoffs:
    """A match of more than two teams counts once for each pair of them."""

    def __init__(self, saved: dict[str, Any] | None = None) -> None:
        saved = saved or {"cells": [], "spread": [[0.0] * 3] * 2, "judged": False}
        self._cells = {Pairing(*row[:4]): np.array(row[4:]) for row in saved["cells"]}
        self._spread = np.array(saved["spread"])
        """The count, mean and summed squared deviation of the returns' difference, then sum."""
        self._judged: bool = saved["judged"]
        """Whether the env's own outcome has ever told two teams apart."""

    def __iter__(self) -> Iterator[tuple[Pairing, Payoff]]:
        return ((pairing, Payoff(*sums.tolist())) for pairing, sums in self._cells.items())

    def add(self, results: MatchResults) -> list[tuple[Pairing, Payoff]]:
        """`results.seats` are contestants' numbers. Returns what was added."""
        added = []
        for team, other in combinations(range(results.seats.shape[1]), 2):
            score, (ours, theirs) = results.score(team, other), results.returns.T[[team, other]]
            columns = np.stack([np.ones_like(score), score == 1, score == 0.5, ours, theirs], 1)
            seats = results.seats[:, [team, other]]
            for first, second in sorted(set(map(tuple, seats.tolist()))):
                pairing = Pairing(team, first, other, second)
                sums = columns[(seats == (first, second)).all(axis=1)].sum(axis=0)
                self._cells[pairing] = self._cells.get(pairing, 0) + sums
                added.append((pairing, Payoff(*sums.tolist())))
            self._judged |= bool((~np.isnan(results.outcome[:, team]) & (score != 0.5)).any())
            for moments, values in zip(self._spread, (ours - theirs, ours + theirs), strict=True):
                _include(moments, values)
        return added

    def drop(self, unwanted: Callable[[Pairing], bool]) -> None:
        self._cells = {key: sums for key, sums in self._cells.items() if not unwanted(key)}

    @property
    def cooperative(self) -> bool:
        (count, _, difference), (_, _, together) = self._spread
        enough = count >= _FEWEST_TO_JUDGE and not self._judged
        return bool(enough and difference < _SHARED_SHARE * together)

    @property
    def contested(self) -> bool:
        """Whether it is known by now that the teams' fortunes differ."""
        count, mean, deviation = self._spread[0]
        differ = count >= _FEWEST_TO_JUDGE and (mean != 0 or deviation > 0)
        return self._judged or (bool(differ) and not self.cooperative)

    def to_json(self) -> dict[str, Any]:
        cells = [[*pairing, *sums.tolist()] for pairing, sums in self._cells.items()]
        return {"cells": cells, "spread": self._spread.tolist(), "judged": self._judged}


def _include(moments: Array, values: Array) -> None:
    count, delta = moments[0] + len(values), values.mean() - moments[1]
    moments[2] += len(values) * (values.var() + delta**2 * moments[0] / count)
    moments[:2] = count, moments[1] + delta * len(values) / count
