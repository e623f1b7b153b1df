"""One game's living agents and its running score."""

import heapq
import math
from dataclasses import dataclass
from typing import Any

from podrace.core.errors import ContractError
from podrace.envs.games.agent_groups import AgentGroups, Role
from podrace.envs.games.game import Game, Info, Name

OUTCOME, GROUP_REWARD = "outcome", "group_reward"
_OUTCOMES = {"win": 1.0, "draw": 0.5, "loss": 0.0}


@dataclass(slots=True)
class Agent:
    name: Name
    role: Role
    team: int
    slot: int
    reward: float = 0.0
    """Since it was last reported."""
    group_reward: float = 0.0
    last_obs: Any = None


class LiveAgents:
    """Slots are used again, lowest first, so they stay small however many agents come and go."""

    def __init__(self, game: Game, company: AgentGroups) -> None:
        self.game, self._company = game, company
        self.alive: dict[Name, Agent] = {}
        self._free: dict[str, list[int]] = {}
        self._slots: dict[str, int] = {}
        self.begin()

    def begin(self) -> None:
        teams = len(self._company.teams)
        self.steps = 0
        self._gone: set[Name] = set()
        """Only those that the env lists, so that it cannot grow without end."""
        self._totals, self._members = [0.0] * teams, [0] * teams
        self._outcomes: dict[int, tuple[float, int]] = {}

    def enter(self, name: Name, info: Info | None) -> Agent:
        role, team = self._company.place(self.game, name, info)
        if free := self._free.get(role.name):
            slot = heapq.heappop(free)
        else:
            slot = self._slots[role.name] = self._slots.get(role.name, -1) + 1
        agent = self.alive[name] = Agent(name, role, team, slot)
        self._members[team] += name not in self._gone
        return agent

    def leave(self, agent: Agent, info: Info) -> None:
        del self.alive[agent.name]
        heapq.heappush(self._free.setdefault(agent.role.name, []), agent.slot)
        if agent.name in self._company.listed:
            self._gone.add(agent.name)
        if (outcome := info.get(OUTCOME)) is not None:
            total, count = self._outcomes.get(agent.team, (0.0, 0))
            self._outcomes[agent.team] = total + _outcome(outcome), count + 1

    def pay(self, name: Name, reward: float, shared: bool = False) -> None:
        """What the dead earn counts for their team's return alone."""
        agent = self.alive.get(name)
        if agent is None and name in self._company.listed and name not in self._gone:
            agent = self.enter(name, None)
        if agent is None:
            self._totals[self._company.place(self.game, name, None)[1]] += reward
            return
        agent.reward += reward
        agent.group_reward += reward * shared
        self._totals[agent.team] += reward

    def result(self) -> tuple[list[float], list[float]]:
        """Return each team's return and outcome. A team with none, beside one with, draws."""
        returns = [t / max(n, 1) for t, n in zip(self._totals, self._members, strict=True)]
        given = (self._outcomes.get(team, (0.5, 1)) for team in range(len(returns)))
        return returns, [total / count if self._outcomes else math.nan for total, count in given]


def _outcome(value: Any) -> float:
    try:
        number = _OUTCOMES[value] if isinstance(value, str) else float(value)
    except (KeyError, TypeError, ValueError):
        number = math.nan
    if not 0 <= number <= 1:
        raise ContractError(
            f"info[{OUTCOME!r}] is {value!r}. It must be 'win', 'draw', 'loss', or from 0 to 1"
        )
    return number
