"""Chooses actions for one role's agents in a group of envs, and records their experience."""

from time import perf_counter
from typing import NamedTuple

import numpy as np

from podrace.config.policy_state import state_size
from podrace.core.actions import ActionDecoder, Decision
from podrace.core.episodes import EpisodeTracker
from podrace.core.learner import PolicyVersion
from podrace.core.matchups import LIVE, InferenceCost
from podrace.core.spaces import CACHED, HELD_NOISE, NOT_CACHED, Array, RoleSpec
from podrace.core.spans import current_timer
from podrace.core.steps import Agents, Deciding, Ended, select
from podrace.rollout.acting import ActingPolicy, Device
from podrace.rollout.agent_tables import RNNStateBuffer
from podrace.rollout.held_noise import HeldNoise
from podrace.rollout.policy_cache import PolicyCache
from podrace.rollout.policy_mapping import LEARNING, PolicyMapping, RowsByPolicy
from podrace.rollout.recorder import Recorder
from podrace.rollout.scripted_policy import ScriptedPolicy
from podrace.rollout.team_observations import TeamObservations

_NO_COST = InferenceCost()


class GroupContext(NamedTuple):
    """What the role runners of one group of envs share."""

    first_env: int
    num_envs: int
    policies: PolicyCache
    device: Device
    rng: np.random.Generator
    greedy: bool
    """Whether networks take their most likely actions."""
    explores: bool
    """Whether learning agents hold their noise. An evaluation samples as `Policy.act` does."""
    policy_mapping: PolicyMapping
    team_observations: TeamObservations | None


def _clock() -> float:
    """Return a time that stands still while this thread compiles, which is no cost of inference."""
    return perf_counter() - current_timer().compiling_s


class RoleRunner:
    """The part of an `EnvRunner` that serves one role.

    Only agents that are learning reach the recorder. The others cost only their inference.
    """

    def __init__(
        self, role: str, spec: RoleSpec, context: GroupContext, version: PolicyVersion
    ) -> None:
        self.role = role
        self.spec = spec
        self.decode = ActionDecoder(spec)
        self.episode_tracker = EpisodeTracker(context.first_env)
        self.deciding: Deciding | None = None
        """The agents that wait for actions."""
        self._rows_by_policy: RowsByPolicy = {}
        """Which rows of `deciding` each policy controls."""
        self._learning_rows: Deciding
        """The agents of `deciding` that are learning, with their RNN states attached."""
        self._context = context
        self._state_size = state_size(context.policies.role_settings.network(role), spec)
        self._team_view = context.policies.role_settings.team_view(role, spec)
        traits = context.policies.role_settings.traits(role)
        holds_noise = context.explores and traits.holds_noise(spec.continuous)
        self._held_noise = HeldNoise(spec, traits, context.num_envs) if holds_noise else None
        self._records_noise = holds_noise and traits.records_noise(spec.continuous)
        self._cache = context.policies.observation_caches.get(role) if context.explores else None
        self._rnn_states: dict[int, RNNStateBuffer] = {}
        """By size, because a frozen policy may have another network than the live one."""
        self._frozen_policies: dict[int, ActingPolicy | ScriptedPolicy] = {}
        self._learning_teams: frozenset[int] | None = None
        self._usual_batch_size = 0
        """That of the first batch. Inference runs this size without padding."""
        self.begin_round(version, 0)

    def begin_round(self, version: PolicyVersion, tick: int) -> None:
        """Switch to a new version.

        If other teams now learn, the open transitions are dropped, since nothing would close them.
        """
        context = self._context
        self._version = version
        self._live_policy = context.policies.live(self.role, self.spec, version, context.device)
        self._frozen_policies = {
            policy_id: policy
            for policy_id, policy in self._frozen_policies.items()
            if policy_id in version.matchups.frozen
        }
        self.inference_costs: dict[bool, InferenceCost] = {}
        """In this round, by whether the agents were learning."""
        learning_teams = context.policy_mapping.learning_teams(self.role)
        if learning_teams != self._learning_teams:
            self._learning_teams = learning_teams
            self.recorder = Recorder(context.first_env, self.spec.action_dims)
            if self.deciding is not None:
                self._assign_policies(self.deciding, tick)

    def abandon(self, envs: Array) -> None:
        self.deciding = None
        self.recorder.abandon(envs)
        self.episode_tracker.abandon(envs)
        for rnn_states in self._rnn_states.values():
            rnn_states.abandon(envs)

    def add_ended(self, rows: Ended, tick: int) -> None:
        rows_by_policy = self._context.policy_mapping.rows_by_policy(self.role, rows)
        self._context.policy_mapping.add_ended(self.role, rows)
        counted = np.zeros(len(rows.env), bool)
        for policy_id, indices in rows_by_policy.items():
            # An episode counts if its policy is LEARNING, LIVE or FIXED, whose ids are negative.
            counted[slice(None) if indices is None else indices] = policy_id < 0
        self.episode_tracker.add_ended(rows, tick, counted)
        if LEARNING in rows_by_policy:
            learning = select(rows, rows_by_policy[LEARNING])
            learning = self._with_rnn_state(learning, self._state_size)
            self.recorder.add_ended(self._for_learner(learning), tick)
        for rnn_states in self._rnn_states.values():
            rnn_states.reset(rows)

    def add_deciding(self, rows: Deciding, tick: int) -> None:
        self.episode_tracker.add_deciding(rows, tick)
        self._context.policy_mapping.add_deciding(self.role, rows)
        self._usual_batch_size = self._usual_batch_size or len(rows.env)
        self._assign_policies(rows, tick)

    def act(self) -> Array:
        """Return a sampled action for each agent in `deciding`, with one batch for each policy."""
        assert self.deciding is not None
        if len(self._rows_by_policy) == 1:
            return self._run_policy(next(iter(self._rows_by_policy)), self.deciding, None)
        action = np.empty((len(self.deciding.env), self.spec.action_dims))
        for policy_id, indices in self._rows_by_policy.items():
            action[indices] = self._run_policy(policy_id, self.deciding, indices)
        return action

    def record_teammate_actions(self) -> None:
        """Add teammates' actions to the recorded observations. Call it once all roles acted."""
        team_observations = self._context.team_observations
        if team_observations and self._team_view and LEARNING in self._rows_by_policy:
            self.recorder.update_obs(
                team_observations.teammate_actions(self.role, self._team_view, self._learning_rows)
            )

    def _assign_policies(self, rows: Deciding, tick: int) -> None:
        """Find which policy controls each agent, and open transitions for those that learn."""
        self.deciding = rows
        self._rows_by_policy = self._context.policy_mapping.rows_by_policy(self.role, rows)
        if LEARNING in self._rows_by_policy:
            learning = select(rows, self._rows_by_policy[LEARNING])
            self._learning_rows = self._with_rnn_state(learning, self._state_size)
            self.recorder.add_deciding(self._for_learner(self._learning_rows), tick)

    def _run_policy(self, policy_id: int, rows: Deciding, indices: Array | None) -> Array:
        context = self._context
        is_learning = policy_id == LEARNING
        policy = self._policy(policy_id)
        started = _clock()
        if isinstance(policy, ScriptedPolicy):
            action = policy.choose(select(rows, indices).obs, context.rng)
        else:
            rng = None if context.greedy else context.rng
            if is_learning:
                rows = self._learning_rows
                action, log_prob, state, cached = self._decide(policy, rows, rng)
                self.recorder.add_actions(action, log_prob, self._version.number)
                if cached is not None:
                    self.recorder.update_obs({CACHED: cached})
            else:
                rows = self._with_rnn_state(select(rows, indices), policy.state_size)
                action, state = policy.choose(rows.obs, rng, self._usual_batch_size)
            if state.shape[1]:
                self._rnn_states[state.shape[1]].store(rows, state)
        cost = self.inference_costs.get(is_learning, _NO_COST)
        self.inference_costs[is_learning] = cost.plus(len(action), _clock() - started)
        return action

    def _decide(
        self, policy: ActingPolicy, rows: Deciding, rng: np.random.Generator | None
    ) -> Decision:
        if self._held_noise is None or rng is None:
            return policy.decide(rows.obs, rng, self._usual_batch_size, None, self._cache)
        noise = self._held_noise.draw(rows.env, rows.slot, rng)
        decision = policy.decide(rows.obs, rng, self._usual_batch_size, noise.total, self._cache)
        if not self._records_noise:
            return decision
        self.recorder.update_obs({HELD_NOISE: noise.held})
        return decision._replace(log_prob=decision.log_prob + noise.log_prob_change)

    def _policy(self, policy_id: int) -> ActingPolicy | ScriptedPolicy:
        if policy_id in (LEARNING, LIVE):
            return self._live_policy
        if policy_id not in self._frozen_policies:
            player = self._version.matchups.frozen[policy_id][self.role]
            self._frozen_policies[policy_id] = self._context.policies.frozen(
                self.role, self.spec, player, self._context.device
            )
        return self._frozen_policies[policy_id]

    def _with_rnn_state(self, rows: Agents, size: int) -> Agents:
        if not size:
            return rows
        if size not in self._rnn_states:
            self._rnn_states[size] = RNNStateBuffer(self._context.num_envs, size)
        return self._rnn_states[size].attach(rows)

    def _for_learner(self, rows: Agents) -> Agents:
        """Add the entries that only the learner reads. Two are filled in when the agents act."""
        if self._cache is not None:
            rows = rows._replace(obs=rows.obs | {CACHED: np.full(len(rows.env), NOT_CACHED)})
        if self._records_noise:
            blank = np.zeros((len(rows.env), self.spec.continuous), np.float32)
            rows = rows._replace(obs=rows.obs | {HELD_NOISE: blank})
        team_observations = self._context.team_observations
        if team_observations and self._team_view:
            return team_observations.attach(self.role, self._team_view, rows)
        return rows
