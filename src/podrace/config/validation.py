"""Validates settings against a model, and reports each mistake with its line and a likely fix."""

import reprlib
import typing
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from podrace.config.algorithms import ALGORITHMS
from podrace.config.layers import Layer, location_of
from podrace.config.sb3_names import translate_setting
from podrace.config.schema import Config
from podrace.config.targets import CONFIG_FORMATS
from podrace.config.yaml_reader import KeyPath
from podrace.core.errors import InputError, suggest

_Model = TypeVar("_Model", bound=BaseModel)

_MAX_ERRORS = 10
_FOREIGN_KEYS = {key for config_format in CONFIG_FORMATS for key in config_format.keys}
_ANY_NAME = "NAME"
"""In a key path, it stands for a name that the user chooses, such as a role's."""
_EXPECTED_BY_ERROR_TYPE = {
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "string_type": "text",
    "tuple_type": "a list",
    "list_type": "a list",
    "dict_type": "a mapping of keys to values",
    "model_type": "a mapping of keys to values",
}


def validate(model: type[_Model], data: Any, layers: Sequence[Layer], *prefix: str | int) -> _Model:
    """Return `data` as a `model`, or raise InputError. `prefix` is its key path in the layers."""
    try:
        return model.model_validate(data)
    except ValidationError as invalid:
        # A misspelt key also makes the right key missing. Report the misspelling first.
        errors = sorted(invalid.errors(), key=lambda error: error["type"] == "missing")
        messages = [_describe(error, model, layers, prefix) for error in errors[:_MAX_ERRORS]]
        raise InputError("\n".join(dict.fromkeys(messages))) from None


def _describe(
    error: ErrorDetails, model: type[BaseModel], layers: Sequence[Layer], prefix: KeyPath
) -> str:
    key = (*prefix, *error["loc"])
    name = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key).lstrip(".")
    location = location_of(layers, key)
    if error["type"] == "extra_forbidden":
        if others := _other_algorithms_with(model, error["loc"]):
            algorithm = model.model_fields["name"].default
            return (
                f"{location}: {algorithm} takes no {name}, which is for {', '.join(others)}. "
                f"Remove it, or change the algorithm.{translate_setting(str(key[-1]))}"
            )
        is_native = str(key[0]) not in _FOREIGN_KEYS and key[:2] != ("env", "kwargs")
        translation = translate_setting(str(key[-1])) if is_native else ""
        hint = translation or _suggest_key(key, model, prefix)
        return f"{location}: there is no setting {name!r}.{hint}"
    if error["type"] == "missing":
        return f"{location}: {name} is missing."
    problem = _problem(error)
    if not problem.startswith("must"):
        return f"{location}: {name}: {problem}."
    value = "empty" if error["input"] is None else reprlib.repr(error["input"])
    return f"{location}: {name} {problem}; it is {value}."


def _problem(error: ErrorDetails) -> str:
    """Say what is wrong with a value, in podrace's words where Pydantic's are technical."""
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    if error["type"] == "literal_error":
        return f"must be {error['ctx']['expected']}"
    if error["type"] in _EXPECTED_BY_ERROR_TYPE:
        return f"must be {_EXPECTED_BY_ERROR_TYPE[error['type']]}"
    return error["msg"]


def _other_algorithms_with(model: type[BaseModel], key: KeyPath) -> list[str]:
    """If `model` is a built-in algorithm's, name those that have the setting which it lacks."""
    models = {name: algorithm.settings for name, algorithm in ALGORITHMS.items()}
    if model not in models.values() or len(key) != 1:
        return []
    return [name for name, other in models.items() if key[0] in other.model_fields]


def _suggest_key(unknown: KeyPath, model: type[BaseModel], prefix: KeyPath) -> str:
    """Suggest the same name in another section, or a similar name in the same section."""
    *parents, word = [str(part) for part in unknown if not isinstance(part, int)] or [""]
    known = _known_keys(parents, model, prefix)
    siblings = sorted(str(key[-1]) for key in known if list(key[:-1]) == parents)
    if "kwargs" in siblings and not suggest(word, siblings):
        return " An argument goes under kwargs."
    same_name = [key for key in known if key[-1] == word]
    in_same_role = [
        key for key in same_name if parents[:1] == ["roles"] and list(key[:2]) == parents[:2]
    ]
    concrete = [key for key in same_name if _ANY_NAME not in key]
    if candidates := in_same_role or concrete or same_name:
        shortest = min(candidates, key=lambda key: (len(key), key))
        return f" Did you mean {'.'.join(map(str, shortest))!r}?"
    return suggest(word, siblings) or f" The settings here are: {', '.join(siblings)}."


def _known_keys(parents: list[str], model: type[BaseModel], prefix: KeyPath) -> set[KeyPath]:
    """Return the key paths that may be suggested for an unknown key under `parents`."""
    known = set(_key_paths(model, prefix))
    if not (parents and parents[0] in _FOREIGN_KEYS):
        known.update(_key_paths(Config, ()))
        known.update((key,) for key in _FOREIGN_KEYS)
        if len(prefix) in (0, 2):  # The top level, or a role.
            for algorithm in ALGORITHMS.values():
                known.update(_key_paths(algorithm.settings, (*prefix, "algorithm")))
    if len(parents) < 2:
        return known
    # Put the user's own name, such as a role's, in place of the placeholder.
    return {
        (*parents[:2], *key[2:]) if key[:2] == (parents[0], _ANY_NAME) else key for key in known
    }


def _key_paths(annotation: Any, prefix: KeyPath) -> Iterator[KeyPath]:
    """Yield the path of every setting inside a type."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield (*prefix, name)
            yield from _key_paths(field.annotation, (*prefix, name))
    if typing.get_origin(annotation) is dict:
        prefix = (*prefix, _ANY_NAME)
    for argument in typing.get_args(annotation):
        yield from _key_paths(argument, prefix)
