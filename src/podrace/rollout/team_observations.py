"""Keeps every living agent's latest observation, action and reward, for a team's critic."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from podrace.core.errors import InputError
from podrace.core.spaces import Array, Arrays, RoleSpec
from podrace.core.steps import Agents, Deciding, Ended, Matches, Report, select
from podrace.core.teammates import SELF, TeamView
from podrace.rollout.agent_tables import grow_to_fit

_NO_AGENT = -1


class _RoleTable:
    """The latest data of one role's agents, in arrays that are indexed by env and slot."""

    def __init__(self, num_envs: int, spec: RoleSpec) -> None:
        empty_obs = spec.observation.empty(num_envs)
        self.obs = {name: values[:, None] for name, values in empty_obs.items()}
        self.action = np.zeros((num_envs, 1, spec.action_dims), np.float32)
        self.team = np.full((num_envs, 1), _NO_AGENT)
        self.team_total = np.zeros((num_envs, 1))
        """The total reward of the agent's team when the agent was last reported."""
        self.team_reward = np.zeros((num_envs, 1))
        """The reward of the agent's whole team between the agent's last two reports."""

    def write(self, rows: Deciding | Ended) -> None:
        """Store the agents' observations and teams."""
        if rows.slot.max() >= self.team.shape[1]:
            self.obs = {name: grow_to_fit(values, rows.slot) for name, values in self.obs.items()}
            self.action = grow_to_fit(self.action, rows.slot)
            self.team = grow_to_fit(self.team, rows.slot, _NO_AGENT)
            self.team_total = grow_to_fit(self.team_total, rows.slot)
            self.team_reward = grow_to_fit(self.team_reward, rows.slot)
        for name, values in self.obs.items():
            values[rows.env, rows.slot] = rows.obs[name]
        self.team[rows.env, rows.slot] = _team_ids(rows)


class TeamObservations:
    """Adds each agent's teammates to its observation, in a group of envs.

    A step is taken in with two calls. After `begin_step`, the agents that ended still see the
    teammates of their own match. After `finish_step`, the agents of new episodes have joined.
    """

    def __init__(self, num_envs: int) -> None:
        self._num_envs = num_envs
        self._tables: dict[str, _RoleTable] = {}
        self._team_totals = np.zeros((num_envs, 1))
        """By env and team: the sum of all the individual rewards so far."""
        self._starting: list[tuple[str, Deciding]] = []
        self._ended: list[tuple[str, Ended]] = []

    def add_role(self, role: str, spec: RoleSpec) -> None:
        self._tables[role] = _RoleTable(self._num_envs, spec)

    def begin_step(self, reports: Mapping[str, Report], matches: Matches | None) -> None:
        """Take in the agents that ended, and those whose episodes go on."""
        continuing: list[tuple[str, Deciding]] = []
        for role, (ended, deciding) in reports.items():
            if ended is not None:
                self._ended.append((role, ended))
            if deciding is None:
                continue
            is_new = np.zeros(len(deciding.env), bool)
            if matches is not None:
                is_new |= np.isin(deciding.env, matches.env)
            if deciding.group is not None:
                teams = grow_to_fit(self._tables[role].team, deciding.slot, _NO_AGENT)
                is_new |= teams[deciding.env, deciding.slot] == _NO_AGENT
            if ended is not None:
                is_new |= np.isin(self._agent_keys(deciding), self._agent_keys(ended))
            if not is_new.any():
                continuing.append((role, deciding))
                continue
            self._starting.append((role, select(deciding, is_new)))
            if not is_new.all():
                continuing.append((role, select(deciding, ~is_new)))
        self._store([*self._ended, *continuing])
        for role, rows in self._ended:
            dead = rows.terminated
            self._tables[role].team[rows.env[dead], rows.slot[dead]] = _NO_AGENT

    def finish_step(self) -> None:
        """Remove the agents that ended, and take in those whose episodes begin."""
        for role, rows in self._ended:
            self._tables[role].team[rows.env, rows.slot] = _NO_AGENT
            self._tables[role].action[rows.env, rows.slot] = 0
        self._store(self._starting)
        self._ended = []
        self._starting = []

    def abandon(self, envs: Array) -> None:
        for table in self._tables.values():
            table.team[envs] = _NO_AGENT
            table.action[envs] = 0

    def add_actions(self, role: str, rows: Deciding, action: Array) -> None:
        self._tables[role].action[rows.env, rows.slot] = action

    def attach(self, role: str, view: TeamView, rows: Agents) -> Agents:
        """Return the agents with their teammates added to their observations.

        The teammates' actions are zeros, because they are not chosen yet. See `teammate_actions`.
        With a pooled view, the reward becomes the team's, and an agent that dies before all its
        teammates is not terminated.
        """
        entries = view.empty(len(rows.env))
        has_teammate = np.zeros(len(rows.env), bool)
        has_teammate_of_role = has_teammate.copy()
        for teammates in view.roles:
            if teammates.role in self._tables:
                slots, present = self._find_teammates(
                    role, rows, teammates.role, teammates.capacity
                )
                entries[teammates.present] = present
                for name, values in self._tables[teammates.role].obs.items():
                    entries[teammates.entry(name)] = values[rows.env[:, None], slots]
                has_teammate |= present[:, 0]
                if teammates.role == role:
                    has_teammate_of_role |= present[:, 0]
        if all(teammates.role != role for teammates in view.roles):
            self._find_teammates(role, rows, role, 0)  # This raises if there are any.
        if view.pooled:
            rows = rows._replace(reward=self._tables[role].team_reward[rows.env, rows.slot])
            if isinstance(rows, Ended):
                entries[SELF] = ~(rows.terminated & has_teammate_of_role)
                rows = rows._replace(terminated=rows.terminated & ~has_teammate)
        return rows._replace(obs=rows.obs | entries)

    def teammate_actions(self, role: str, view: TeamView, rows: Deciding) -> Arrays:
        """Return the entries that hold the teammates' actions. Call it once all roles acted."""
        entries = {}
        for teammates in view.roles:
            if view.pooled and teammates.role in self._tables:
                slots, _ = self._find_teammates(role, rows, teammates.role, teammates.capacity)
                actions = self._tables[teammates.role].action
                entries[teammates.action] = actions[rows.env[:, None], slots]
        return entries

    def _find_teammates(
        self, role: str, rows: Deciding | Ended, other_role: str, capacity: int
    ) -> tuple[Array, Array]:
        """Return `capacity` slots of `other_role` for each agent, and which hold teammates."""
        is_teammate = self._tables[other_role].team[rows.env] == _team_ids(rows)[:, None]
        if other_role == role:
            is_teammate[np.arange(len(is_teammate)), rows.slot] = False
        counts = is_teammate.sum(axis=1, keepdims=True)
        if counts.max() > capacity:
            problem = (
                f"An agent of role {role!r} has {counts.max()} teammates of role {other_role!r}, "
                f"and its critic has room for {capacity}. "
                f"Raise roles.{role}.algorithm.max_teammates."
            )
            if rows.group is None or not capacity:
                raise InputError(problem)
            # A group may grow at any time, and a critic that reads a part of it is only noisier.
            warnings.warn(f"{problem} Until then it reads the first {capacity}.", stacklevel=1)
        columns = np.arange(capacity)
        slots = np.argsort(~is_teammate, axis=1, kind="stable").take(columns, axis=1, mode="clip")
        return slots, columns < counts

    def _store(self, reported: Sequence[tuple[str, Deciding | Ended]]) -> None:
        """Store the agents, and give each one its team's reward since it was last reported."""
        for role, rows in reported:
            self._tables[role].write(rows)
            teams = _team_ids(rows)
            self._team_totals = grow_to_fit(self._team_totals, teams)
            np.add.at(self._team_totals, (rows.env, teams), rows.reward - _group_reward(rows))
        for role, rows in reported:
            table = self._tables[role]
            agents = rows.env, rows.slot
            total = self._team_totals[rows.env, _team_ids(rows)]
            table.team_reward[agents] = total - table.team_total[agents] + _group_reward(rows)
            table.team_total[agents] = total

    def _agent_keys(self, rows: Deciding | Ended) -> Array:
        """Return one number for each pair of env and slot."""
        return rows.slot.astype(np.int64) * self._num_envs + rows.env


def _team_ids(rows: Deciding | Ended) -> Array:
    """Return for each agent a number that, in its env, only its teammates share."""
    if rows.group is not None:
        return rows.group
    return np.zeros_like(rows.env) if rows.team is None else rows.team


def _group_reward(rows: Deciding | Ended) -> Array | float:
    return 0.0 if rows.group_reward is None else rows.group_reward
