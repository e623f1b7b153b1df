"""The round runner in which rollout workers collect transitions and learners update on them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

import numpy as np

from podrace.core.errors import HostLost, NonFiniteError
from podrace.core.learner import Clock, PolicyVersion, RoleStates, clock_after_round
from podrace.core.spans import inclusive_span, span
from podrace.core.steps import Env, configure
from podrace.core.transitions import SAMPLED_ACTIONS, Round, Transitions
from podrace.distributed.host_checks import global_batch_size
from podrace.distributed.multi_host_placement import MultiHostPlacement
from podrace.evaluation.results import Evaluation
from podrace.planning.plan import Plan
from podrace.planning.sizing import ceil_div
from podrace.rollout.placements import PLACEMENTS, Placement, PlacementContext
from podrace.rollout.rollout_queue import RolloutQueue
from podrace.runs.checkpoints import SavedRole
from podrace.training.evaluating import (
    SeparateEvaluationEnvs,
    evaluate_weights,
    evaluation_instances,
)
from podrace.training.learner_group import LearnerGroup
from podrace.training.round_runner import (
    EvaluationRequest,
    ExperienceSummary,
    RoundResult,
    RunnerContext,
)

_LARGEST_LAG_COUNTED = 64
"""Transitions from older weights are counted with this lag."""


class ActorLearnerRunner:
    """A `RoundRunner` that takes a round from the rollout queue, learns, and publishes weights.

    The placement decides where the envs step. With several learner hosts, each has one of these.
    """

    def __init__(self, context: RunnerContext) -> None:
        self._context = context
        self.clock = context.start.clock(context.plan.config)
        self.can_save = False
        self._learners = LearnerGroup(context.plan, context.job)
        self._version = PolicyVersion(self.clock.version, {})
        self._evaluation_envs = SeparateEvaluationEnvs.of(context)
        self._rollout_queue = _make_rollout_queue(context.plan, self.clock)
        self.placement = _make_placement(context, self._rollout_queue)
        self.placement.policies.observation_caches = self._learners.observation_caches

    @property
    def roles(self) -> list[str]:
        return self._learners.roles

    def restore(self) -> None:
        with self._changing_learners():
            self._learners.restore(self._context.start, self._context.run)
            self._publish(None)

    def open(self) -> None:
        self.placement.open()

    def run_round(self) -> RoundResult:
        with self._context.interrupts.allowed():
            rollout, queue_metrics = self.placement.collect()
            collected = rollout.round
            with span("log"):
                self._context.on_restarts(collected.restarts)
                experience = {
                    role: _summarise(transitions, self.clock.version)
                    for role, transitions in collected.transitions.items()
                }
        with span("learn"):
            self._learners.add_roles(collected.roles)  # If it refuses a role, nothing has changed.
        with self._changing_learners():
            with span("learn"):
                learner_metrics = self._learners.learn(collected.transitions, self.clock)
            self.clock = clock_after_round(self.clock, collected.env_steps)
            self._publish(collected)
        return RoundResult(
            env_steps=collected.env_steps,
            new_roles=collected.roles,
            transition_counts={role: collected.count(role) for role in collected.transitions},
            experience=experience,
            episodes=collected.episodes,
            learner_metrics=learner_metrics,
            runner_metrics=queue_metrics,
            outliers=self._learners.take_outliers(),
            env_statistics=collected.statistics,
            match_reports=collected.plays,
            spans=[*rollout.actors, *rollout.env_workers],
        )

    def evaluate(self, request: EvaluationRequest | None = None) -> Evaluation | None:
        """Evaluate on envs that no training round touches."""
        plan, version = self._context.plan, self._version
        lent: AbstractContextManager[Env]
        if self._evaluation_envs:
            lent = self._evaluation_envs.lend()
        else:
            lent = self.placement.separate_envs(evaluation_instances(plan))
        with inclusive_span("evaluate"), lent as env:
            configure(env, version.lesson.samplers)
            if not version.weights:
                return None
            return evaluate_weights(plan, env, self.placement.policies, version.weights, request)

    def stop_learning(self, roles: Iterable[str]) -> None:
        self._learners.finished_roles.update(roles)

    def learner_states(self) -> Callable[[], dict[str, SavedRole]]:
        return self._learners.save_later()

    def save_replay_buffers(self) -> None:
        self._learners.save_replay_buffers(self._context.run)

    def close(self, grace_s: float) -> list[str]:
        problems = self.placement.close(grace_s)
        self._learners.close()
        if self._evaluation_envs:
            problems += self._evaluation_envs.close()
        return problems

    @contextmanager
    def _changing_learners(self) -> Iterator[None]:
        """Forbid saving during the block, and after it too if it fails halfway."""
        could_save, self.can_save = self.can_save, False
        try:
            yield
        except (NonFiniteError, HostLost):  # A learner raises these before it changes its state.
            self.can_save = could_save
            raise
        self.can_save = True

    def _publish(self, collected: Round | None) -> None:
        """Send the next version to the rollout workers. `collected` is None for the first one."""
        with span("transfer"):
            # A role that had nothing to learn from keeps its arrays, so they are not sent again.
            weights = dict(self._version.weights)
            for role in self._learners.learners:
                if role not in weights or collected is None or role in collected.transitions:
                    weights[role] = self._learners.acting_state(role)
            finished_roles = frozenset(self._learners.finished_roles)
            role_states = RoleStates(self._learners.specs, weights, finished_roles)
            matchups = self._context.matchmaker.next_matchups(collected, self.clock, role_states)
            lesson = self._context.lessons.next_lesson(collected, self.clock)
            self._version = PolicyVersion(self.clock.version, weights, matchups, lesson)
            self._rollout_queue.publish(self._version)


def _summarise(transitions: Transitions, version: int) -> ExperienceSummary:
    """`version` is the newest one when the transitions reach the learner."""
    lags = np.minimum(version - transitions.version, _LARGEST_LAG_COUNTED)
    stride = 1 + len(transitions) // SAMPLED_ACTIONS
    return ExperienceSummary(
        transitions=len(transitions),
        lag_counts={lag: count for lag, count in enumerate(np.bincount(lags).tolist()) if count},
        reward_range=np.array([transitions.reward.min(), transitions.reward.max()]),
        action_sample=transitions.action[::stride].copy(),
    )


def _make_rollout_queue(plan: Plan, clock: Clock) -> RolloutQueue:
    config = plan.config
    round_steps = plan.envs * config.rollout.length
    rounds_left = ceil_div(clock.total_env_steps - clock.env_steps, round_steps)
    rounds = range(clock.version, clock.version + rounds_left)
    return RolloutQueue(config.rollout, round_steps // config.layout.learners, rounds)


def _make_placement(context: RunnerContext, rollout_queue: RolloutQueue) -> Placement:
    """Put the rollout workers where the plan says: here, on a cluster, or on each learner host."""
    plan, machines = context.plan, context.plan.machines
    placement_context = PlacementContext(
        layout=plan.layout,
        job=context.job,
        source=plan.source,
        devices=plan.devices.actors,
        rollout_queue=rollout_queue,
        reaper=context.reaper,
        last_words=context.on_hang,
        restarts=context.restart_budget,
    )
    if machines.cluster and machines.code_bundle:
        from podrace.distributed.ray_cluster.placement import RayPlacement

        return RayPlacement(placement_context, machines.cluster, machines.code_bundle)
    make_local = PLACEMENTS[plan.layout.placement]
    if machines.peers is None:
        return make_local(placement_context)

    hosts, groups = plan.config.layout.learners, context.job.groups
    groups_per_host = len(groups) // hosts
    first = machines.peers.rank * groups_per_host
    own_job = context.job.only(groups[first : first + groups_per_host])
    own_context = placement_context._replace(job=own_job)
    (role,) = plan.probe.roles
    batch_share = global_batch_size(plan.config, plan.probe) // hosts
    return MultiHostPlacement(
        own_context, make_local(own_context), machines.peers, role, batch_share
    )
