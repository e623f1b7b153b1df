"""Turns layers of settings into one valid Config, or into a message that names the line."""

import reprlib
import typing
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from podrace.config.algorithms import BUILT_IN, AlgorithmConfig
from podrace.config.layers import Layer, merge, recipe_layer
from podrace.config.schema import Config, RoleConfig
from podrace.config.yaml_reader import Key
from podrace.core.errors import InputError, suggest
from podrace.core.references import load_reference

_Model = TypeVar("_Model", bound=BaseModel)

_EXPECTED = {
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "string_type": "text",
    "tuple_type": "a list",
    "dict_type": "a mapping of keys to values",
    "model_type": "a mapping of keys to values",
}


@dataclass(frozen=True)
class Resolved:
    config: Config
    layers: Sequence[Layer]
    recipe: str | None

    def error(self, setting: str, problem: str) -> InputError:
        """Complain about a setting that only turned out wrong later, still naming its line."""
        key = tuple(setting.split("."))
        return InputError(f"{_place(self.layers, key)}: {problem}")


def resolve(layers: Sequence[Layer], *, use_recipe: bool = True) -> Resolved:
    """Validate layers, lowest first, over the env's recipe and the defaults."""
    config = _validate_all(layers)
    recipe = recipe_layer(config.env.id) if use_recipe and config.recipe else None
    if recipe is None:
        return Resolved(config, layers, None)
    if recipe.data["algorithm"]["name"] != config.algorithm.name:
        recipe = _for_any_algorithm(recipe)
        if not recipe.data:
            return Resolved(config, layers, None)
    return Resolved(_validate_all([recipe, *layers]), [recipe, *layers], recipe.source)


def _for_any_algorithm(recipe: Layer) -> Layer:
    """Keep only what describes the env, such as its network and the clipping of its rewards."""
    clipping = {k: v for k, v in recipe.data["algorithm"].items() if k == "clip_rewards"}
    kept = {"network": recipe.data.get("network"), "algorithm": clipping}
    return replace(recipe, data={name: section for name, section in kept.items() if section})


def _validate_all(layers: Sequence[Layer]) -> Config:
    data = merge(layers)
    settings = {"name": "ppo"} | data.get("algorithm", {})
    algorithm = _validate_algorithm(settings, {}, layers, "algorithm")
    data = merge([Layer("the algorithm", {"rollout": algorithm.ROLLOUT}), *layers])
    roles = data.pop("roles") if isinstance(data.get("roles"), dict) else {}
    config = _validate(Config, data | {"algorithm": algorithm}, layers)
    whole = {str(name): _validate_role(name, role, config, layers) for name, role in roles.items()}
    return config.model_copy(update={"roles": whole})


def _validate_role(name: str, data: Any, config: Config, layers: Sequence[Layer]) -> RoleConfig:
    """A role inherits every top-level setting that its own algorithm has."""
    if isinstance(data, dict):
        data, inherited = dict(data), dict(config.algorithm)
        if isinstance(own := data.get("algorithm"), dict):
            key = "roles", name, "algorithm"
            data["algorithm"] = _validate_algorithm(own, inherited, layers, *key)
        if isinstance(own := data.get("network"), dict):
            data["network"] = dict(config.network) | own
    return _validate(RoleConfig, data, layers, "roles", name)


def _validate_algorithm(
    own: dict[str, Any], inherited: dict[str, Any], layers: Sequence[Layer], *key: str
) -> AlgorithmConfig:
    model = _settings_type((inherited | own)["name"], _place(layers, (*key, "name")))
    known = {name: value for name, value in inherited.items() if name in model.model_fields}
    return _validate(model, known | own, layers, *key)


def _settings_type(name: Any, place: str) -> type[AlgorithmConfig]:
    if isinstance(name, str) and name in BUILT_IN:
        return BUILT_IN[name]
    if not isinstance(name, str) or ":" not in name:
        raise InputError(
            f"{place}: algorithm.name must be {', '.join(BUILT_IN)} or your own "
            f"module:Class, not {name!r}.{suggest(str(name), BUILT_IN)}"
        )
    settings = getattr(load_reference(name), "Settings", AlgorithmConfig)
    if not (isinstance(settings, type) and issubclass(settings, AlgorithmConfig)):
        raise InputError(f"{place}: {name}.Settings must subclass AlgorithmConfig.")
    return settings


def _validate(model: type[_Model], data: Any, layers: Sequence[Layer], *prefix: str) -> _Model:
    try:
        return model.model_validate(data)
    except ValidationError as invalid:
        # A misspelt key also leaves the right one missing: name the cause first.
        errors = sorted(invalid.errors(), key=lambda error: error["type"] == "missing")
        problems = dict.fromkeys(_explain(model, error, layers, prefix) for error in errors[:10])
        raise InputError("\n".join(problems)) from None


def _explain(model: type[BaseModel], error: ErrorDetails, layers: Sequence[Layer], top: Key) -> str:
    key = (*top, *error["loc"])
    name = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key).lstrip(".")
    place, kind = _place(layers, key), error["type"]
    if kind == "extra_forbidden":
        return f"{place}: there is no setting {name!r}.{_nearest(model, error['loc'], top)}"
    if kind == "missing":
        return f"{place}: {name} is missing."
    if kind == "value_error":
        problem = str(error["ctx"]["error"])
    elif kind == "literal_error":
        problem = f"must be {error['ctx']['expected']}"
    else:
        problem = f"must be {_EXPECTED[kind]}" if kind in _EXPECTED else error["msg"]
    if not problem.startswith("must"):
        return f"{place}: {name}: {problem}."
    given = error["input"]
    shown = "empty" if given is None else reprlib.repr(given)
    return f"{place}: {name} {problem}; it is {shown}."


def _nearest(model: type[BaseModel], loc: Key, top: Key) -> str:
    """Suggest a sibling with a similar name, or the same name in another section."""
    *parents, word = [str(part) for part in (*top, *loc) if not isinstance(part, int)] or [""]
    known = {*_keys(model, top), *_keys(Config, ())}
    for algorithm in () if top else BUILT_IN.values():
        known.update(_keys(algorithm, ("algorithm",)))
    for algorithm in BUILT_IN.values() if len(top) == 2 else ():
        known.update(_keys(algorithm, (*top, "algorithm")))
    if parents[:1] == ["roles"]:
        known = {(*parents[:2], *key[2:]) if key[:2] == ("roles", "NAME") else key for key in known}
    siblings = sorted(str(key[-1]) for key in known if list(key[:-1]) == parents)
    if "kwargs" in siblings and not suggest(word, siblings):
        return " An argument goes under kwargs."
    same = [key for key in known if key[-1] == word]
    in_role = [key for key in same if parents[:1] == ["roles"] and list(key[:2]) == parents[:2]]
    elsewhere = sorted(in_role or same, key=lambda key: (len(key), key))
    if elsewhere:
        return f" Did you mean {'.'.join(map(str, elsewhere[0]))!r}?"
    return suggest(word, siblings) or f" The settings here are: {', '.join(siblings)}."


def _keys(annotation: Any, prefix: Key) -> Iterator[Key]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield (*prefix, name)
            yield from _keys(field.annotation, (*prefix, name))
    prefix = (*prefix, "NAME") if typing.get_origin(annotation) is dict else prefix
    for argument in typing.get_args(annotation):
        yield from _keys(argument, prefix)


def _place(layers: Sequence[Layer], key: Key) -> str:
    """Name the highest layer among those that set the most of `key`."""
    depth = max(layer.depth_of(key) for layer in layers)
    candidates = [layer for layer in layers if layer.depth_of(key) == depth]
    return candidates[-1 if depth else 0].place(key)
