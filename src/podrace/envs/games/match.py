"""The state of the match that one game is playing: its living agents and its score."""

import heapq
import math
from dataclasses import dataclass
from typing import Any

from podrace.core.errors import ContractError
from podrace.core.spaces import Arrays
from podrace.envs.games.agent_groups import AgentGroups, Role
from podrace.envs.games.game import AgentId, Game, Info

_OUTCOME_KEY = "outcome"
_OUTCOMES = {"win": 1.0, "draw": 0.5, "loss": 0.0}


@dataclass(slots=True)
class Agent:
    """A living agent. Its rewards are those that it has earned since it was last reported."""

    id: AgentId
    role: Role
    team: int
    slot: int
    reward: float = 0.0
    group_reward: float = 0.0
    last_obs: tuple[Arrays, int] | None = None
    """The batch that holds its last observation, and the row."""


class MatchState:
    """The living agents and the teams' scores in one game's current match.

    Slots are reused, lowest first, so their numbers stay small however many agents come and go.
    """

    def __init__(self, game: Game, groups: AgentGroups) -> None:
        self.game = game
        self.agents: dict[AgentId, Agent] = {}
        self._groups = groups
        self._free_slots: dict[str, list[int]] = {}
        self._highest_slot: dict[str, int] = {}
        self.reset_score()

    def reset_score(self) -> None:
        """Start a new match."""
        num_teams = len(self._groups.teams)
        self.num_steps = 0
        self._departed: set[AgentId] = set()
        """The agents that have ended. Only known agents are kept, so the set stays bounded."""
        self._team_rewards = [0.0] * num_teams
        self._team_sizes = [0] * num_teams
        self._outcomes: dict[int, tuple[float, int]] = {}
        """For each team, the sum and the count of the outcomes that its agents reported."""

    def add_agent(self, agent_id: AgentId, info: Info | None) -> Agent:
        role, team = self._groups.role_and_team(self.game, agent_id, info)
        if free_slots := self._free_slots.get(role.name):
            slot = heapq.heappop(free_slots)
        else:
            slot = self._highest_slot[role.name] = self._highest_slot.get(role.name, -1) + 1
        agent = self.agents[agent_id] = Agent(agent_id, role, team, slot)
        if agent_id not in self._departed:
            self._team_sizes[team] += 1
        return agent

    def remove_agent(self, agent: Agent, final_info: Info) -> None:
        del self.agents[agent.id]
        heapq.heappush(self._free_slots.setdefault(agent.role.name, []), agent.slot)
        if agent.id in self._groups.known_agents:
            self._departed.add(agent.id)
        if (outcome := final_info.get(_OUTCOME_KEY)) is not None:
            total, count = self._outcomes.get(agent.team, (0.0, 0))
            self._outcomes[agent.team] = total + _convert_outcome(outcome), count + 1

    def add_reward(self, agent_id: AgentId, reward: float, is_group_reward: bool = False) -> None:
        """Credit a reward. If the agent has ended, it counts only for its team's return."""
        agent = self.agents.get(agent_id)
        if agent is None:
            if agent_id not in self._groups.known_agents or agent_id in self._departed:
                _, team = self._groups.role_and_team(self.game, agent_id, None)
                self._team_rewards[team] += reward
                return
            agent = self.add_agent(agent_id, None)  # It is rewarded before its first turn.
        agent.reward += reward
        if is_group_reward:
            agent.group_reward += reward
        self._team_rewards[agent.team] += reward

    def result(self) -> tuple[list[float], list[float]]:
        """Return each team's mean return, and each team's outcome.

        The outcomes are NaN if no team reported one. Otherwise a team that reported none draws.
        """
        returns = [
            total / max(size, 1)
            for total, size in zip(self._team_rewards, self._team_sizes, strict=True)
        ]
        if not self._outcomes:
            return returns, [math.nan] * len(returns)
        reported = (self._outcomes.get(team, (0.5, 1)) for team in range(len(returns)))
        return returns, [total / count for total, count in reported]


def _convert_outcome(value: Any) -> float:
    try:
        outcome = _OUTCOMES[value] if isinstance(value, str) else float(value)
    except (KeyError, TypeError, ValueError):
        outcome = math.nan
    if not 0 <= outcome <= 1:
        raise ContractError(
            f"info[{_OUTCOME_KEY!r}] is {value!r}. It must be 'win', 'draw', 'loss', or from 0 to 1"
        )
    return outcome
