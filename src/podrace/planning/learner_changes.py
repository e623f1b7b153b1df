"""Chooses what to try when the learner that podrace chose has stalled."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from podrace.config.auto import LEARNER_SECTIONS
from podrace.config.layers import overlay
from podrace.config.schema import Config
from podrace.diagnosis.stall_causes import Cause
from podrace.planning.auto_plan import held_settings
from podrace.planning.learner_choice import Choice, replay_learner_for, settings_of
from podrace.planning.task import Task


class Change(NamedTuple):
    """A new learner, which starts with new weights. It is stored in checkpoints and the summary."""

    env_steps: int
    cause: str
    message: str
    settings: dict[str, Any]
    """The sections `algorithm`, `network` and `rollout`."""


def next_change(
    config: Config, task: Task, causes: Iterable[Cause], earlier: Sequence[Change], env_steps: int
) -> Change | None:
    """Return the remedy for the first cause that has one, and that has not been tried."""
    assert config.auto is not None
    held = held_settings(config, config.auto.held)
    current = _choice_of(config, earlier)
    for cause in causes:
        if cause.kind in (change.cause for change in earlier):
            continue
        choice = _remedy(cause, current, task, replay_learner_for(task, held))
        settings = _with_held(settings_of(choice, task, env_steps), held, config)
        if settings != _with_held(settings_of(current, task, env_steps), held, config):
            message = f"Starting again with {_describe(current, choice)}, because {cause.text}."
            return Change(env_steps, cause.kind, message, settings)
    return None


def _choice_of(config: Config, earlier: Sequence[Change]) -> Choice:
    algorithm: Any = config.algorithm
    return Choice(
        algorithm=algorithm.name,
        gamma=algorithm.gamma,
        frames=config.network.frame_stack,
        is_recurrent=config.network.memory is not None,
        explores_more=bool(earlier and earlier[-1].settings["algorithm"].get("rnd") is not None),
    )


def _remedy(cause: Cause, current: Choice, task: Task, replay_learner: str | None) -> Choice:
    """What had evidence is kept for later learners. What was a guess is dropped."""
    replays = current.algorithm == replay_learner
    base = current._replace(explores_more=False)
    match cause.kind:
        case "hidden_state":
            return base._replace(frames=int(cause.value))
        case "no_signal" | "on_policy" if replay_learner and not replays:
            return base._replace(algorithm=replay_learner, gamma=min(current.gamma, 0.99))
        case "no_signal" | "exploration":
            return base._replace(explores_more=True)
        case "horizon":
            # Bootstrapping a few steps at a time carries a reward only slowly over a long horizon.
            algorithm = "ppo" if replays and task.step_cost == "low" else current.algorithm
            return base._replace(algorithm=algorithm, gamma=cause.value)
        case "memory" if task.step_cost == "low":
            algorithm = "ppo" if replays else current.algorithm
            return base._replace(algorithm=algorithm, is_recurrent=True, frames=1)
        case "memory":
            return base._replace(frames=max(4, current.frames))
    return current


def _with_held(settings: dict[str, Any], held: dict[str, Any], config: Config) -> dict[str, Any]:
    """The user's settings win. The encoder stays, as it follows from what the env showed."""
    settings["network"]["encoder"] = config.network.encoder
    settings = {name: overlay(settings[name], held.get(name, {})) for name in LEARNER_SECTIONS}
    network = settings["network"]
    if network.get("memory") and network.get("frame_stack", 1) > 1:
        del network["frame_stack" if "memory" in held.get("network", ()) else "memory"]
    return settings


def _describe(before: Choice, after: Choice) -> str:
    parts = {
        after.algorithm: after.algorithm != before.algorithm,
        f"a discount of {after.gamma:g}": after.gamma != before.gamma,
        f"the last {after.frames} observations": after.frames > before.frames,
        "a recurrent network": after.is_recurrent and not before.is_recurrent,
        "more exploration": after.explores_more,
    }
    return " and ".join(text for text, applies in parts.items() if applies)
