"""Gives a player's agents, which come and go by id, small slots and group numbers."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from podrace.core.steps import Deciding, Ended
from podrace.envs.curriculum import GROUP_REWARD
from podrace.unity.behavior import Behavior


class Rows:
    """Some agents of one role, from any players."""

    def __init__(self) -> None:
        self.records: list[Any] = []
        self.numbers: list[tuple[float, ...]] = []
        self.group_returns: list[float] = []

    def deciding(self, behavior: Behavior) -> Deciding | None:
        if not self.records:
            return None
        numbers = np.array(self.numbers).T
        env, slot, team, group = numbers[:4].astype(np.int32, order="C")
        own, shared = numbers[4:].copy()
        return Deciding(
            env, slot, behavior.observations(self.records), own + shared, team, shared, group
        )

    def ended(self, behavior: Behavior) -> Ended | None:
        if (rows := self.deciding(behavior)) is None:
            return None
        terminated = np.array([not record.interrupted for record in self.records])
        in_groups = any(self.group_returns) or any(record.group_id for record in self.records)
        info = {GROUP_REWARD: np.array(self.group_returns)} if in_groups else {}
        return Ended(*rows[:4], terminated, info, *rows[4:])


class _Numbers:
    """Hands out the lowest number that is not in use."""

    def __init__(self) -> None:
        self._free: list[int] = []
        self._count = 0

    def take(self) -> int:
        if self._free:
            return heapq.heappop(self._free)
        self._count += 1
        return self._count - 1

    def give_back(self, number: int) -> None:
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
    group_return: float = 0.0


class Agents:
    """The living agents of one player. An agent that has no group is a group of one."""

    def __init__(self, env: int) -> None:
        self._env = env
        self._living: dict[str, dict[int, _Agent]] = defaultdict(dict)
        self._slots: dict[str, _Numbers] = defaultdict(_Numbers)
        self._groups: dict[tuple[str, int], _Group] = {}
        self._group_numbers = _Numbers()

    def end(self, name: str, role: str, team: int, records: Sequence[Any], rows: Rows) -> None:
        """An ending that follows no decision closes nothing, and is dropped."""
        for record in records:
            if (agent := self._living[name].pop(record.id, None)) is not None:
                shared = record.group_reward
                rows.records.append(record)
                rows.numbers.append(
                    (self._env, agent.slot, team, agent.group.number, record.reward, shared)
                )
                rows.group_returns.append(agent.group_return + shared)
                self._slots[role].give_back(agent.slot)
                self._leave(agent.group)

    def ask(self, name: str, role: str, team: int, records: Sequence[Any], rows: Rows) -> None:
        """The reward on an episode's first record follows no action, and is dropped."""
        living, env = self._living[name], self._env
        for record in records:
            own, shared, group_id = record.reward, record.group_reward, record.group_id
            if (agent := living.get(record.id)) is None:
                group = self._join(name, record)
                agent = living[record.id] = _Agent(self._slots[role].take(), group, group_id)
                own = shared = 0.0
            elif group_id != agent.group_id:
                self._leave(agent.group)
                agent.group, agent.group_id = self._join(name, record), group_id
            agent.group_return += shared
            rows.numbers.append((env, agent.slot, team, agent.group.number, own, shared))
        rows.records += records

    def _join(self, name: str, record: Any) -> _Group:
        key = (name, record.group_id) if record.group_id > 0 else (f"{name} alone", record.id)
        if key not in self._groups:
            self._groups[key] = _Group(key, self._group_numbers.take())
        self._groups[key].members += 1
        return self._groups[key]

    def _leave(self, group: _Group) -> None:
        group.members -= 1
        if not group.members:
            del self._groups[group.key]
            self._group_numbers.give_back(group.number)
