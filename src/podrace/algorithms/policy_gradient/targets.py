"""Turns a batch's rewards and values into advantages and critic targets."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from podrace.algorithms.base import Knobs, Metrics
from podrace.algorithms.policy_gradient.critic_heads import (
    RewardHeads,
    join_heads,
    rescale,
    select_head,
)
from podrace.algorithms.policy_gradient.objective import Estimate, Objective, Trace, kl_estimate
from podrace.algorithms.returns import explained_variance
from podrace.nets.model import CriticParams


class Outcomes(NamedTuple):
    """The narrow columns of a batch. Every device holds all their rows."""

    reward: Any
    terminated: Any
    cut: Any
    cut_value: Any
    """Where `cut` is true, the value of the observation that the transition led to."""
    trace_end: Any
    """True where a return stops looking ahead: at every cut, and at the horizon."""


class Targets(NamedTuple):
    estimate: Estimate
    critic: Any
    """The `CriticParams`, if any, with their scale moved toward that of the targets."""
    metrics: Metrics


def compute_targets(
    objective: Objective,
    heads: RewardHeads,
    critic: CriticParams | None,
    outcomes: Outcomes,
    log_importance: Array,
    predictions: list[Array],
    knobs: Knobs,
) -> Targets:
    """Apply the objective to each reward, with that reward's discount. Advantages are averaged.

    `predictions` holds the critic's values, and then its baselines if it has any.
    """
    if not heads.signals:
        return _for_one_reward(objective, critic, outcomes, log_importance, predictions, knobs)
    assert critic is not None
    prefixes = "", *(f"{name}_" for name in heads.signals)
    results = []
    metrics: Metrics = {}
    for index, (prefix, endless) in enumerate(zip(prefixes, (False, *heads.endless), strict=True)):
        head_outcomes = outcomes._replace(
            reward=outcomes.reward[:, index],
            terminated=outcomes.terminated & (not endless),
            cut_value=outcomes.cut_value[:, index],
        )
        head_predictions = [prediction[:, index] for prediction in predictions]
        result = _for_one_reward(
            objective,
            select_head(critic, index),
            head_outcomes,
            log_importance,
            head_predictions,
            {**knobs, "gamma": knobs[f"{prefix}gamma"]},
        )
        results.append(result)
        metrics |= {prefix + name: value for name, value in result.metrics.items()}
    metrics["explained_variance"] = results[heads.first_used].metrics["explained_variance"]
    estimate = Estimate(
        advantage=heads.mean(jnp.stack([result.estimate.advantage for result in results], axis=1)),
        weight=results[0].estimate.weight,
        target=jnp.stack([result.estimate.target for result in results], axis=1),
    )
    return Targets(estimate, join_heads([result.critic for result in results], jnp), metrics)


def _for_one_reward(
    objective: Objective,
    critic: CriticParams | None,
    outcomes: Outcomes,
    log_importance: Array,
    predictions: list[Array],
    knobs: Knobs,
) -> Targets:
    value, *baselines = predictions
    xp: Any = value.__array_namespace__()
    trace = Trace(
        reward=outcomes.reward,
        value=value,
        next_value=xp.where(outcomes.cut, outcomes.cut_value, xp.roll(value, -1)),
        terminated=outcomes.terminated,
        cut=outcomes.trace_end,
        importance=xp.exp(log_importance),
        baseline=baselines[0] if baselines else None,
    )
    estimate = objective.estimate(trace, knobs)

    metrics = {"behaviour_kl": kl_estimate(log_importance).mean()}
    if critic is not None:
        metrics["explained_variance"] = explained_variance(estimate.target, value)
        metrics["value"] = value.mean()
        if trace.baseline is not None:
            metrics["baseline"] = trace.baseline.mean()
        critic = rescale(critic, estimate.target, knobs["return_share"])
    return Targets(estimate, critic, metrics)
