"""What the actors must know of each role's settings, in a form that can go to a worker."""

from collections.abc import Mapping
from typing import NamedTuple

from podrace.config.schema import Config, NetworkConfig
from podrace.core.spaces import RoleSpec
from podrace.core.steps import Teams
from podrace.core.teammates import TeammateSpec, TeamView

_UNSEEN_GROUP = 8


class _Wishes(NamedTuple):
    network: NetworkConfig
    team: str | None
    max_teammates: int | None


class RoleSettings:
    def __init__(
        self,
        config: Config,
        specs: Mapping[str, RoleSpec],
        teams: Teams,
        group_sizes: Mapping[str, int] | None = None,
    ) -> None:
        """`group_sizes` are the largest seen of each role, if the env has groups and no teams."""

        def wishes(role: str) -> _Wishes:
            algorithm = config.algorithm_of(role)
            team = None if config.role(role).fixed else algorithm.TEAM
            return _Wishes(config.network_of(role), team, getattr(algorithm, "max_teammates", None))

        self._wishes = {role: wishes(role) for role in ("", *config.roles)}
        self._specs, self._teams, self._group_sizes = specs, teams, group_sizes
        self.has_ghosts = config.has_ghosts
        self.watches_teams = any(wishes.team for wishes in self._wishes.values())

    def network(self, role: str) -> NetworkConfig:
        return self._of(role).network

    def team_view(self, role: str, spec: RoleSpec) -> TeamView | None:
        """Return what the role's learner is to be told of teammates, if it asks."""
        _, kind, most = self._of(role)
        if kind is None:
            return None
        sizes = self._group_sizes
        seats = {role: 0 if sizes is None else max(2, sizes.get(role, _UNSEEN_GROUP)) - 1}
        for team in (team for team in self._teams.values() if role in team):
            for other, count in team.items():
                seats[other] = max(seats.get(other, 0), count - (other == role))
        specs = {**self._specs, role: spec}
        mates = (
            TeammateSpec(r, specs[r], n if most is None else most)
            for r, n in seats.items()
            if r in specs
        )
        return TeamView(tuple(one for one in mates if one.seats), pooled=kind == "pooled")

    def _of(self, role: str) -> _Wishes:
        return self._wishes.get(role, self._wishes[""])
