"""Evaluation during a run, on envs that no training round touches."""

from podrace.core.learner import PolicyVersion
from podrace.core.spans import whole_span
from podrace.core.steps import configure
from podrace.evaluation.evaluator import Evaluator
from podrace.evaluation.results import Evaluation, assess
from podrace.planning.plan import Plan
from podrace.planning.sizing import evaluation_envs
from podrace.rollout.job import instances
from podrace.rollout.placements import Placement


def evaluate_during_training(
    plan: Plan, placement: Placement, version: PolicyVersion
) -> Evaluation | None:
    """Returns None if no learning role has appeared."""
    config, factory = plan.config, plan.source.factory
    count = evaluation_envs(config, factory)
    width = count if factory.sized else plan.probe.width
    with whole_span("evaluate"), placement.separate_envs(instances(count, width)) as env:
        configure(env, version.lesson.samplers)
        evaluator = Evaluator(
            env, placement.policies, config.eval, config.seed, plan.devices.actors[0]
        )
        cast = plan.probe.teams, plan.fixed, plan.opponents, factory.crowded
        return assess(evaluator, version.weights, *cast) if version.weights else None
