"""One role's agents in a group of envs: who acts for them, and what is kept of it."""

from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from podrace.core.actions import ActionDecoder
from podrace.core.learner import PolicyVersion
from podrace.core.matchups import LIVE, InferenceCost
from podrace.core.spaces import Array, RoleSpec
from podrace.core.spans import current_timer
from podrace.core.steps import Agents, Deciding, Ended, select
from podrace.nets.inference import Inference
from podrace.rollout.episodes import EpisodeTracker
from podrace.rollout.policy_cache import PolicyCache
from podrace.rollout.policy_mapping import LEARNING, Parts, PolicyMapping
from podrace.rollout.recorder import Recorder
from podrace.rollout.rnn_state import RNNStateBuffer
from podrace.rollout.scripted_policy import ScriptedPolicy
from podrace.rollout.team_observations import TeamObservations


class Stage(NamedTuple):
    """What the casts of one group share."""

    first_env: int
    envs: int
    policies: PolicyCache
    device: Any
    rng: np.random.Generator
    greedy: bool
    """Whether networks take their most likely actions."""
    seating: PolicyMapping
    team_observations: TeamObservations | None


def _clock() -> float:
    """It stands still while this thread compiles, which is no cost of a decision."""
    return perf_counter() - current_timer().compiling_s


class RoleRunner:
    """Only agents that are learning reach the recorder. The rest cost their inference alone."""

    def __init__(self, role: str, spec: RoleSpec, stage: Stage, version: PolicyVersion) -> None:
        self.role, self.spec, self._stage = role, spec, stage
        self.decode, self.books = ActionDecoder(spec), EpisodeTracker(stage.first_env)
        self.waiting: Deciding | None = None
        self._state_size = stage.policies.role_settings.network(role).state_size
        self._view = stage.policies.role_settings.team_view(role, spec)
        self._recalls: dict[int, RNNStateBuffer] = {}
        self._frozen: dict[int, Inference | ScriptedPolicy] = {}
        self._learning_teams: frozenset[int] | None = None
        self._usual_rows = 0
        self.begin(version, 0)

    def begin(self, version: PolicyVersion, tick: int) -> None:
        """A change of turn drops the open transitions, which nobody would close."""
        stage, self._version = self._stage, version
        self._live = stage.policies.live(self.role, self.spec, version, stage.device)
        self._frozen = {n: it for n, it in self._frozen.items() if n in version.matchups.frozen}
        self.effort: dict[tuple[str, bool], InferenceCost] = {}
        if (teams := stage.seating.learning_teams(self.role)) != self._learning_teams:
            self._learning_teams = teams
            self.recorder = Recorder(stage.first_env, self.spec.action_dims)
            if self.waiting is not None:
                self._sort(self.waiting, tick)

    def abandon(self, envs: Array) -> None:
        self.waiting = None
        self.recorder.abandon(envs)
        self.books.abandon(envs)
        for recall in self._recalls.values():
            recall.abandon(envs)

    def ended(self, rows: Ended, tick: int) -> None:
        parts = self._stage.seating.split(self.role, rows)
        self._stage.seating.leave(self.role, rows)
        counted = np.zeros(len(rows.env), bool)
        for controller, which in parts.items():
            counted[slice(None) if which is None else which] = controller < 0
        self.books.ended(rows, tick, counted)
        if LEARNING in parts:
            learning = self._with_memory(select(rows, parts[LEARNING]), self._state_size)
            self.recorder.ended(self._with_team(learning), tick)
        for recall in self._recalls.values():
            recall.wipe(rows)

    def asked(self, rows: Deciding, tick: int) -> None:
        self.books.asked(rows, tick)
        self._stage.seating.enter(self.role, rows)
        self._usual_rows = self._usual_rows or len(rows.env)
        self._sort(rows, tick)

    def act(self) -> Array:
        """Return a sampled action for each agent that is `waiting`, in one batch a controller."""
        assert self.waiting is not None
        if len(self._parts) == 1:
            return self._choose(next(iter(self._parts)), self.waiting, None)
        action = np.empty((len(self.waiting.env), self.spec.action_dims))
        for controller, which in self._parts.items():
            action[which] = self._choose(controller, self.waiting, which)
        return action

    def note_teammates(self) -> None:
        team_observations = self._stage.team_observations
        if team_observations and self._view and LEARNING in self._parts:
            self.recorder.amend(team_observations.actions(self.role, self._view, self._learning))

    def _sort(self, rows: Deciding, tick: int) -> None:
        self.waiting = rows
        self._parts: Parts = self._stage.seating.split(self.role, rows)
        if LEARNING in self._parts:
            learning = select(rows, self._parts[LEARNING])
            self._learning = self._with_memory(learning, self._state_size)
            self.recorder.asked(self._with_team(self._learning), tick)

    def _choose(self, controller: int, rows: Deciding, which: Array | None) -> Array:
        stage, learning = self._stage, controller == LEARNING
        player = self._player(controller)
        started, rng = _clock(), None if stage.greedy else stage.rng
        if isinstance(player, ScriptedPolicy):
            action = player.choose(select(rows, which).obs, stage.rng)
        else:
            if learning:
                rows = self._learning
                action, log_prob, state = player.decide(rows.obs, rng, self._usual_rows)
                self.recorder.acted(action, log_prob, self._version.number)
            else:
                rows = self._with_memory(select(rows, which), player.state_size)
                action, state = player.choose(rows.obs, rng, self._usual_rows)
            if state.shape[1]:
                self._recalls[state.shape[1]].remember(rows, state)
        effort = self.effort.get(key := (self.role, learning), InferenceCost())
        self.effort[key] = effort.plus(len(action), _clock() - started)
        return action

    def _player(self, controller: int) -> Inference | ScriptedPolicy:
        if controller in (LEARNING, LIVE):
            return self._live
        if controller not in self._frozen:
            stage, player = self._stage, self._version.matchups.frozen[controller][self.role]
            ready = stage.policies.frozen(self.role, self.spec, player, stage.device)
            self._frozen[controller] = ready
        return self._frozen[controller]

    def _with_memory(self, rows: Agents, size: int) -> Agents:
        if size and size not in self._recalls:
            self._recalls[size] = RNNStateBuffer(self._stage.envs, size)
        return self._recalls[size].attach(rows) if size else rows

    def _with_team(self, rows: Agents) -> Agents:
        team_observations = self._stage.team_observations
        return (
            team_observations.attach(self.role, self._view, rows)
            if team_observations and self._view
            else rows
        )
