"""Which policy controls each team's agents in a round, and how their matches ended.

A policy id is `LIVE`, `FIXED`, or a number of 0 or more that a matchmaker gives to frozen weights.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from podrace.core.spaces import Array, Arrays, RoleSpec

LIVE = -1
"""The policy id of the roles' current weights."""
FIXED = -2
"""The policy id of the players of the fixed roles, which never learn."""


class FrozenPolicy(NamedTuple):
    """Weights that never change, with what is needed to run them."""

    spec: RoleSpec
    network: Any
    """A `NetworkConfig`, which this layer may not import."""
    weights: Arrays


class ScriptedPlayer(NamedTuple):
    """A player that has no network."""

    function: str | Callable[..., Any] | None
    """A user's function, or a reference to one. None plays at random."""


Player = FrozenPolicy | ScriptedPlayer
PlayersByRole = Mapping[str, Player]
"""What a frozen policy id stands for: a player for each of some roles."""

RoleTeam = tuple[str, int]
"""A role and a team, which together name the agents of that role on that team."""


class Matchups(NamedTuple):
    """The matchups on offer in a round. A match draws one as it begins, and keeps it to its end."""

    policy_ids: Array
    """A row for each matchup and a column for each team: `LIVE`, or a key of `frozen`."""
    probabilities: Array
    """The chance of each row."""
    frozen: Mapping[int, PlayersByRole]
    """Every frozen policy that may be playing, including those in matches that began earlier."""
    learning: frozenset[int]
    """The teams whose live agents are recorded. This may change in the middle of a match."""
    finished_roles: frozenset[str] = frozenset()
    """The roles that have finished learning."""
    streak: int | None = None
    """How many matches in a row a group of envs plays with one matchup. By default, its size."""
    ghosts: Mapping[RoleTeam, int] | None = None
    """Replaces the rows of matchups, for an env that does not say which agents share a match.

    An agent of a listed role and team is played by that policy id for the whole of its episode.
    """
    reset_at: int = 0
    """The last version at whose start every env had to be reset."""

    @classmethod
    def single(
        cls,
        policy_ids: Sequence[int],
        frozen: Mapping[int, PlayersByRole],
        learning: Sequence[int] = (),
    ) -> "Matchups":
        """Return an offer of only one matchup, given as a policy id for each team."""
        return cls(np.array([policy_ids]), np.ones(1), frozen, frozenset(learning))


EVERYONE_LEARNS = Matchups.single([LIVE], {}, learning=[0])


class MatchResults(NamedTuple):
    """Finished matches, one to a row. All but `env` and `tick` have a column for each team."""

    env: Array
    tick: Array
    policy_ids: Array
    """The policy id that played each team."""
    returns: Array
    outcome: Array

    @classmethod
    def join(cls, parts: Sequence["MatchResults"]) -> "MatchResults":
        return cls._make(np.concatenate(column) for column in zip(*parts, strict=True))

    def score(self, team: int, other: int) -> Array:
        """Return 1 where `team` beat `other`, 0.5 for a draw, and 0 for a loss.

        The env's outcome decides where it gave one. Elsewhere the higher return wins.
        """
        result = np.where(np.isnan(self.outcome), self.returns, self.outcome)
        ours, theirs = result[:, team], result[:, other]
        return np.where(np.isclose(ours, theirs, rtol=1e-9, atol=1e-9), 0.5, ours > theirs)


class InferenceCost(NamedTuple):
    """How many decisions were made, and the wall time that they took."""

    decisions: int = 0
    seconds: float = 0.0

    def plus(self, decisions: int, seconds: float) -> "InferenceCost":
        return InferenceCost(self.decisions + decisions, self.seconds + seconds)


InferenceCosts = Mapping[tuple[str, bool], InferenceCost]
"""By role, and by whether the agents were learning."""


class GhostResults(NamedTuple):
    """Finished episodes of the agents of one role and team, in a run with ghosts."""

    role_team: RoleTeam
    policy_id: Array
    """Who played the agent: `LIVE`, or a ghost."""
    opponent_id: Array
    """The ghost on another team as the episode began, or `LIVE` if there was none."""
    score: Array
    """1, 0.5 or 0, by the sign of the last reward, which is how a Unity game names its winner."""


class MatchReport(NamedTuple):
    """What one group of envs reports of a round, besides its transitions and episodes."""

    first_env: int
    version: int
    policies_in_use: frozenset[int]
    """The policy ids in matches that have not ended."""
    results: MatchResults | None
    team_decisions: Array
    """How many decisions each team's agents were asked for."""
    effort: InferenceCosts
    role_team_decisions: Mapping[RoleTeam, int] = {}
    """Counted only in a run with ghosts."""
    ghost_results: tuple[GhostResults, ...] = ()
