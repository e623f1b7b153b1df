"""Who controls each team in each of a group's envs."""

from collections.abc import Mapping

import numpy as np

from podrace.core.errors import EnvError
from podrace.core.matchups import FIXED, LIVE, InferenceCost, MatchReport, MatchResults, Matchups
from podrace.core.spaces import Array
from podrace.core.steps import Deciding, Ended, Matches

LEARNING = -3
"""Beside the numbers of a seating: live, and recorded."""

Parts = dict[int, Array | None]
"""Each controller's rows. None stands for all of them."""


def by_controller(who: Array) -> Parts:
    found = sorted(set(who.tolist()))
    return {found[0]: None} if len(found) == 1 else {c: (who == c).nonzero()[0] for c in found}


class PolicyMapping:
    """A seating is used for a streak of matches, so that few controllers share the group's batch.

    Each one's inference reads all its weights, and for a wide network that is most of the cost.
    """

    def __init__(self, envs: int, first_env: int, rng: np.random.Generator) -> None:
        self._envs, self._first_env, self._rng = envs, first_env, rng
        self._seats: Array | None = None
        self._results: list[MatchResults] = []

    def begin(self, matchups: Matchups) -> None:
        self.matchups, self.teams = matchups, matchups.seatings.shape[1]
        self._thresholds = np.cumsum(matchups.chances)[:-1] / matchups.chances.sum()
        self._learns = np.array([team in matchups.learning for team in range(self.teams)])
        self.decisions = np.zeros(self.teams, int)
        if self._seats is None or not (matchups.seatings[:, None] == self._owed[:1]).all(2).any():
            self._owed: Array = matchups.seatings[:0]
            """The rest of the streak. It ends early if its seating is no longer on offer."""
        if self._seats is None:
            self._seats = self._draw(self._envs)

    def learning_teams(self, role: str) -> frozenset[int]:
        idle = role in self.matchups.resting or role in self.matchups.frozen.get(FIXED, ())
        return frozenset() if idle else self.matchups.learning

    def split(self, role: str, rows: Deciding | Ended) -> Parts:
        assert self._seats is not None
        fixed = role in self.matchups.frozen.get(FIXED, ())
        if self.teams == 1:
            return {FIXED if fixed else LEARNING if self.learning_teams(role) else LIVE: None}
        if rows.team is None:
            raise EnvError(f"The env has teams, but gave none for the agents of role {role!r}.")
        who = self._seats[rows.env, rows.team]
        if fixed:
            replacing = [number for number, it in self.matchups.frozen.items() if role in it]
            who[~np.isin(who, replacing)] = FIXED
        elif self.learning_teams(role):
            who[(who == LIVE) & self._learns[rows.team]] = LEARNING
        return by_controller(who)

    def enter(self, role: str, rows: Deciding) -> None:
        if self.teams > 1 and rows.team is not None:
            self.decisions += np.bincount(rows.team, minlength=self.teams)

    def leave(self, role: str, rows: Ended) -> None:
        """A seat outlasts its agents."""

    def abandon(self, envs: Array) -> None:
        assert self._seats is not None
        self._seats[envs] = self._draw(len(envs))

    def finish(self, matches: Matches, tick: int) -> None:
        """Note the results, and seat the matches that now begin."""
        assert self._seats is not None
        env, ticks = matches.env, np.full(len(matches.env), tick)
        self._results.append(
            MatchResults(env + self._first_env, ticks, self._seats[env], *matches[1:])
        )
        self._seats[env] = self._draw(len(env))

    def flush(self, version: int, effort: Mapping[tuple[str, bool], InferenceCost]) -> MatchReport:
        assert self._seats is not None
        results, self._results = self._results, []
        seated, joined = (
            frozenset(self._seats.ravel().tolist()),
            results and MatchResults.join(results),
        )
        return MatchReport(self._first_env, version, seated, joined or None, self.decisions, effort)

    def _draw(self, matches: int) -> Array:
        owed, streak = self._owed[:matches], self.matchups.streak or self._envs
        points = self._rng.random(-((len(owed) - matches) // streak))
        drawn = self.matchups.seatings[self._thresholds.searchsorted(points, "right")]
        queue = np.concatenate([self._owed, np.repeat(drawn, streak, axis=0)])
        self._owed = queue[matches:]
        return queue[:matches].copy()
