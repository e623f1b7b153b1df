"""A league's results so far: the payoff table, each snapshot's recent score, and the ratings."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from podrace.core.matchups import MatchResults
from podrace.league import ratings
from podrace.league.payoffs import Payoffs
from podrace.league.ratings import Rating
from podrace.league.sides import Sides

MAX_FITTED_GENERATIONS = 250
"""Per side. An older generation that has left the pool keeps its last rating."""
_MIN_PRIORITY = 0.05
_POLICIES_PER_SKIPPED_FIT = 25
"""A fit's cost grows with the table. So there is one every (policies / this) generations."""


class _RecentScore(NamedTuple):
    """A snapshot's results against live weights. Both sums are halved at each generation."""

    matches: float = 0.0
    points: float = 0.0


class Standings:
    """Collects a league's match results, and keeps the ratings that follow from them."""

    def __init__(
        self, sides: Sides, teams: Sequence[str], saved: Mapping[str, Any] | None = None
    ) -> None:
        saved = saved or {}
        self._sides = sides
        self._teams = teams
        self.payoffs = Payoffs(saved.get("payoffs"))
        self._recent: dict[int, _RecentScore] = {
            policy_id: _RecentScore._make(score) for policy_id, score in saved.get("form", ())
        }
        self._pinned: dict[int, float] = dict(saved.get("settled", ()))
        """The ratings of old generations, which fits no longer change."""
        self.ratings: dict[int, Rating] = {
            policy_id: Rating._make(rating) for policy_id, rating in saved.get("ratings", ())
        }
        self.note: str | None = saved.get("note", ratings.why_unrated(self.payoffs, teams))
        """The reason why there are no ratings, if there are none."""
        self.cycle: list[int] = saved.get("cycle", [])
        """Policy ids of which each beats the next, and the last beats the first."""
        self._generations_until_fit = 0

    def add(self, results: MatchResults, live_ids: Collection[int]) -> None:
        """Add finished matches, in which `live_ids` stand for the live weights."""
        for pairing, payoff in self.payoffs.add(results):
            first, second = pairing.policy_id, pairing.other_policy_id
            if second in live_ids and first not in live_ids:
                self._add_recent(first, payoff.matches, payoff.points)
            elif first in live_ids and second not in live_ids:
                self._add_recent(second, payoff.matches, payoff.matches - payoff.points)

    def priority(self, policy_id: int) -> float:
        """Return a snapshot's recent mean score against live weights, smoothed towards 0.5."""
        matches, points = self._recent.get(policy_id, _RecentScore())
        return max(_MIN_PRIORITY, (points + 1) / (matches + 2))

    def next_generation(self, in_pool: Collection[int]) -> None:
        """Note that snapshots were saved: discount the recent scores, and refit if that is due."""
        self._recent = {
            policy_id: _RecentScore(score.matches / 2, score.points / 2)
            for policy_id, score in self._recent.items()
            if policy_id in in_pool
        }
        self._generations_until_fit -= 1
        if self._generations_until_fit <= 0:
            self.refit()
            self._pin_old_ratings(in_pool)
            self._generations_until_fit = len(self._policy_ids()) // _POLICIES_PER_SKIPPED_FIT

    def refit(self) -> None:
        """Update `ratings`, `cycle` and `note` from the payoff table."""
        self.note = ratings.why_unrated(self.payoffs, self._teams)
        if self.note is not None:
            self.ratings = {}
            self.cycle = []
            return
        self.ratings = ratings.fit(self.payoffs, self._lineages(), self._pinned)
        symmetric = {
            policy_id
            for policy_id in self.ratings
            if len(self._sides[self._sides.side_of(policy_id)].teams) > 1
        }
        self.cycle = ratings.find_cycle(self.payoffs, symmetric)

    def newest_rating(self, side: int) -> Rating | None:
        rated = [policy_id for policy_id in self.ratings if self._sides.side_of(policy_id) == side]
        return self.ratings[max(rated)] if rated else None

    def rating_rows(self) -> list[dict[str, Any]]:
        """Return the ratings as league.json has them."""
        return [
            {
                "contestant": self._sides.name_of(policy_id),
                "rating": rating.elo,
                "interval": [rating.elo - rating.error, rating.elo + rating.error],
            }
            for policy_id, rating in self.ratings.items()
        ]

    def payoff_rows(self) -> list[dict[str, Any]]:
        """Return the payoff table as league.json has it."""
        name_of = self._sides.name_of
        return [
            {
                "teams": [self._teams[pairing.team], self._teams[pairing.other_team]],
                "contestants": [name_of(pairing.policy_id), name_of(pairing.other_policy_id)],
                "matches": int(payoff.matches),
                "wins": [int(payoff.wins), int(payoff.matches - payoff.wins - payoff.draws)],
                "draws": int(payoff.draws),
                "mean_returns": [
                    payoff.returns / payoff.matches,
                    payoff.other_returns / payoff.matches,
                ],
            }
            for pairing, payoff in self.payoffs
        ]

    def to_json(self) -> dict[str, Any]:
        return {
            "payoffs": self.payoffs.to_json(),
            "form": [(policy_id, list(score)) for policy_id, score in self._recent.items()],
            "settled": list(self._pinned.items()),
            "ratings": list(self.ratings.items()),
            "note": self.note,
            "cycle": self.cycle,
        }

    def _add_recent(self, policy_id: int, matches: float, points: float) -> None:
        score = self._recent.get(policy_id, _RecentScore())
        self._recent[policy_id] = _RecentScore(score.matches + matches, score.points + points)

    def _pin_old_ratings(self, in_pool: Collection[int]) -> None:
        """Pin old generations' ratings, and drop the payoffs that can then change no rating."""
        for lineage in self._lineages():
            for policy_id in lineage[:-MAX_FITTED_GENERATIONS]:
                if policy_id not in in_pool:
                    rating = self.ratings.get(policy_id)
                    self._pinned.setdefault(policy_id, rating.elo if rating else 0.0)
        fixed_side_ids = {
            self._sides.policy_id(index, generation=0)
            for index, side in enumerate(self._sides)
            if not side.roles
        }
        constant = self._pinned.keys() | fixed_side_ids
        self.payoffs.drop(lambda pairing: {pairing.policy_id, pairing.other_policy_id} <= constant)
        remaining = self._policy_ids()
        self._pinned = {
            policy_id: elo for policy_id, elo in self._pinned.items() if policy_id in remaining
        }

    def _policy_ids(self) -> set[int]:
        """Return the ids of all the policies in the payoff table."""
        return {
            policy_id
            for pairing, _ in self.payoffs
            for policy_id in (pairing.policy_id, pairing.other_policy_id)
        }

    def _lineages(self) -> list[list[int]]:
        """Return each side's policy ids in the payoff table, oldest first."""
        policy_ids = sorted(self._policy_ids())
        return [
            [policy_id for policy_id in policy_ids if self._sides.side_of(policy_id) == side]
            for side in range(len(self._sides))
        ]
