"""The game for PettingZoo's AEC envs."""

from collections.abc import Mapping
from typing import Any

from podrace.core.errors import ContractError
from podrace.envs.games.dicts import DictGame
from podrace.envs.games.game import AgentId, GameStep, Info, checked_flag, checked_info
from podrace.envs.games.turn_rewards import TurnRewards


class TurnBasedGame(DictGame):
    """A PettingZoo AEC env. A step is one living agent's turn, and then the ended agents' turns.

    An agent is paid at its own next turn, so its reward belongs to its own action.
    """

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._turn_rewards = TurnRewards(env)
        self._agents: list[AgentId] = []
        """A copy of the env's `agents`, as they were after its latest reset or step."""
        self._selected: AgentId = None
        # What the current step will report:
        self._rewards: dict[AgentId, float] = {}
        self._ended: list[tuple[AgentId, Any, Info, bool]] = []

    def reset(self, seed: int | None) -> GameStep:
        self.env.reset(seed=seed)
        self._turn_rewards.clear()
        self._agents = self.listed_agents()
        self._rewards = {}
        self._ended = []
        return self._advance_to_next_decision()

    def step(self, actions: dict[AgentId, Any]) -> GameStep:
        self._rewards = {}
        self._ended = []
        self._step_selected_agent(actions[self._selected])
        return self._advance_to_next_decision()

    def pending_rewards(self) -> Mapping[AgentId, float]:
        waiting = (agent for agent in self._agents if agent != self._selected)
        return {agent: self._turn_rewards.take_without_turn(agent) for agent in waiting}

    def _advance_to_next_decision(self) -> GameStep:
        while self._agents:
            agent = self._selected = self._checked_selection()
            result = self.env.last()
            if not (isinstance(result, tuple | list) and len(result) == 5):
                raise ContractError(
                    "last must return five values: observation, reward, terminated, truncated "
                    "and info"
                )
            obs, reward, terminated, truncated, info = result
            self._rewards[agent] = self._turn_rewards.take(agent, reward)
            info = checked_info(info, agent)
            terminated = checked_flag(terminated, "terminated", agent)
            if not (terminated or checked_flag(truncated, "truncated", agent)):
                return GameStep([(agent, obs, info)], self._ended, self._rewards)
            self._ended.append((agent, obs, info, terminated))
            self._step_selected_agent(None)
        return GameStep((), self._ended, self._rewards, done=True)

    def _checked_selection(self) -> AgentId:
        if not hasattr(self.env, "agent_selection"):
            raise ContractError("the env has no agent_selection. Set it in reset")
        agent = self.env.agent_selection
        if agent not in self._agents:
            raise ContractError(
                f"agent_selection was not moved on to a living agent: it is {agent!r}, but "
                f"env.agents is {self._agents}. Select the next agent in every step, even one "
                "that ends an agent, and then call self._deads_step_first()"
            )
        if agent in self._rewards:
            raise ContractError(
                f"agent {agent!r} has ended, but step(None) did not remove it. Call "
                "self._was_dead_step(action) when the selected agent has ended"
            )
        return agent

    def _step_selected_agent(self, action: Any) -> None:
        """An action of None is the step that removes an ended agent."""
        is_dead_step = action is None
        unpaid = [agent for agent in self._agents if not is_dead_step or agent != self._selected]
        self._turn_rewards.before_step(self._selected, is_dead_step)
        self.env.step(action)
        self._agents = self.listed_agents()
        self._turn_rewards.after_step({*unpaid, *self._agents}, is_dead_step)
        if unpaid != self._agents:
            for agent in unpaid:
                if agent not in self._agents:
                    self._end_without_turn(agent)

    def _end_without_turn(self, agent: AgentId) -> None:
        """End an agent that the env has removed without giving it a last turn."""
        terminated, truncated, info = (
            getattr(self.env, name, {}).get(agent)
            for name in ("terminations", "truncations", "infos")
        )
        self._rewards[agent] = self._turn_rewards.take_without_turn(agent)
        self._ended.append(
            (agent, None, checked_info(info, agent), bool(terminated or not truncated))
        )
