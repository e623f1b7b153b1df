"""A run's results so far: the payoff table, recent form, and the ratings."""

from collections.abc import Collection, Sequence
from typing import Any

from podrace.core.matchups import MatchResults
from podrace.league import ratings
from podrace.league.payoffs import Payoffs
from podrace.league.ratings import Rating
from podrace.league.sides import Sides

MOST_RATED = 250
"""Generations of a side. Older ones outside the pool keep their last rating."""
_LEAST_PRIORITY = 0.05
_CONTESTANTS_A_FIT = 25


class Standings:
    def __init__(self, sides: Sides, teams: Sequence[str], saved: Any = None) -> None:
        self._sides, self._teams, saved = sides, teams, saved or {}
        self.payoffs = Payoffs(saved.get("payoffs"))
        self._form: dict[int, list[float]] = dict(saved.get("form", ()))
        """Each snapshot's recent matches against learners, and its points from them."""
        self._settled: dict[int, float] = dict(saved.get("settled", ()))
        self.ratings = {number: Rating(*rating) for number, rating in saved.get("ratings", ())}
        self.note: str | None = saved.get("note", ratings.why_meaningless(self.payoffs, teams))
        self.cycle: list[int] = saved.get("cycle", [])
        self._until_fit = 0

    def add(self, results: MatchResults, live: Collection[int]) -> None:
        for (_, first, _, second), payoff in self.payoffs.add(results):
            if (first in live) != (second in live):
                points = payoff.points if second in live else payoff.matches - payoff.points
                form = self._form.setdefault(first if second in live else second, [0.0, 0.0])
                form[:] = form[0] + payoff.matches, form[1] + points

    def priority(self, snapshot: int) -> float:
        """Return how well it has lately done against the learners."""
        matches, points = self._form.get(snapshot, (0.0, 0.0))
        return max(_LEAST_PRIORITY, (points + 1) / (matches + 2))

    def age(self, pooled: Collection[int]) -> None:
        """A generation has passed, so what the learners did before counts for less.

        A fit's cost grows with the table, so a large one is fitted only every few generations.
        """
        self._form = {n: [m / 2, p / 2] for n, (m, p) in self._form.items() if n in pooled}
        self._until_fit -= 1
        if self._until_fit <= 0:
            self.refit()
            self._settle(pooled)

    def _settle(self, pooled: Collection[int]) -> None:
        for line in self._lines():
            for number in line[:-MOST_RATED]:
                if number not in pooled:
                    self._settled.setdefault(number, self.ratings.get(number, (0.0,))[0])
        still = {*self._settled, *(i for i, side in enumerate(self._sides) if not side.roles)}
        self.payoffs.drop(lambda pairing: {pairing.contestant, pairing.other} <= still)
        known = {number for line in self._lines() for number in line}
        self._settled = {number: elo for number, elo in self._settled.items() if number in known}
        self._until_fit = len(known) // _CONTESTANTS_A_FIT

    def refit(self) -> None:
        self.note = ratings.why_meaningless(self.payoffs, self._teams)
        if self.note is not None:
            self.ratings, self.cycle = {}, []
            return
        self.ratings = ratings.fit(self.payoffs, self._lines(), self._settled)
        swappable = {n for n in self.ratings if len(self._sides[self._sides.side_of(n)].teams) > 1}
        self.cycle = ratings.find_cycle(self.payoffs, swappable)

    def newest(self, side: int) -> Rating | None:
        line = [number for number in self.ratings if self._sides.side_of(number) == side]
        return self.ratings[max(line)] if line else None

    def table(self) -> list[dict[str, Any]]:
        name = self._sides.name_of
        return [
            {
                "teams": [self._teams[pairing.team], self._teams[pairing.other_team]],
                "contestants": [name(pairing.contestant), name(pairing.other)],
                "matches": int(it.matches),
                "wins": [int(it.wins), int(it.matches - it.wins - it.draws)],
                "draws": int(it.draws),
                "mean_returns": [it.returns / it.matches, it.other_returns / it.matches],
            }
            for pairing, it in self.payoffs
        ]

    def to_json(self) -> dict[str, Any]:
        return {
            "payoffs": self.payoffs.to_json(),
            "form": [(number, list(form)) for number, form in self._form.items()],
            "settled": list(self._settled.items()),
            "ratings": list(self.ratings.items()),
            "note": self.note,
            "cycle": self.cycle,
        }

    def _lines(self) -> list[list[int]]:
        known = sorted({n for pairing, _ in self.payoffs for n in pairing[1::2]})
        return [[n for n in known if self._sides.side_of(n) == i] for i in range(len(self._sides))]
