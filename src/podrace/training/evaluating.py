"""Evaluation during a run, for any round runner."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from podrace.core.errors import PodraceError
from podrace.core.seeding import global_generators_restored
from podrace.core.spaces import Arrays
from podrace.core.steps import Env
from podrace.envs.source import EnvSource
from podrace.evaluation.evaluator import Evaluator
from podrace.evaluation.results import Evaluation
from podrace.planning.plan import Plan
from podrace.planning.sizing import evaluation_envs
from podrace.rollout.job import instance_ranges
from podrace.rollout.policy_cache import PolicyCache
from podrace.training.round_runner import EvaluationRequest, RunnerContext
from podrace.workers.in_process import InProcessSupervisor


def evaluation_instances(plan: Plan) -> list[range]:
    """Return the envs of each instance that evaluates."""
    factory = plan.source.factory
    count = evaluation_envs(plan.config, factory)
    return instance_ranges(count, count if factory.sized else plan.probe.width)


class SeparateEvaluationEnvs:
    """Envs that only evaluate, such as those of `eval.env`. They step in the trainer's process."""

    def __init__(self, context: RunnerContext, source: EnvSource) -> None:
        self._context = context
        self._source = replace(source, device=context.plan.devices.actors[0])
        self._supervisor = InProcessSupervisor(context.job.layout, context.reaper, context.on_hang)
        self._env: Env | None = None

    @classmethod
    def of(cls, context: RunnerContext) -> "SeparateEvaluationEnvs | None":
        """A cheap env would spend far longer on messages to a worker than on its steps."""
        plan, config = context.plan, context.plan.config
        source = plan.evaluation_source
        is_cheap = config.auto is not None and config.auto.step_cost == "low"
        may_be_here = config.layout.workers == config.layout.inference == "auto"
        if source is None and is_cheap and may_be_here and plan.layout.workers:
            source = None if config.layout.cluster else replace(plan.source, for_evaluation=True)
        return None if source is None else cls(context, source)

    @contextmanager
    def lend(self) -> Iterator[Env]:
        context = self._context
        with self._supervisor.running():
            if self._env is None:
                envs = range(evaluation_envs(context.plan.config, self._source.factory))
                seed = context.job.global_seed(envs, "evaluation global")
                heartbeat = self._supervisor.new_heartbeat()
                with global_generators_restored():
                    self._env = self._source.open(heartbeat, envs, seed, context.restart_budget)
            yield self._env

    def close(self) -> list[str]:
        """Return a message for what went wrong, if anything did."""
        try:
            with closing(self._supervisor), self._supervisor.running():
                if self._env is not None:
                    self._env.close()
        except PodraceError as error:
            return [str(error)]
        finally:
            self._source.factory.close()
        return []


def evaluate_weights(
    plan: Plan,
    env: Env,
    policies: PolicyCache,
    weights: dict[str, Arrays],
    request: EvaluationRequest | None,
) -> Evaluation | None:
    request = request or EvaluationRequest(plan.config.eval, plan.config.seed)
    evaluator = Evaluator(
        env=env,
        policies=policies,
        settings=request.settings,
        seed=request.seed,
        recorders=[request.recorder] if request.recorder else [],
        device=plan.devices.actors[0],
    )
    return evaluator.evaluate(
        weights,
        teams=plan.probe.teams,
        fixed_players=plan.fixed_players,
        opponents=plan.opponents,
        per_agent=plan.source.factory.many_matches,
    )
