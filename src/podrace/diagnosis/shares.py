"""Divides the wall clock among its causes."""

from collections.abc import Mapping, Sequence

from podrace.core.spans import Kind, Spans

_STAGES = {
    "env": ("env",),
    "inference": ("inference", "record"),
    "learner": ("learn",),
    "transfer": ("transfer",),
}
_WAITS: tuple[Kind, ...] = ("wait_actors", "wait_weights")
"""The main thread has the second only when it is an actor too."""


def wall_clock(main: Spans, actors: Sequence[Spans], *, first: bool) -> dict[str, float]:
    """Return one round's seconds by kind. They sum to the main thread's.

    Its wait for the actors is put down to what the busiest of them was doing. If it waited longer
    than that one worked, the rest was spent in moving the round, or in the `first`, in starting.
    """
    seconds: dict[str, float] = {kind: s for kind, s in main.wall.items() if kind not in _WAITS}
    waited = sum(main.wall.get(kind, 0.0) for kind in _WAITS)
    working = [{k: s for k, s in spans.wall.items() if k != "wait_weights"} for spans in actors]
    busiest = max(working, key=lambda kinds: sum(kinds.values()), default={})
    worked = sum(busiest.values())
    for kind, spent in busiest.items():
        seconds[kind] = seconds.get(kind, 0.0) + spent * min(1.0, waited / worked)
    if waited > worked:
        cause = "start" if first else "transfer"
        seconds[cause] = seconds.get(cause, 0.0) + waited - worked
    return seconds


def as_shares(seconds: Mapping[str, float]) -> dict[str, float]:
    """Return fractions of the whole, largest first."""
    total = sum(seconds.values()) or 1.0
    return {kind: s / total for kind, s in sorted(seconds.items(), key=lambda item: -item[1])}


def bottleneck(seconds: Mapping[str, float], *, overlapped: bool) -> str:
    """Name the stage that takes over half of the training time, if there is one.

    Where learning `overlapped` acting and the learner still had to wait, it is not the limit.
    """
    stages = {name: sum(seconds.get(k, 0.0) for k in kinds) for name, kinds in _STAGES.items()}
    if overlapped and stages["learner"] < 0.8 * sum(stages.values()):
        del stages["learner"]
    largest = max(stages, key=stages.__getitem__)
    return largest if stages[largest] > sum(stages.values()) / 2 else "balanced"
