"""The part of each role's settings that env runners need, in a form that can go to a worker."""

from collections.abc import Mapping
from typing import NamedTuple

from podrace.config.algorithms import traits_of
from podrace.config.schema import Config, NetworkConfig
from podrace.config.traits import Traits
from podrace.core.spaces import RoleSpec
from podrace.core.steps import Teams
from podrace.core.teammates import TeammateSpec, TeamView
from podrace.native.library import LibraryName

_DEFAULT_GROUP_SIZE = 8
"""Assumed for a role whose groups the probe did not see."""
_ANY_OTHER_ROLE = ""


class _Settings(NamedTuple):
    """The settings of one role."""

    network: NetworkConfig
    team: str | None
    """How its learner uses teammates: "observed", "pooled", or None for not at all."""
    traits: Traits


def _settings_of(config: Config, role: str) -> _Settings:
    traits = traits_of(config.algorithm_of(role))
    team = None if config.role(role).fixed else traits.team
    return _Settings(config.network_of(role), team, traits)


class RoleSettings:
    """Gives any role's network and view of its teammates, even if the role appears in mid-run."""

    def __init__(
        self,
        config: Config,
        specs: Mapping[str, RoleSpec],
        teams: Teams,
        group_sizes: Mapping[str, int] | None = None,
        kernels: LibraryName | None = None,
    ) -> None:
        """`group_sizes` is each role's largest group seen, if the env has groups and no teams."""
        self._by_role = {
            role: _settings_of(config, role) for role in (_ANY_OTHER_ROLE, *config.roles)
        }
        self._specs = specs
        self._teams = teams
        self._group_sizes = group_sizes
        self.kernels = kernels
        """The library with which to act, if actions are chosen on the CPU and may use one."""
        self.has_ghosts = config.has_ghosts
        self.watches_teams = any(settings.team for settings in self._by_role.values())
        """Whether any role's learner is given teammates."""

    def network(self, role: str) -> NetworkConfig:
        return self._of(role).network

    def traits(self, role: str) -> Traits:
        return self._of(role).traits

    def team_view(self, role: str, spec: RoleSpec) -> TeamView | None:
        """Return what the role's learner is given of teammates, or None if it uses none."""
        settings = self._of(role)
        if settings.team is None:
            return None
        specs = {**self._specs, role: spec}
        max_teammates = settings.traits.max_teammates
        teammates = []
        for other_role, count in self._teammate_counts(role).items():
            capacity = count if max_teammates is None else max_teammates
            if capacity and other_role in specs:
                teammates.append(TeammateSpec(other_role, specs[other_role], capacity))
        return TeamView(tuple(teammates), pooled=settings.team == "pooled")

    def _teammate_counts(self, role: str) -> dict[str, int]:
        """Return the most teammates of each role that an agent of `role` is expected to have."""
        counts = {role: 0}
        if self._group_sizes is not None:
            counts[role] = max(2, self._group_sizes.get(role, _DEFAULT_GROUP_SIZE)) - 1
        for composition in self._teams.values():
            if role not in composition:
                continue
            for other_role, agents in composition.items():
                teammates = agents - 1 if other_role == role else agents
                counts[other_role] = max(counts.get(other_role, 0), teammates)
        return counts

    def _of(self, role: str) -> _Settings:
        return self._by_role.get(role, self._by_role[_ANY_OTHER_ROLE])
