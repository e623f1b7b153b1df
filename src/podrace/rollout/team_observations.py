"""The latest observation, action and earnings of every living agent, for a team's critic."""

import warnings
from collections.abc import Mapping

import numpy as np

from podrace.core.errors import InputError
from podrace.core.spaces import Array, Arrays, RoleSpec
from podrace.core.steps import Agents, Deciding, Ended, Matches, Report, select
from podrace.core.teammates import SELF, TeamView
from podrace.rollout.rnn_state import with_room

_NOBODY = -1


class _Bench:
    """One role's agents, by env and slot."""

    def __init__(self, envs: int, spec: RoleSpec) -> None:
        self.obs = {name: v[:, None] for name, v in spec.observation.empty(envs).items()}
        self.action = np.zeros((envs, 1, spec.action_dims), np.float32)
        self.team = np.full((envs, 1), _NOBODY)
        self.settled = np.zeros((envs, 1))
        """What its team had earned when it was last reported."""
        self.reward = np.zeros((envs, 1))
        """Its whole team's, between its last two reports."""

    def write(self, rows: Deciding | Ended) -> None:
        if rows.slot.max() >= self.team.shape[1]:
            self.obs = {name: with_room(values, rows.slot) for name, values in self.obs.items()}
            self.team = with_room(self.team, rows.slot, _NOBODY)
            self.action, self.settled, self.reward = (
                with_room(table, rows.slot) for table in (self.action, self.settled, self.reward)
            )
        for name, values in self.obs.items():
            values[rows.env, rows.slot] = rows.obs[name]
        self.team[rows.env, rows.slot] = _teams(rows)


class TeamObservations:
    """A step is heard in two parts, so that those who end see the match that they were in."""

    def __init__(self, envs: int) -> None:
        self._envs = envs
        self._benches: dict[str, _Bench] = {}
        self._earned = np.zeros((envs, 1))
        """The sum of each team's individual rewards."""
        self._newcomers: list[tuple[str, Deciding]] = []
        self._leavers: list[tuple[str, Ended]] = []

    def add_role(self, role: str, spec: RoleSpec) -> None:
        self._benches[role] = _Bench(self._envs, spec)

    def hear(self, reports: Mapping[str, Report], matches: Matches | None) -> None:
        """Take in the endings, and the agents whose episodes go on."""
        staying: list[tuple[str, Deciding | Ended]] = []
        for role, (ended, deciding) in reports.items():
            if ended is not None:
                self._leavers.append((role, ended))
            if deciding is None:
                continue
            fresh = np.zeros(len(deciding.env), bool)
            if matches is not None:
                fresh |= np.isin(deciding.env, matches.env)
            if deciding.group is not None:
                known = with_room(self._benches[role].team, deciding.slot, _NOBODY)
                fresh |= known[deciding.env, deciding.slot] == _NOBODY
            if ended is not None:
                fresh |= np.isin(self._keys(deciding), self._keys(ended))
            if fresh.any():
                self._newcomers.append((role, select(deciding, fresh)))
            if not fresh.all():
                staying.append((role, select(deciding, ~fresh if fresh.any() else None)))
        self._take_in([*self._leavers, *staying])
        for role, rows in self._leavers:
            self._benches[role].team[rows.env[rows.terminated], rows.slot[rows.terminated]] = (
                _NOBODY
            )

    def move_on(self) -> None:
        """Let the ended go, and take in those who follow them."""
        for role, rows in self._leavers:
            self._benches[role].team[rows.env, rows.slot] = _NOBODY
            self._benches[role].action[rows.env, rows.slot] = 0
        self._take_in([*self._newcomers])
        self._leavers, self._newcomers = [], []

    def abandon(self, envs: Array) -> None:
        for bench in self._benches.values():
            bench.team[envs], bench.action[envs] = _NOBODY, 0

    def acted(self, role: str, rows: Deciding, action: Array) -> None:
        self._benches[role].action[rows.env, rows.slot] = action

    def attach(self, role: str, view: TeamView, rows: Agents) -> Agents:
        """Add the teammates to each observation. Their actions are blank until `actions`."""
        extra, own = view.empty(len(rows.env)), np.zeros(len(rows.env), bool)
        anyone = own.copy()
        for mates in view.mates:
            if mates.role in self._benches:
                slots, present = self._find(role, rows, mates.role, mates.seats)
                extra[mates.present] = present
                for name, values in self._benches[mates.role].obs.items():
                    extra[mates.entry(name)] = values[rows.env[:, None], slots]
                anyone |= present[:, 0]
                own |= present[:, 0] & (mates.role == role)
        if all(mates.role != role for mates in view.mates):
            self._find(role, rows, role, 0)
        if view.pooled:
            rows = rows._replace(reward=self._benches[role].reward[rows.env, rows.slot])
            if isinstance(rows, Ended):
                extra[SELF] = ~(rows.terminated & own)
                rows = rows._replace(terminated=rows.terminated & ~anyone)
        return rows._replace(obs=rows.obs | extra)

    def actions(self, role: str, view: TeamView, rows: Deciding) -> Arrays:
        """Return the teammates' actions, once every role has acted."""
        return {
            mates.action: self._benches[mates.role].action[
                rows.env[:, None], self._find(role, rows, mates.role, mates.seats)[0]
            ]
            for mates in view.mates
            if view.pooled and mates.role in self._benches
        }

    def _find(
        self, role: str, rows: Deciding | Ended, other: str, seats: int
    ) -> tuple[Array, Array]:
        """Return the slots of each agent's teammates of role `other`, and which are real."""
        present = self._benches[other].team[rows.env] == _teams(rows)[:, None]
        if other == role:
            present[np.arange(len(present)), rows.slot] = False
        counts = present.sum(axis=1, keepdims=True)
        if counts.max() > seats:
            problem = (
                f"An agent of role {role!r} has {counts.max()} teammates of role {other!r}, and "
                f"its critic has room for {seats}. Raise roles.{role}.algorithm.max_teammates."
            )
            if rows.group is None or not seats:
                raise InputError(problem)
            # A group may grow at any time, and a critic that reads a part of it is only noisier.
            warnings.warn(f"{problem} Until then it reads the first {seats}.", stacklevel=1)
        places = np.arange(seats)
        slots = np.argsort(~present, axis=1, kind="stable").take(places, axis=1, mode="clip")
        return slots, places < counts

    def _take_in(self, reported: list[tuple[str, Deciding | Ended]]) -> None:
        for role, rows in reported:
            self._benches[role].write(rows)
            self._earned = with_room(self._earned, _teams(rows))
            np.add.at(self._earned, (rows.env, _teams(rows)), rows.reward - _shared(rows))
        for role, rows in reported:
            bench, earned = self._benches[role], self._earned[rows.env, _teams(rows)]
            at = rows.env, rows.slot
            bench.reward[at], bench.settled[at] = earned - bench.settled[at] + _shared(rows), earned

    def _keys(self, rows: Deciding | Ended) -> Array:
        return rows.slot.astype(np.int64) * self._envs + rows.env


def _teams(rows: Deciding | Ended) -> Array:
    if rows.group is not None:
        return rows.group
    return np.zeros_like(rows.env) if rows.team is None else rows.team


def _shared(rows: Deciding | Ended) -> Array | float:
    return 0.0 if rows.group_reward is None else rows.group_reward
