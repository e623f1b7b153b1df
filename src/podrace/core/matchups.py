"""Who controls each team's agents in a round, and what came of it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from podrace.core.spaces import Array, Arrays, RoleSpec

LIVE = -1
"""In a seating, a team that plays with its roles' current weights."""
FIXED = -2
"""The number under which a lineup holds the players of the fixed roles."""


class FrozenPolicy(NamedTuple):
    """Weights that never change, with what is needed to run them."""

    spec: RoleSpec
    network: Any
    weights: Arrays


class ScriptedPlayer(NamedTuple):
    function: str | Callable[..., Any] | None
    """A user's function, or a reference to one. None plays at random."""


Player = FrozenPolicy | ScriptedPlayer
Contestant = Mapping[str, Player]
"""A player for each of some roles."""


Seat = tuple[str, int]
"""A role and a team."""


class Matchups(NamedTuple):
    """A match is given one seating as it begins, and keeps it to its end."""

    seatings: Array
    """One to a row, with a column for each team: `LIVE`, or a number in `frozen`."""
    chances: Array
    frozen: Mapping[int, Contestant]
    """Every contestant that may be playing, those of earlier seatings included."""
    learning: frozenset[int]
    """The teams whose live agents are recorded. This may change in the middle of a match."""
    resting: frozenset[str] = frozenset()
    """The roles that have finished learning."""
    streak: int | None = None
    """How many matches in a row a group gives one seating. By default, one for each of its envs."""
    ghosts: Mapping[Seat, int] | None = None
    """For an env that does not say who meets whom, this takes the place of the seatings.

    An agent that begins an episode in one of these seats is played to its end by that contestant.
    """
    reset_at: int = 0
    """The last version that was to begin with new episodes in every env."""

    @classmethod
    def single(
        cls, seats: Sequence[int], frozen: Mapping[int, Contestant], learning: Sequence[int] = ()
    ) -> "Matchups":
        return cls(np.array([seats]), np.ones(1), frozen, frozenset(learning))


EVERYONE_LEARNS = Matchups.single([LIVE], {}, learning=[0])


class MatchResults(NamedTuple):
    """Finished matches. All but `env` and `tick` have a column for each team."""

    env: Array
    tick: Array
    seats: Array
    returns: Array
    outcome: Array

    @classmethod
    def join(cls, parts: Sequence["MatchResults"]) -> "MatchResults":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def score(self, team: int, other: int) -> Array:
        """Return 1 where `team` beat `other`, 0.5 for a draw, and 0 for a loss.

        The env's outcome decides where it gave one, and elsewhere the higher return does.
        """
        standing = np.where(np.isnan(self.outcome), self.returns, self.outcome)
        ours, theirs = standing[:, team], standing[:, other]
        return np.where(np.isclose(ours, theirs, rtol=1e-9, atol=1e-9), 0.5, ours > theirs)


class InferenceCost(NamedTuple):
    decisions: int = 0
    seconds: float = 0.0

    def plus(self, decisions: int, seconds: float) -> "InferenceCost":
        return InferenceCost(self.decisions + decisions, self.seconds + seconds)


class GhostResults(NamedTuple):
    """How the episodes of some agents of one seat ended, where there are ghosts."""

    seat: Seat
    controller: Array
    """`LIVE`, or a ghost's number."""
    rival: Array
    """The ghost on another team as the episode began, or `LIVE` if there was none."""
    score: Array
    """1, 0.5 or 0, by the sign of the last reward, which is how a Unity game tells its winner."""


class MatchReport(NamedTuple):
    """What one group of envs has to say of a round, beside its transitions and episodes."""

    first_env: int
    version: int
    seated: frozenset[int]
    """Whoever is in a match that has not ended."""
    results: MatchResults | None
    team_decisions: Array
    effort: Mapping[tuple[str, bool], InferenceCost]
    """The inference for each role's agents, by whether they were learning."""
    seat_decisions: Mapping[Seat, int] = {}
    verdicts: tuple[GhostResults, ...] = ()
