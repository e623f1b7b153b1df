"""The learners of a run in which podrace chose them.

config.yaml has the first. Each checkpoint has the settings of its own weights, and the changes that
had been decided. One at the checkpoint's own step has yet to be made.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from podrace.config.auto import AUTO, LEARNER_SECTIONS
from podrace.config.layers import Layer, merge
from podrace.config.resolve import DEFAULT_AUTO, translate_formats
from podrace.runs.checkpoints import Checkpoint


def chosen_settings(checkpoint: Checkpoint | None) -> dict[str, Any] | None:
    """Return the sections of the learner, if podrace chose it."""
    return _learning(checkpoint).get("settings")


def has_changed_learner(checkpoint: Checkpoint | None) -> bool:
    return bool(_learning(checkpoint).get("changes"))


def with_learner_of(checkpoint: Checkpoint | None, layers: Sequence[Layer]) -> Sequence[Layer]:
    """Put the checkpoint's learner in place of the layers' own, if they lack it."""
    if (settings := chosen_settings(checkpoint)) is None:
        return layers
    source, translated = "the checkpoint's learner", translate_formats(layers)
    if has_changed_learner(checkpoint):
        others = [
            layer.with_only(layer.data.keys() - set(LEARNER_SECTIONS)) for layer in translated
        ]
        return [*others, Layer(source, settings)]
    if merge(translated).get("algorithm", {}).get("name") == AUTO:  # The user's own still hold.
        name = {"algorithm": {"name": settings["algorithm"]["name"]}}
        return [Layer(source, settings), *translated, Layer(source, name)]
    return layers


def after_change(checkpoint: Checkpoint) -> Checkpoint:
    """If a change is due, return the state from which the new learner starts.

    It has the run's counters and its best score, but no weights and no recent episodes.
    """
    progress, learning = checkpoint.progress, _learning(checkpoint)
    changes = learning.get("changes")
    if not changes or changes[-1]["env_steps"] != checkpoint.env_steps:
        return checkpoint
    scorer = learning["scorer"] and learning["scorer"] | {"latest": None}
    new = {"settings": changes[-1]["settings"], "curve": None, "scorer": scorer}
    progress = progress | {
        "learning": learning | new,
        "scores": {role: score | {"recent": {}} for role, score in progress["scores"].items()},
        "alarms": progress["alarms"] | {"roles": {}},
        "evaluation": None,
    }
    return replace(checkpoint, roles={}, progress=progress)


def with_algorithm_for_weights(
    checkpoint: Checkpoint, file: Path, layers: Sequence[Layer]
) -> Sequence[Layer]:
    """Give a new run that names no algorithm the one that suits the weights that it starts from."""
    if (settings := chosen_settings(checkpoint)) is None:
        return [layer for layer in layers if layer is not DEFAULT_AUTO]
    inherited = {"algorithm": {"name": settings["algorithm"]["name"]}}
    return [Layer(str(file), inherited, inherited=True), *layers]


def _learning(checkpoint: Checkpoint | None) -> dict[str, Any]:
    return (checkpoint and checkpoint.progress.get("learning")) or {}
