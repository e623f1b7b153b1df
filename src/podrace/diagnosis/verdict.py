"""Says in a sentence or two how learning is going."""

from typing import Literal, NamedTuple

from podrace.config.traits import Traits
from podrace.diagnosis.return_curve import ReturnCurve
from podrace.diagnosis.stall_causes import Cause

State = Literal["unknown", "improving", "solved", "stalled", "levelled_off"]

_PATIENCE_UPDATES = 100
_PATIENCE_GRADIENT_STEPS = 15_000
_FEWEST_TRANSITIONS = 20_000
"""However often they are replayed. On a slow env, a needless new start costs the most."""
USUAL_PATIENCE = 200_000
"""In env steps, for a learner of which nothing is known."""
_FEWEST_EPISODES = 40
_MOST_PATIENCE = 10_000_000


class Verdict(NamedTuple):
    """The fields are those of `learning` in summary.json."""

    state: State
    text: str
    target: float | None = None
    cause: str | None = None


RIVALS = Verdict(
    "unknown", "The teams play each other, so their returns do not show progress. See the ratings."
)


def patience_steps(traits: Traits, round_steps: int, agents: int) -> int:
    """Return the env steps before which a flat curve is no sign of a stall."""
    if traits.updates_per_transition:
        transitions = _PATIENCE_GRADIENT_STEPS / traits.updates_per_transition
        steps = max(transitions, _FEWEST_TRANSITIONS) / agents
    else:
        steps = _PATIENCE_UPDATES * max(1024, (traits.batch_size or 0) / agents, round_steps)
    return round(min(steps, _MOST_PATIENCE))


def has_stalled(
    curve: ReturnCurve,
    env_steps: int,
    target: float | None,
    patience: int,
    *,
    for_long: bool = False,
) -> bool:
    """A stall is no gain in the last half of a learner's life, and a long one in two thirds."""
    age = env_steps - curve.first_step
    if age < patience * (2 if for_long else 1) or curve.episodes < _FEWEST_EPISODES:
        return False
    return curve.trend(env_steps, target, 2 / 3 if for_long else 1 / 2) == "flat"


def has_learned(curve: ReturnCurve, env_steps: int) -> bool:
    first, best = curve.first, curve.best(env_steps)
    return best.value - first.value > max(3 * (first.error + best.error), 1e-9)


def judge(
    curve: ReturnCurve,
    env_steps: int,
    target: float | None,
    patience: int,
    cause: Cause | None,
    *,
    is_near_target: bool = False,
) -> Verdict:
    """Judge a run that has not been found to be solved. `cause` is for use if it has stalled.

    The last part of the way is slow and noisy, so near the target only a long stall counts.
    """
    if not curve.episodes:
        return Verdict("unknown", "No episode has ended, so it is too early to judge.", target)
    first, recent = curve.first.value, curve.recent.value
    wanted = "" if target is None else f", and the target is {target:,.5g}"
    if not has_stalled(curve, env_steps, target, patience, for_long=is_near_target):
        if curve.trend(env_steps, target) == "rising" and recent > first:
            text = f"Improving: the return has risen from {first:,.4g} to {recent:,.4g}{wanted}."
            return Verdict("improving", text, target)
        text = f"No clear trend yet: the return is {recent:,.4g}, from {first:,.4g}{wanted}."
        return Verdict("unknown", text, target)

    half = f"{(env_steps - curve.first_step) // 2:,} steps"
    best = curve.best(env_steps).value
    is_near_best = recent >= best - 0.25 * (best - first)
    if target is None and is_near_best and has_learned(curve, env_steps):
        text = (
            f"Levelled off: the return rose from {first:,.4g} to {recent:,.4g}, and has not gained "
            f"in {half}. With no target, that may be as good as it gets."
        )
        return Verdict("levelled_off", text)
    fall = f", down from {best:,.4g}" if has_learned(curve, env_steps) and not is_near_best else ""
    text = f"Stalled: the return is {recent:,.4g}{fall}{wanted}. It has not gained in {half}."
    if cause:
        text += f" The likely cause is that {cause.text}. Try {cause.remedy}."
    return Verdict("stalled", text, target, cause and cause.kind)
