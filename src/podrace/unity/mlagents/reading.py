"""Collects ML-Agents' settings from the layers, and validates them as `mlagents-learn` does."""

import typing
import warnings
from collections.abc import Sequence
from typing import Any, TypeVar

from podrace.config.layers import Layer, location_of, merge, overlay
from podrace.config.targets import MLAGENTS_CONFIG
from podrace.config.validation import validate
from podrace.config.values import Section
from podrace.config.yaml_reader import KeyPath
from podrace.core.errors import InputError, suggest
from podrace.unity.mlagents import schema
from podrace.unity.mlagents.casts import cast_value
from podrace.unity.mlagents.old_formats import refuse_old_format
from podrace.unity.mlagents.schema import LenientSection, Options, Trainer

_Section = TypeVar("_Section", bound=Section)


def read_options(layers: Sequence[Layer]) -> Options:
    """Return ML-Agents' settings in `layers`, with `default_settings` applied to each behavior."""
    refuse_old_format(layers)
    merged = merge([layer.with_only(MLAGENTS_CONFIG.keys) for layer in layers])
    data = {key: value for key, value in merged.items() if value is not None}
    reader = _SectionReader(layers)
    default_block = data.get("default_settings")
    if isinstance(default_block, dict):
        data["default_settings"] = reader.trainer(default_block, ("default_settings",))
    if isinstance(blocks := data.get("behaviors"), dict):
        data["behaviors"] = {}
        for name, block in blocks.items():
            block = block or {}
            if isinstance(default_block, dict) and isinstance(block, dict):
                block = _with_defaults(block, default_block, data["default_settings"])
            data["behaviors"][str(name)] = reader.trainer(block, ("behaviors", name))
    if isinstance(parameters := data.get("environment_parameters"), dict):
        data["environment_parameters"] = {
            str(name): reader.parameter(str(name), value) for name, value in parameters.items()
        }
    return reader.section(Options, data, ())


def _with_defaults(
    block: dict[str, Any], default_block: dict[str, Any], default_trainer: Trainer
) -> dict[str, Any]:
    """Complete a behavior's block from `default_settings`.

    As in ML-Agents, the default block is completed first. So a value that it derives from another,
    such as `team_change`, is not derived again from the behavior's own.
    """
    defaults = default_trainer.model_dump(exclude_none=True)
    if block.get("trainer_type", default_trainer.trainer_type) != default_trainer.trainer_type:
        defaults["hyperparameters"] = default_block.get("hyperparameters") or {}
    if default_trainer.self_play:
        defaults["self_play"].setdefault("team_change", 5 * default_trainer.self_play.save_steps)
    return overlay(defaults, block)


class _SectionReader:
    """Validates parts of the settings, and names their lines in errors and warnings.

    `trainer` and `parameter` return a value of the wrong type as it is, and the validation of its
    parent then reports it.
    """

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers = layers

    def section(self, model: type[_Section], data: Any, key: KeyPath) -> _Section:
        return validate(model, self._as_mlagents_reads(model, data, key), self._layers, *key)

    def trainer(self, block: Any, key: KeyPath) -> Any:
        """Validate a behavior's block, whose `trainer_type` decides its hyperparameters' model."""
        if not isinstance(block, dict):
            return block
        block = {name: value for name, value in block.items() if value is not None}
        if block.pop("framework", None):
            self._warn((*key, "framework"), "is of an old ML-Agents, and has no effect.")
        if isinstance(signals := block.get("reward_signals"), dict):
            block["reward_signals"] = {name: signal or {} for name, signal in signals.items()}
        trainer_type = block.get("trainer_type", "ppo")
        if isinstance(trainer_type, str) and trainer_type in schema.HYPERPARAMETERS:
            block["hyperparameters"] = self.section(
                schema.HYPERPARAMETERS[trainer_type],
                block.get("hyperparameters", {}),
                (*key, "hyperparameters"),
            )
        else:  # Either podrace chooses them, or the type is about to be refused.
            block["hyperparameters"] = {}
        return self.section(Trainer, block, key)

    def parameter(self, name: str, data: Any) -> Any:
        """Validate an environment parameter. A number or a sampler becomes a single lesson."""
        key = "environment_parameters", name
        if not (isinstance(data, dict) and "curriculum" in data):
            return {"curriculum": [{"name": name, "value": self._sampler(data, key)}]}
        if not isinstance(data["curriculum"], list):
            return data
        lessons = []
        for index, lesson_data in enumerate(data["curriculum"]):
            lesson_key = (*key, "curriculum", index)
            lesson = self._lesson(lesson_data, lesson_key)
            is_last = index == len(data["curriculum"]) - 1
            if not is_last and lesson.completion_criteria is None:
                raise InputError(
                    f"{location_of(self._layers, lesson_key)}: lesson {lesson.name!r} of {name!r} "
                    "is not the last, so it needs completion_criteria."
                )
            if is_last and lesson.completion_criteria:
                criteria_key = (*lesson_key, "completion_criteria")
                self._warn(criteria_key, "is on the last lesson, and has no effect.")
            lessons.append(lesson)
        return data | {"curriculum": lessons}

    def _lesson(self, data: Any, key: KeyPath) -> schema.Lesson:
        if isinstance(data, dict) and "value" in data:
            data = data | {"value": self._sampler(data["value"], (*key, "value"))}
        return self.section(schema.Lesson, data, key)

    def _sampler(self, data: Any, key: KeyPath) -> schema.Sampler:
        if not isinstance(data, dict):
            data = {"sampler_type": "constant", "sampler_parameters": {"value": data}}
        sampler = self.section(schema.Sampler, data, key)
        parameters = self.section(
            schema.SAMPLERS[sampler.sampler_type],
            sampler.sampler_parameters or {},
            (*key, "sampler_parameters"),
        )
        return sampler.model_copy(update={"sampler_parameters": parameters})

    def _as_mlagents_reads(self, annotation: Any, data: Any, key: KeyPath) -> Any:
        """Cast values as ML-Agents does. Remove the unknown keys that it ignores, and warn."""
        model = _section_in(annotation)
        if model is None or not isinstance(data, dict):
            return data
        kept = {}
        for name, value in data.items():
            if field := model.model_fields.get(name):
                cast = cast_value(field.rebuild_annotation(), value)
                kept[name] = self._as_mlagents_reads(field.annotation, cast, (*key, name))
            elif issubclass(model, LenientSection):
                hint = suggest(str(name), model.model_fields)
                self._warn((*key, name), f"is no setting, and has no effect.{hint}")
            else:
                kept[name] = value
        return kept

    def _warn(self, key: KeyPath, problem: str) -> None:
        name = ".".join(map(str, key))
        warnings.warn(f"{location_of(self._layers, key)}: {name} {problem}", stacklevel=1)


def _section_in(annotation: Any) -> type[Section] | None:
    """Return the model of a field that holds a section, or a section or None."""
    if typing.get_origin(annotation) is dict:
        return None
    for option in (annotation, *typing.get_args(annotation)):
        if isinstance(option, type) and issubclass(option, Section):
            return option
    return None
