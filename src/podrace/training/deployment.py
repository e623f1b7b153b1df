"""Warnings, at a run's end, that the policy which users would load is not its best."""

import math
from collections.abc import Iterator

from podrace.core.errors import shell_quote
from podrace.diagnosis.return_curve import Mean
from podrace.training.state import RunState

_LEAST_SHARE_LOST = 0.01
"""Of what was learned."""
_LEAST_SHARE_OF_RETURN = 0.1


def deployment_warnings(state: RunState) -> Iterator[tuple[str, str]]:
    """Yield the kind and the message of each."""
    curve, deployed = state.watch.curve, _deployed_mean(state)
    if deployed is None or not curve.episodes:
        return
    sampled = curve.recent
    least = max(
        _LEAST_SHARE_LOST * abs(sampled.value - curve.first.value),
        _LEAST_SHARE_OF_RETURN * abs(sampled.value),
        2 * math.hypot(sampled.error, deployed.error),
    )
    if not state.plan.config.eval.stochastic and sampled.value - deployed.value > least:
        yield (
            "deterministic_worse",
            f"The deterministic policy averages {deployed.value:,.4g}, and the sampled one "
            f"{sampled.value:,.4g}. Deploy it with act(obs, deterministic=False), and evaluate it "
            "with --stochastic.",
        )
    best, changes = state.saver.best, state.watch.changes
    is_earlier_learner = best and changes and best["env_steps"] <= changes[-1].env_steps
    if best and is_earlier_learner:
        yield (
            "earlier_learner_better",
            f"An earlier learner did better than the last, with {best['value']:,.4g}. To use it: "
            f"podrace eval {shell_quote(state.run)} --checkpoint best",
        )


def _deployed_mean(state: RunState) -> Mean | None:
    """Return the latest score of the deterministic policy, unless it played other episodes."""
    settings, scorer = state.plan.config.eval, state.watch.scorer
    if settings.env or settings.against:
        return None
    if scorer and scorer.latest:
        return Mean(scorer.latest.mean_return, scorer.latest.error)
    if scores := state.evaluation:
        return Mean(scores["mean_return"], scores["std_return"] / math.sqrt(scores["episodes"]))
    return None
