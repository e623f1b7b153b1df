"""Works out each agent's reward in a PettingZoo AEC env, which keeps two accounts of it.

`env.rewards` has the rewards of one step. `env._cumulative_rewards`, which `last` returns, has an
agent's sum since its previous turn. The env must clear both and add the one to the other, and many
envs forget some of that.

A value that was left in a dict looks the same as an equal new one. So before each step, the values
that have been read are replaced by equal floats of a type that can be recognised afterwards.
"""

import math
from collections import defaultdict
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from numbers import Real
from typing import Any

from podrace.core.errors import ContractError
from podrace.envs.games.game import AgentId
from podrace.envs.gym_conversion import convert_reward

_RELATIVE_TOLERANCE = 1e-4
"""The env may keep its sums in float32."""


class _Counted(float):
    """A reward that has already been counted, except for what the env has `added` to it since."""

    added = 0.0

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, Real):
            return float(self) + other
        total = _Counted(float(self) + float(other))
        total.added = self.added + float(other)
        return total

    def __sub__(self, other: Any) -> Any:
        return self + -other


@dataclass(slots=True)
class _Account:
    """What `env.rewards` has held for an agent since its previous turn."""

    earned: list[float] = field(default_factory=list)
    """The new rewards of the moves, in order."""
    left_over: float = 0.0
    """The sum of the old rewards that moves did not clear."""
    new_in_dead_steps: float = 0.0
    """The sum of the rewards that other agents' `step(None)` set."""
    old_in_dead_steps: float = 0.0
    """The sum of the rewards that were still there when such a step began."""


class TurnRewards:
    """Compares the two accounts, and gives the reward that the env means if that is clear."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self._accounts: defaultdict[AgentId, _Account] = defaultdict(_Account)
        self._last_has_missed_rewards = False

    def clear(self) -> None:
        self._accounts.clear()

    def before_step(self, acting_agent: AgentId, is_dead_step: bool) -> None:
        """Mark what has been read: the latest rewards, and the sum of the agent that acts."""
        rewards = self._rewards()
        for agent in _rewarded_agents(rewards):
            if is_dead_step and agent in self._accounts:
                self._accounts[agent].old_in_dead_steps += convert_reward(rewards[agent])
            _mark_as_counted(rewards, agent)
        _mark_as_counted(self._sums(), acting_agent)

    def after_step(self, agents: Container[AgentId], is_dead_step: bool) -> None:
        """Record the step's rewards for `agents`."""
        rewards = self._rewards()
        for agent in _rewarded_agents(rewards):
            if agent not in agents:
                continue
            value = convert_reward(rewards[agent])
            new = _new_part(rewards[agent])
            if is_dead_step:
                if new:
                    self._accounts[agent].new_in_dead_steps += new
            elif value or new:
                self._accounts[agent].earned.append(new)
                self._accounts[agent].left_over += value - new

    def take_without_turn(self, agent: AgentId) -> float:
        """Return the reward of an agent for which `last` will not be called."""
        return self.take(agent, self._sums().get(agent, 0.0))

    def take(self, agent: AgentId, from_last: Any) -> float:
        """Return what the agent has earned since its previous turn, given what `last` returned."""
        reported = _new_part(from_last)
        account = self._accounts.pop(agent, None)
        if account is None:
            if not (reported and self._last_has_missed_rewards):
                return reported  # The env may keep its rewards only in the sums.
            account = _Account()
        earned = sum(account.earned)
        if not math.isfinite(reported + earned):
            return reported + earned  # The check of every step's values reports it.
        tolerance = _RELATIVE_TOLERANCE * (abs(reported) + sum(map(abs, account.earned)))

        def last_gives(amount: float) -> bool:
            return abs(reported - amount) <= tolerance

        if last_gives(earned) or last_gives(earned + account.new_in_dead_steps):
            return reported
        if last_gives(earned + account.old_in_dead_steps):
            return earned  # An ended agent's step is no move, so it cannot earn a reward again.
        inflated = earned + account.left_over
        if last_gives(inflated) or last_gives(inflated + account.old_in_dead_steps):
            raise ContractError(
                f"env.rewards is not cleared, so last() pays agent {agent!r} an old reward again: "
                f"{reported:g}, where it earned {earned:g}. Call self._clear_rewards() in every "
                "step, before setting the new rewards"
            )
        if agent in (sums := self._sums()) and abs(_new_part(sums[agent]) - earned) <= tolerance:
            return reported  # The accounts agree, and `last` was overridden to change the reward.
        partial_sums = [0.0, *accumulate(account.earned), *accumulate(reversed(account.earned))]
        if any(map(last_gives, partial_sums)):
            self._last_has_missed_rewards = True
            return earned
        raise ContractError(
            f"last() gives agent {agent!r} a reward of {reported:g}, but env.rewards has given it "
            f"{earned:g} since its previous turn. In every step, set the acting agent's "
            "self._cumulative_rewards to 0, set self.rewards for all agents, and then call "
            "self._accumulate_rewards() once"
        )

    def _rewards(self) -> Mapping[AgentId, Any]:
        rewards = getattr(self._env, "rewards", {})
        if not isinstance(rewards, Mapping):
            raise ContractError(f"env.rewards is {rewards!r}, not a dict by agent")
        return rewards

    def _sums(self) -> Mapping[AgentId, Any]:
        return getattr(self._env, "_cumulative_rewards", {})


def _rewarded_agents(rewards: Mapping[AgentId, Any]) -> list[AgentId]:
    """Leave out the plain zeros, which are most of the rewards."""
    return [
        agent for agent, reward in rewards.items() if type(reward) not in (int, float) or reward
    ]


def _mark_as_counted(rewards: Mapping[AgentId, Any], agent: AgentId) -> None:
    reward = rewards.get(agent)
    needs_mark = type(reward) is _Counted or (isinstance(reward, Real) and reward)
    if needs_mark and isinstance(rewards, dict):
        rewards[agent] = _Counted(convert_reward(reward))


def _new_part(reward: Any) -> float:
    return reward.added if type(reward) is _Counted else convert_reward(reward)
