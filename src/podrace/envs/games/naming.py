"""Gives each named agent its role and its team."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from podrace.config.schema import Config
from podrace.core.errors import InputError
from podrace.core.steps import SOLE_ROLE

_RIVALS = "player"
"""Agents with this name and a number play against each other."""
_EVERYONE = "all"


def stem(agent: str) -> str:
    """Return an agent's name without its number: `adversary` for `adversary_2`."""
    return re.sub(r"[\s_.:-]*\d+$", "", agent) or SOLE_ROLE


class Naming(NamedTuple):
    """Each role or team in the config, with its patterns of names."""

    roles: Mapping[str, Sequence[str]] = {}
    teams: Mapping[str, Sequence[str]] = {}

    @classmethod
    def of(cls, config: Config) -> "Naming":
        return cls({name: role.agents for name, role in config.roles.items()}, config.teams)

    def role(self, agent: str) -> str:
        """Once any role lists its agents, none is made up from a name."""
        role = _claimed(self.roles, "role", agent) or stem(agent)
        if any(self.roles.values()) and role not in self.roles:
            raise InputError(
                f"Agent {agent!r} has no role. Add it to the agents of one of: "
                f"{', '.join(f'roles.{name}' for name in self.roles)}."
            )
        return role

    def team(self, agent: str, roles: Sequence[str], together: bool) -> str:
        """`roles` are all that the env began with."""
        role = self.role(agent)
        if self.teams:
            if team := _claimed(self.teams, "team", agent, role):
                return team
            raise InputError(
                f"Agent {agent!r} has no team. Add it, or its role {role!r}, to one of: "
                f"{', '.join(f'teams.{name}' for name in self.teams)}."
            )
        if len(roles) > 1:
            return _EVERYONE if together else role
        return agent if stem(agent) == _RIVALS and not together else _EVERYONE


def _claimed(claims: Mapping[str, Sequence[str]], what: str, *names: str) -> str | None:
    owners = [
        owner
        for owner, patterns in claims.items()
        if any(name == p or fnmatchcase(name, p) for name in names for p in patterns)
    ]
    if len(owners) > 1:
        raise InputError(f"Agent {names[0]!r} is in more than one {what}: {', '.join(owners)}.")
    return owners[0] if owners else None
