"""Evaluation during a run, on envs that no training round touches."""

from podrace.api.assessment import Evaluation, assess
from podrace.api.planning import Plan
from podrace.api.sizing import evaluation_envs
from podrace.core.learner import Version
from podrace.core.spans import whole_span
from podrace.core.steps import configure
from podrace.runtime.evaluation import Court
from podrace.runtime.job import instances
from podrace.runtime.placements import Placement


def examine(plan: Plan, placement: Placement, version: Version) -> Evaluation | None:
    """Returns None if no learning role has appeared."""
    config, factory = plan.config, plan.source.factory
    count = evaluation_envs(config, factory)
    width = count if factory.sized else plan.probe.width
    with whole_span("evaluate"), placement.separate_envs(instances(count, width)) as env:
        configure(env, version.lesson.samplers)
        court = Court(env, placement.policies, config.eval, config.seed, plan.devices.actors[0])
        cast = plan.probe.teams, plan.fixed, plan.opponents, factory.crowded
        return assess(court, version.weights, *cast) if version.weights else None
