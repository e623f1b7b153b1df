"""Evaluation during a run, for any round runner."""

from podrace.core.spaces import Arrays
from podrace.core.steps import Env
from podrace.evaluation.evaluator import Evaluator
from podrace.evaluation.results import Evaluation
from podrace.planning.plan import Plan
from podrace.planning.sizing import evaluation_envs
from podrace.rollout.job import instance_ranges
from podrace.rollout.policy_cache import PolicyCache


def evaluation_instances(plan: Plan) -> list[range]:
    """Return the envs of each instance that evaluates."""
    factory = plan.source.factory
    count = evaluation_envs(plan.config, factory)
    return instance_ranges(count, count if factory.sized else plan.probe.width)


def evaluate_weights(
    plan: Plan, env: Env, policies: PolicyCache, weights: dict[str, Arrays]
) -> Evaluation | None:
    evaluator = Evaluator(
        env=env,
        policies=policies,
        settings=plan.config.eval,
        seed=plan.config.seed,
        device=plan.devices.actors[0],
    )
    return evaluator.evaluate(
        weights,
        teams=plan.probe.teams,
        fixed_players=plan.fixed_players,
        opponents=plan.opponents,
        per_agent=plan.source.factory.many_matches,
    )
