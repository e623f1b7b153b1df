"""Gives each named agent of a game its role and its team."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from podrace.config.schema import Config
from podrace.core.errors import InputError
from podrace.core.offsets import Offsets
from podrace.core.spaces import MASK, RoleSpec
from podrace.core.steps import SOLE_ROLE
from podrace.envs.games.game import AgentId, Game, GameStep, Info
from podrace.envs.gym_conversion import MaskSource, convert_spaces

_OPPONENT_NAME = "player"
"""Agents that have this name and a number play against each other."""
_SINGLE_TEAM = "all"


class AgentMapping(NamedTuple):
    """The config's roles and teams, each with the patterns of its agents' names."""

    roles: Mapping[str, Sequence[str]] = {}
    teams: Mapping[str, Sequence[str]] = {}

    @classmethod
    def of(cls, config: Config) -> "AgentMapping":
        return cls({name: role.agents for name, role in config.roles.items()}, config.teams)

    def role_of(self, agent: str) -> str:
        """Return the role that lists the agent, or else the agent's name without its number.

        If any role lists its agents, the result must be one of the config's roles.
        """
        role = _find_group(self.roles, "role", agent) or _without_number(agent)
        if any(self.roles.values()) and role not in self.roles:
            raise InputError(
                f"Agent {agent!r} has no role. Add it to the agents of one of: "
                f"{', '.join(f'roles.{name}' for name in self.roles)}."
            )
        return role

    def team_of(self, agent: str, initial_roles: Sequence[str], cooperative: bool) -> str:
        """Return the team that lists the agent or its role.

        If the config has no teams, a cooperative game has one. Otherwise each of several roles is
        a team, and so is each `player_N` of a single role.
        """
        role = self.role_of(agent)
        if self.teams:
            if team := _find_group(self.teams, "team", agent, role):
                return team
            raise InputError(
                f"Agent {agent!r} has no team. Add it, or its role {role!r}, to one of: "
                f"{', '.join(f'teams.{name}' for name in self.teams)}."
            )
        if cooperative:
            return _SINGLE_TEAM
        if len(initial_roles) > 1:
            return role
        return agent if _without_number(agent) == _OPPONENT_NAME else _SINGLE_TEAM


def _without_number(agent: str) -> str:
    """Return, for example, `adversary` for `adversary_2`."""
    return re.sub(r"[\s_.:-]*\d+$", "", agent) or SOLE_ROLE


def _find_group(groups: Mapping[str, Sequence[str]], kind: str, *names: str) -> str | None:
    """Return the role or team with a pattern that matches one of an agent's `names`."""
    matches = [
        group
        for group, patterns in groups.items()
        if any(
            name == pattern or fnmatchcase(name, pattern) for name in names for pattern in patterns
        )
    ]
    if len(matches) > 1:
        raise InputError(f"Agent {names[0]!r} is in more than one {kind}: {', '.join(matches)}.")
    return matches[0] if matches else None


class Role(NamedTuple):
    """What the agents of one role in a game have in common."""

    name: str
    spec: RoleSpec
    mask_source: MaskSource | None
    mask_is_optional: bool
    """Whether masks were only assumed: it did not act first, and another role's infos had them."""
    first_agent: AgentId
    spaces: tuple[Any, Any]
    """The Gymnasium spaces of the first agent."""


class AgentGroups:
    """A game's roles and teams. They come from the agents that it lists, and its first reset."""

    def __init__(
        self, game: Game, first_reset: GameStep, mapping: AgentMapping, offsets: Offsets
    ) -> None:
        self._offsets = offsets
        self._mapping = mapping
        self._cooperative = game.cooperative
        infos = {agent: info for agent, _, info in first_reset.deciding}
        self._infos_have_masks = any(MASK in info for info in infos.values())
        agents = list(dict.fromkeys([*game.possible_agents(), *infos]))

        self.roles: dict[str, Role] = {}
        # Agents with an info come first, because an info shows whether a role has masks.
        for agent in sorted(agents, key=lambda agent: agent not in infos):
            self._add_to_role(game, agent, infos.get(agent))
        self._initial_roles = list(self.roles)

        self.teams: dict[str, Counter[str]] = {name: Counter() for name in mapping.teams}
        """For each team, how many agents it has of each role."""
        group_names = {
            agent: (mapping.role_of(str(agent)), self._team_of(agent)) for agent in agents
        }
        for role, team in group_names.values():
            self.teams.setdefault(team, Counter())[role] += 1
        if empty_teams := [name for name, roles in self.teams.items() if not roles]:
            raise InputError(
                f"No agent is in teams.{empty_teams[0]}. The env's agents are: "
                f"{', '.join(map(str, agents[:20]))}."
            )
        self._team_indices = {name: index for index, name in enumerate(self.teams)}
        self.known_agents = {
            agent: (self.roles[role], self._team_indices[team])
            for agent, (role, team) in group_names.items()
        }
        """The role and the team index of each agent that was known at the first reset."""

    def role_and_team(self, game: Game, agent: AgentId, info: Info | None) -> tuple[Role, int]:
        """Return an agent's role, and the index of its team.

        An agent that joins later is not remembered, because a game may never repeat a name.
        """
        if agent in self.known_agents:
            return self.known_agents[agent]
        role = self._add_to_role(game, agent, info)
        team = self._team_of(agent)
        if team not in self.teams or (len(self.teams) > 1 and role.name not in self.teams[team]):
            raise InputError(
                f"Agent {agent!r} joined late, as the first {role.name!r} of team {team!r}. List "
                "it in the env's possible_agents, or put it in an earlier team under teams."
            )
        return role, self._team_indices[team]

    def _team_of(self, agent: AgentId) -> str:
        return self._mapping.team_of(str(agent), self._initial_roles, self._cooperative)

    def _add_to_role(self, game: Game, agent: AgentId, info: Info | None) -> Role:
        """Return the agent's role. Create it if it is new, or else check the agent's spaces."""
        name = self._mapping.role_of(str(agent))
        observation_space, action_space = game.spaces(agent)
        offsets = self._offsets.get(name)
        role = self.roles.get(name)
        if role is None:
            mask_is_optional = info is None and self._infos_have_masks
            info_has_mask = mask_is_optional or MASK in (info or {})
            spec, mask_source = convert_spaces(
                observation_space, action_space, info_has_mask=info_has_mask, offsets=offsets
            )
            role = self.roles[name] = Role(
                name=name,
                spec=spec,
                mask_source=mask_source,
                mask_is_optional=mask_is_optional,
                first_agent=agent,
                spaces=(observation_space, action_space),
            )
        elif observation_space is not role.spaces[0] or action_space is not role.spaces[1]:
            spec, _ = convert_spaces(
                observation_space,
                action_space,
                info_has_mask=role.mask_source == "info",
                offsets=offsets,
            )
            if difference := spec.difference(role.spec):
                raise InputError(
                    f"Agents {role.first_agent!r} and {agent!r} are both in role {name!r}, but for "
                    f"the second {difference}. Give them separate roles, with roles.NAME.agents."
                )
        return role
