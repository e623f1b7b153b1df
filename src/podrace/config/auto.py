"""The `auto` section, which a run has if podrace chose its learner."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

from podrace.config.values import OneOrMore, Section

AUTO = "auto"
"""The algorithm's name that leaves the choice to podrace."""
CHOSEN_ALGORITHMS = "ppo", "poca", "fast_sac", "dqn"
LEARNER_SECTIONS = "algorithm", "network", "rollout"
"""The sections that podrace fills in, and replaces when it changes the learner."""

StepCost = Literal["low", "medium", "high"]


class AutoConfig(Section):
    """The `auto` section."""

    adapt: bool = True
    """[Change the learner](auto.md#when-learning-stalls) when its progress stalls."""
    evaluate: bool = True
    """Judge the target by [fresh episodes](auto.md#the-policy-that-you-would-deploy) of the
    deterministic policy. It is off if you set `stop.window`."""
    step_cost: Literal["auto", StepCost] = "auto"
    """What one decision costs the env: `low` is under 1 ms, and `high` is over 6 ms. `auto`
    measures it."""
    held: Annotated[tuple[str, ...], OneOrMore] = ()
    """The settings that no change may touch, such as `algorithm.gamma`. Those that you set under
    `algorithm`, `network` and `rollout` are added."""


def with_written_names(held: Iterable[str], written: Mapping[str, Any]) -> tuple[str, ...]:
    """Add the dotted names of the learner's settings in `written` to those that are held."""
    names = [
        f"{section}.{key}"
        for section in LEARNER_SECTIONS
        for key in written.get(section, ())
        if key != "name"
    ]
    return tuple(dict.fromkeys([*held, *names]))
