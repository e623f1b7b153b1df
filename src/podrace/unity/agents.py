"""Gives small slot and group numbers to a player's agents, which Unity identifies by id."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from podrace.core.steps import GROUP_REWARD, Deciding, Ended
from podrace.unity.behavior import Behavior, BehaviorId


class AgentBatch:
    """The agents of one role that ended, or that need actions, in one step of all the players."""

    def __init__(self) -> None:
        self.records: list[Any] = []
        self.rows: list[tuple[int, int, int, int, float, float]] = []
        """Each agent's env, slot, team, group, own reward and group reward."""
        self.group_returns: list[float] = []
        """Only for agents that ended."""

    def as_deciding(self, behavior: Behavior) -> Deciding | None:
        if not self.records:
            return None
        columns = np.array(self.rows).T
        env, slot, team, group = columns[:4].astype(np.int32, order="C")
        own_reward, group_reward = columns[4:].copy()
        return Deciding(
            env=env,
            slot=slot,
            obs=behavior.observations(self.records),
            reward=own_reward + group_reward,
            team=team,
            group_reward=group_reward,
            group=group,
        )

    def as_ended(self, behavior: Behavior) -> Ended | None:
        if (agents := self.as_deciding(behavior)) is None:
            return None
        in_groups = any(self.group_returns) or any(record.group_id for record in self.records)
        return Ended(
            env=agents.env,
            slot=agents.slot,
            obs=agents.obs,
            reward=agents.reward,
            terminated=np.array([not record.interrupted for record in self.records]),
            info={GROUP_REWARD: np.array(self.group_returns)} if in_groups else {},
            team=agents.team,
            group_reward=agents.group_reward,
            group=agents.group,
        )


class _NumberPool:
    """Hands out the lowest number that is not in use."""

    def __init__(self) -> None:
        self._free: list[int] = []
        self._count = 0

    def acquire(self) -> int:
        if self._free:
            return heapq.heappop(self._free)
        self._count += 1
        return self._count - 1

    def release(self, number: int) -> None:
        heapq.heappush(self._free, number)


@dataclass(slots=True)
class _Group:
    key: tuple[str, int]
    number: int
    members: int = 0


@dataclass(slots=True)
class _Agent:
    slot: int
    group: _Group
    group_id: int
    """Unity's id of its group, or 0 if it has none."""
    own_return: float = 0.0
    group_return: float = 0.0


class AgentTracker:
    """The agents of one player that are in an episode. One without a group is a group of one."""

    def __init__(self, env: int) -> None:
        self._env = env
        self._agents: dict[str, dict[int, _Agent]] = defaultdict(dict)
        """By the behavior's full name, and then by Unity's id."""
        self._slots: dict[str, _NumberPool] = defaultdict(_NumberPool)
        self._groups: dict[tuple[str, int], _Group] = {}
        self._group_numbers = _NumberPool()
        self._inherited: dict[tuple[str, int], _Agent] = {}
        """The agents that a predecessor saw begin, and that have not been reported here yet."""

    def successor(self) -> "AgentTracker":
        """Return a tracker to which every agent is new, but keeps what it has earned so far."""
        tracker = AgentTracker(self._env)
        tracker._inherited = self._inherited | {
            (name, agent_id): agent
            for name, agents in self._agents.items()
            for agent_id, agent in agents.items()
        }
        return tracker

    def add_ended(self, behavior_id: BehaviorId, records: Sequence[Any], batch: AgentBatch) -> None:
        """Add agents that ended to the batch, except those that never made a decision."""
        name, role, team = behavior_id
        for record in records:
            if (agent := self._agents[name].pop(record.id, None)) is not None:
                group_reward = record.group_reward
                batch.records.append(record)
                batch.rows.append(
                    (self._env, agent.slot, team, agent.group.number, record.reward, group_reward)
                )
                batch.group_returns.append(agent.group_return + group_reward)
                self._slots[role].release(agent.slot)
                self._leave_group(agent.group)
            else:
                self._inherited.pop((name, record.id), None)

    def add_deciding(
        self, behavior_id: BehaviorId, records: Sequence[Any], batch: AgentBatch
    ) -> None:
        """Add agents that need actions. A first record's reward follows no action: drop it."""
        name, role, team = behavior_id
        agents = self._agents[name]
        for record in records:
            reward = record.reward
            group_reward = record.group_reward
            group_id = record.group_id
            if (agent := agents.get(record.id)) is None:
                group = self._join_group(name, record)
                agent = agents[record.id] = _Agent(self._slots[role].acquire(), group, group_id)
                if earlier := self._inherited.pop((name, record.id), None):
                    agent.own_return = earlier.own_return + reward
                    agent.group_return = earlier.group_return + group_reward
                # A first reward counts in the return, and in no transition. As a group's reward,
                # it does not reach the teammates' transitions either.
                so_far = agent.own_return + agent.group_return
                batch.rows.append((self._env, agent.slot, team, group.number, 0.0, so_far))
                continue
            if group_id != agent.group_id:
                self._leave_group(agent.group)
                agent.group = self._join_group(name, record)
                agent.group_id = group_id
            agent.own_return += reward
            agent.group_return += group_reward
            batch.rows.append(
                (self._env, agent.slot, team, agent.group.number, reward, group_reward)
            )
        batch.records += records

    def _join_group(self, name: str, record: Any) -> _Group:
        key = (name, record.group_id) if record.group_id > 0 else (f"{name} alone", record.id)
        if key not in self._groups:
            self._groups[key] = _Group(key, self._group_numbers.acquire())
        self._groups[key].members += 1
        return self._groups[key]

    def _leave_group(self, group: _Group) -> None:
        group.members -= 1
        if not group.members:
            del self._groups[group.key]
            self._group_numbers.release(group.number)
