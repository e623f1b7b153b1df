"""Recognises the trainer files of early ML-Agents, which `mlagents-learn` 1.1.0 refuses too."""

import difflib
from collections.abc import Sequence
from typing import Any

from podrace.config.layers import Layer
from podrace.config.schema import Config
from podrace.config.targets import MLAGENTS_CONFIG
from podrace.core.errors import InputError
from podrace.unity.mlagents.schema import Network, PPOHyperparameters, Trainer

_OLD_PARAMETER_SECTIONS = ("parameter_randomization", "curriculum")
_MODERN_KEYS = {"trainer_type", "hyperparameters", "network_settings"}
_BLOCK_KEYS = {
    "trainer",
    *Trainer.model_fields,
    *Network.model_fields,
    *PPOHyperparameters.model_fields,
}
_CONVERTER = "ML-Agents converts it with `python -m mlagents.trainers.upgrade_config OLD NEW`."


def refuse_old_format(layers: Sequence[Layer]) -> None:
    """Raise InputError if a layer has a behavior at its top level, or an old parameter section."""
    known = {*MLAGENTS_CONFIG.keys, *Config.model_fields}
    for layer in layers:
        unknown = {key: value for key, value in layer.data.items() if key not in known}
        for key, value in unknown.items():
            if problem := _describe(
                str(key), value, has_behaviors=bool(layer.data.get("behaviors"))
            ):
                raise InputError(f"{layer.location((key,))}: {problem}")


def _describe(key: str, value: Any, has_behaviors: bool) -> str | None:
    if key in _OLD_PARAMETER_SECTIONS:
        return (
            f"{key} is a section from before ML-Agents 0.18 (mid-2020). Write it under "
            f"`environment_parameters:`. {_CONVERTER}"
        )
    if has_behaviors or not (isinstance(value, dict) and value.keys() & _BLOCK_KEYS):
        return None
    if difflib.get_close_matches(key, ["default_settings"], cutoff=0.8):
        return None  # Validation suggests the right spelling.
    if value.keys() & _MODERN_KEYS:
        return f"{key!r} looks like a behavior. Put it under a `behaviors:` block."
    return (
        "this is the trainer file format from before ML-Agents 0.17 (mid-2020), which "
        "mlagents-learn refuses too. Put each behavior under a `behaviors:` block, with its "
        "`trainer_type`, `hyperparameters` and `network_settings`, and what they share under "
        f"`default_settings:`. {_CONVERTER}"
    )
