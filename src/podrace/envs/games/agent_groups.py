"""The roles and teams of a game, as they are learned from its agents."""

from collections import Counter
from typing import Any, NamedTuple

from podrace.core.errors import InputError
from podrace.core.spaces import MASK, RoleSpec
from podrace.envs import gym_spaces
from podrace.envs.games.game import Game, Info, Name, News
from podrace.envs.games.naming import Naming


class Role(NamedTuple):
    name: str
    spec: RoleSpec
    mask_source: gym_spaces.MaskSource | None
    mask_is_a_guess: bool
    """It has not been asked to decide yet, and another role's masks are in their infos."""
    first_agent: Name
    spaces: tuple[Any, Any]


class AgentGroups:
    def __init__(self, game: Game, first: News, naming: Naming) -> None:
        """Meet every agent that the game lists, and those of its `first` reset."""
        self._naming, self._together = naming, game.together
        self.roles: dict[str, Role] = {}
        self.teams: dict[str, Counter[str]] = {name: Counter() for name in naming.teams}
        infos = {agent: info for agent, _, info in first.deciding}
        self._masks_in_infos = any(MASK in info for info in infos.values())
        agents = list(dict.fromkeys([*game.cast(), *infos]))
        for agent in sorted(agents, key=lambda agent: agent not in infos):
            self._role(game, agent, infos.get(agent))
        self._first_roles = list(self.roles)
        placed = {agent: (naming.role(str(agent)), self._team(agent)) for agent in agents}
        for role, team in placed.values():
            self.teams.setdefault(team, Counter())[role] += 1
        if empty := [name for name, roles in self.teams.items() if not roles]:
            raise InputError(
                f"No agent is in teams.{empty[0]}. The env's agents are: "
                f"{', '.join(map(str, agents[:20]))}."
            )
        self._numbers = {name: number for number, name in enumerate(self.teams)}
        self.listed = {a: (self.roles[r], self._numbers[team]) for a, (r, team) in placed.items()}

    def place(self, game: Game, agent: Name, info: Info | None) -> tuple[Role, int]:
        """Nothing is kept of an agent that was not listed, as names may never repeat."""
        if agent in self.listed:
            return self.listed[agent]
        role, team = self._role(game, agent, info), self._team(agent)
        if team not in self.teams or (len(self.teams) > 1 and role.name not in self.teams[team]):
            raise InputError(
                f"Agent {agent!r} joined late, as the first {role.name!r} of team {team!r}. List "
                "it in the env's possible_agents, or put it in an earlier team under teams."
            )
        return role, self._numbers[team]

    def _team(self, agent: Name) -> str:
        return self._naming.team(str(agent), self._first_roles, self._together)

    def _role(self, game: Game, agent: Name, info: Info | None) -> Role:
        name, spaces = self._naming.role(str(agent)), game.spaces(agent)
        known = self.roles.get(name)
        if known is not None and all(a is b for a, b in zip(spaces, known.spaces, strict=True)):
            return known
        masked = known.mask_source == "info" if known else MASK in (info or {})
        guess = known is None and info is None and self._masks_in_infos
        spec, source = gym_spaces.describe(*spaces, {MASK: None} if masked or guess else {}, False)
        if known is None:
            known = self.roles[name] = Role(name, spec, source, guess, agent, spaces)
        elif difference := spec.difference(known.spec):
            raise InputError(
                f"Agents {known.first_agent!r} and {agent!r} are both in role {name!r}, but for "
                f"the second {difference}. Give them separate roles, with roles.NAME.agents."
            )
        return known
