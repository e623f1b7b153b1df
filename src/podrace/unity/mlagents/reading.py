"""Gathers ML-Agents' settings from the layers, and checks them as `mlagents-learn` reads them."""

import typing
import warnings
from collections.abc import Sequence
from typing import Any

from podrace.config.layers import MLAGENTS_KEYS, Layer, merge
from podrace.config.validation import place_of, validate
from podrace.config.values import Section
from podrace.config.yaml_reader import Key
from podrace.core.errors import InputError, suggest
from podrace.unity.mlagents import schema
from podrace.unity.mlagents.schema import Lenient, Options, Trainer


def read_options(layers: Sequence[Layer]) -> Options:
    merged = merge([layer.only(MLAGENTS_KEYS) for layer in layers])
    data, reader = {key: it for key, it in merged.items() if it is not None}, _Reader(layers)
    default = data.get("default_settings")
    if isinstance(default, dict):
        data["default_settings"] = reader.trainer(default, "default_settings")
    if isinstance(data.get("behaviors"), dict):
        data["behaviors"] = {
            str(name): reader.trainer(_over(default, data, block or {}), "behaviors", name)
            for name, block in data["behaviors"].items()
        }
    if isinstance(data.get("environment_parameters"), dict):
        data["environment_parameters"] = {
            str(name): reader.parameter(str(name), given)
            for name, given in data["environment_parameters"].items()
        }
    return reader.section(Options, data)


def _over(default: Any, data: dict[str, Any], block: Any) -> Any:
    """The default block is completed first, so what it derives is not derived again."""
    if not (isinstance(default, dict) and isinstance(block, dict)):
        return block
    whole = data["default_settings"].model_dump(exclude_none=True)
    if block.get("trainer_type", whole["trainer_type"]) != whole["trainer_type"]:
        whole["hyperparameters"] = default.get("hyperparameters") or {}
    if self_play := data["default_settings"].self_play:
        whole["self_play"].setdefault("team_change", 5 * self_play.save_steps)
    return merge([Layer("", whole), Layer("", block)])


class _Reader:
    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers = layers

    def section(self, model: Any, data: Any, *key: Any) -> Any:
        return validate(model, self._known(model, data, key), self._layers, *key)

    def trainer(self, block: Any, *key: str) -> Any:
        if not isinstance(block, dict):
            return block
        block = {name: value for name, value in block.items() if value is not None}
        if block.pop("framework", None):
            self._warn((*key, "framework"), "is of an old ML-Agents, and has no effect.")
        if isinstance(signals := block.get("reward_signals"), dict):
            block["reward_signals"] = {name: given or {} for name, given in signals.items()}
        kind = block.get("trainer_type", "ppo")
        model = schema.HYPERPARAMETERS.get(kind) if isinstance(kind, str) else None
        given = block.get("hyperparameters", {})
        own = self.section(model, given, *key, "hyperparameters") if model else {}
        return self.section(Trainer, block | {"hyperparameters": own}, *key)

    def parameter(self, name: str, given: Any) -> Any:
        key = "environment_parameters", name
        if not (isinstance(given, dict) and "curriculum" in given):
            return {"curriculum": [{"name": name, "value": self._sampler(given, key)}]}
        if not isinstance(lessons := given["curriculum"], list):
            return given
        read = []
        for index, lesson in enumerate(lessons):
            place = (*key, "curriculum", index)
            if isinstance(lesson, dict) and "value" in lesson:
                lesson = lesson | {"value": self._sampler(lesson["value"], (*place, "value"))}
            read.append(self.section(schema.Lesson, lesson, *place))
            if index < len(lessons) - 1 and read[-1].completion_criteria is None:
                raise InputError(
                    f"{place_of(self._layers, place)}: lesson {read[-1].name!r} of {name!r} is not "
                    "the last, so it needs completion_criteria."
                )
        if read and read[-1].completion_criteria:
            self._warn((*place, "completion_criteria"), "is on the last lesson, and has no effect.")
        return given | {"curriculum": read}

    def _sampler(self, given: Any, key: Key) -> Any:
        if not isinstance(given, dict):
            given = {"sampler_type": "constant", "sampler_parameters": {"value": given}}
        sampler = self.section(schema.Sampler, given, *key)
        model, place = schema.SAMPLERS[sampler.sampler_type], (*key, "sampler_parameters")
        numbers = self.section(model, sampler.sampler_parameters or {}, *place)
        return sampler.model_copy(update={"sampler_parameters": numbers})

    def _known(self, model: Any, data: Any, key: Key) -> Any:
        """Leave out, with a warning, the unknown keys that ML-Agents passes over."""
        sections = (it for it in (model, *typing.get_args(model)) if isinstance(it, type))
        model = next((it for it in sections if issubclass(it, Section)), None)
        if model is None or not isinstance(data, dict):
            return data
        fields, kept = model.model_fields, {}
        for name, value in data.items():
            if name in fields:
                annotation = fields[name].annotation
                by_name = typing.get_origin(annotation) is dict
                kept[name] = value if by_name else self._known(annotation, value, (*key, name))
            elif issubclass(model, Lenient):
                hint = suggest(str(name), fields)
                self._warn((*key, name), f"is no setting, and has no effect.{hint}")
            else:
                kept[name] = value
        return kept

    def _warn(self, key: Key, problem: str) -> None:
        name = ".".join(map(str, key))
        warnings.warn(f"{place_of(self._layers, key)}: {name} {problem}", stacklevel=1)
