"""The interface through which training asks which policies play in each round."""

from abc import ABC, abstractmethod
from typing import Any

from podrace.core.learner import Clock, RoleStates
from podrace.core.matchups import FIXED, LIVE, Matchups, PlayersByRole
from podrace.core.transitions import Round


class Matchmaker(ABC):
    """Chooses each round's matchups. The defaults suit one that keeps no snapshots or ratings."""

    @abstractmethod
    def next_matchups(self, played: Round | None, clock: Clock, roles: RoleStates) -> Matchups:
        """Return the matchups of version `clock.version`.

        `played` is the round just learned from, or None at the start of a run or a resume.
        """

    def role_statistics(self) -> dict[str, dict[str, float]]:
        """Return the metrics to add to each role's."""
        return {}

    def alarms(self) -> list[tuple[str, str]]:
        """Return the kind and the message of each warning that now applies."""
        return []

    def update_ratings(self) -> str | None:
        """Bring the ratings up to date. If the results allow no rating, return the reason."""
        return None

    def write_results(self) -> dict[str, Any] | None:
        """Write league.json, if there is a league, and return its part of the run's summary."""
        return None

    def checkpoint_entries(self) -> dict[str, Any]:
        """Return the entries of a checkpoint's progress that `make_matchmaker` resumes from."""
        return {"league": None, "ghosts": None}

    def prune_snapshots(self) -> None:  # noqa: B027
        """Delete the snapshots that neither of the last two checkpoints needs.

        Call it once after each checkpoint is saved.
        """


class OneTeam(Matchmaker):
    """The matchmaker for an env without opposing teams: every role that can learn does."""

    def __init__(self, fixed: PlayersByRole) -> None:
        self._matchups = Matchups.single([LIVE], {FIXED: fixed} if fixed else {}, learning=[0])

    def next_matchups(self, played: Round | None, clock: Clock, roles: RoleStates) -> Matchups:
        return self._matchups._replace(finished_roles=roles.resting)
