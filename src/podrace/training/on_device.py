"""The round runner for envs written in JAX, whose rounds never leave the device."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from podrace.algorithms.base import LearnerProgress, learner_at, progress_of
from podrace.algorithms.off_policy import OffPolicy, off_policy_parts
from podrace.algorithms.on_policy import OnPolicy, on_policy_parts
from podrace.anakin.learner import DeviceLearner
from podrace.anakin.policy_gradient import DevicePolicyGradient
from podrace.anakin.replay_learner import DeviceReplayLearner
from podrace.anakin.rounds import DeviceRounds
from podrace.core.heartbeat import Heartbeat
from podrace.core.learner import clock_after_round
from podrace.core.spans import inclusive_span, span
from podrace.core.steps import SOLE_ROLE
from podrace.evaluation.results import Evaluation
from podrace.runs.checkpoints import SavedRole
from podrace.training.evaluating import SeparateEvaluationEnvs, evaluate_weights
from podrace.training.learner_group import LearnerGroup
from podrace.training.round_runner import (
    EvaluationRequest,
    ExperienceSummary,
    RoundResult,
    RunnerContext,
)


class OnDeviceRunner:
    """A `RoundRunner` around `DeviceRounds`. The host's learner only restores and saves."""

    def __init__(self, context: RunnerContext) -> None:
        self._context = context
        self._plan = context.plan
        self.clock = context.start.clock(context.plan.config)
        self.can_save = False
        self._learners = LearnerGroup(context.plan, context.job)
        self._policies = context.job.policies()
        self._rounds: DeviceRounds | None = None
        source = context.plan.evaluation_source or replace(context.plan.source, for_evaluation=True)
        self._evaluation_envs = SeparateEvaluationEnvs(context, source)
        self._new_roles = context.plan.probe.roles

    @property
    def roles(self) -> list[str]:
        return self._learners.roles

    def restore(self) -> None:
        self._learners.restore(self._context.start, self._context.run)
        learner = self._learners.learners[SOLE_ROLE]
        assert isinstance(learner, OnPolicy | OffPolicy)
        self._learner = learner
        self._progress: Callable[[], LearnerProgress] = lambda: progress_of(learner)
        self.can_save = True

    def open(self) -> None:
        plan = self._plan
        self._rounds = DeviceRounds(
            config=plan.config,
            env=plan.source.open_compiled(Heartbeat(), range(plan.envs)),
            learner=self._make_device_learner(),
            progress=self._progress(),
            clock=self.clock,
            streams=self._context.job.streams,
            rounds_per_call=plan.facts.rounds_per_call,
        )

    def run_round(self) -> RoundResult:
        assert self._rounds is not None
        with self._context.interrupts.allowed():
            self._rounds.wait()
        with span("log"):
            result = self._rounds.take(self.clock)
        steps = self._plan.envs * self._plan.config.rollout.length
        self._progress = result.progress
        self.clock = clock_after_round(self.clock, steps)
        metrics = result.learner_metrics
        if isinstance(self._learner, OnPolicy):
            metrics |= {"lag": float(result.lag), "max_lag": result.lag}
        experience = ExperienceSummary(
            transitions=steps,
            lag_counts={result.lag: steps},
            reward_range=result.reward_range,
            action_sample=result.action_sample,
        )
        new_roles, self._new_roles = self._new_roles, {}
        return RoundResult(
            env_steps=steps,
            new_roles=new_roles,
            transition_counts={SOLE_ROLE: steps},
            experience={SOLE_ROLE: experience},
            episodes={SOLE_ROLE: result.episodes} if len(result.episodes) else {},
            learner_metrics={SOLE_ROLE: metrics},
            runner_metrics=result.metrics,
            outliers={SOLE_ROLE: result.outliers},
            spans=result.spans,
        )

    def evaluate(self, request: EvaluationRequest | None = None) -> Evaluation | None:
        plan = self._plan
        with inclusive_span("evaluate"), self._evaluation_envs.lend() as env:
            weights = {SOLE_ROLE: learner_at(self._learner, self._progress()).acting_state()}
            return evaluate_weights(plan, env, self._policies, weights, request)

    def stop_learning(self, roles: Iterable[str]) -> None:
        """There is one role, so the run ends when it has finished."""

    def learner_states(self) -> Callable[[], dict[str, SavedRole]]:
        progress = self._progress

        def fetch() -> dict[str, SavedRole]:
            state = learner_at(self._learner, progress()).save()
            return {SOLE_ROLE: self._learners.saved_role(SOLE_ROLE, state)}

        return fetch

    def save_replay_buffers(self) -> None:
        """A run with `save_replay` has another runner."""

    def close(self, grace_s: float) -> list[str]:
        rounds, self._rounds = self._rounds, None
        if rounds is not None:
            rounds.close()
        return self._evaluation_envs.close()

    def _make_device_learner(self) -> DeviceLearner:
        learner, plan = self._learner, self._plan
        length = plan.config.rollout.length
        model_spec = self._learners.model_spec(SOLE_ROLE, plan.probe.roles[SOLE_ROLE])
        if isinstance(learner, OnPolicy):
            return DevicePolicyGradient(on_policy_parts(learner), model_spec, plan.envs * length)
        return DeviceReplayLearner(
            off_policy_parts(learner), model_spec, learner.settings, plan.envs, length
        )
