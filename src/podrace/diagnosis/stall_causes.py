"""The likely causes of a stall, each with its evidence and the setting to try."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from podrace.diagnosis.memory_need import MemoryNeed
from podrace.diagnosis.return_curve import ReturnCurve

CauseKind = Literal["hidden_state", "no_signal", "horizon", "on_policy", "exploration", "memory"]
_HORIZONS_IN_LONG_EPISODE = 4
_MOST_GAMMA = 0.9995


class LearnerFacts(NamedTuple):
    """What the causes depend on, of the learner that has stalled."""

    gamma: float | None
    replays: bool
    replay_learner: str | None
    """The one that could take this learner's place."""
    has_memory: bool
    has_intrinsic_reward: bool
    exploration_settings: str


class Cause(NamedTuple):
    kind: CauseKind
    text: str
    """A clause, such as "every episode has had the same return"."""
    remedy: str
    value: float = 0.0
    """The number of frames or the discount that the remedy names."""


def likely_causes(
    curve: ReturnCurve, learner: LearnerFacts, memory_need: MemoryNeed | None
) -> Iterator[Cause]:
    """Yield the causes, with the best supported first."""
    if memory_need and not learner.has_memory:
        frames = max(4, memory_need.frames)
        text = (
            f"earlier observations predict {memory_need.explained_with:.0%} of "
            f"{memory_need.predicted}, and the latest only {memory_need.explained_without:.0%}"
        )
        yield Cause("hidden_state", text, f"--set network.frame_stack={frames}", frames)
    replay = not learner.replays and learner.replay_learner and f"--algo {learner.replay_learner}"
    if curve.never_varied and (replay or not learner.has_intrinsic_reward):
        text = "every episode has had the same return, so no reward has been found"
        yield Cause("no_signal", text, replay or "--set algorithm.rnd=on")
    length, gamma = curve.recent_length, learner.gamma
    runs_to_limit = length > 0.9 * curve.longest
    if gamma and runs_to_limit and length * (1 - gamma) > _HORIZONS_IN_LONG_EPISODE:
        longer = round(min(_MOST_GAMMA, 1 - 0.5 / length), 4)
        horizon = 1 / (1 - gamma)
        text = f"episodes last {length:,.0f} steps, and the discount looks {horizon:,.0f} ahead"
        if longer > gamma:
            yield Cause("horizon", text, f"--set algorithm.gamma={longer}", longer)
    if replay:
        text = "a policy gradient can settle on the first behaviour that pays"
        yield Cause("on_policy", text, replay)
    if not learner.has_intrinsic_reward:
        remedy = f"--set algorithm.rnd=on, or a higher {learner.exploration_settings}"
        yield Cause("exploration", "the agent may not have explored enough", remedy)
    text = "the observation may not show all that the agent needs"
    yield Cause("memory", text, "--set network.memory=gru")
