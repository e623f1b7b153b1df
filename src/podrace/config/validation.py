"""Checks settings against a schema, and words each fault with its place and its fix."""

import reprlib
import typing
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from podrace.config.algorithms import BUILT_IN
from podrace.config.layers import MLAGENTS_KEYS, Layer
from podrace.config.schema import Config
from podrace.config.yaml_reader import Key
from podrace.core.errors import InputError, suggest

_Model = TypeVar("_Model", bound=BaseModel)

_EXPECTED = {
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "string_type": "text",
    "tuple_type": "a list",
    "list_type": "a list",
    "dict_type": "a mapping of keys to values",
    "model_type": "a mapping of keys to values",
}


def validate(model: type[_Model], data: Any, layers: Sequence[Layer], *prefix: str) -> _Model:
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
    place, kind = place_of(layers, key), error["type"]
    if kind == "extra_forbidden" and (takers := _algorithms_with(model, error["loc"])):
        own, fix = model.model_fields["name"].default, "Remove it, or change the algorithm."
        return f"{place}: {own} takes no {name}, which is for {takers}. {fix}"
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


def _algorithms_with(model: type[BaseModel], loc: Key) -> str:
    """Name the other built-in algorithms that have a setting which this one lacks."""
    if model not in BUILT_IN.values() or len(loc) != 1:
        return ""
    return ", ".join(name for name, it in BUILT_IN.items() if loc[0] in it.model_fields)


def _nearest(model: type[BaseModel], loc: Key, top: Key) -> str:
    """Suggest a sibling with a similar name, or the same name in another section."""
    *parents, word = [str(part) for part in (*top, *loc) if not isinstance(part, int)] or [""]
    known = {*_keys(model, top), *_keys(Config, ()), *((key,) for key in MLAGENTS_KEYS)}
    for algorithm in () if top else BUILT_IN.values():
        known.update(_keys(algorithm, ("algorithm",)))
    for algorithm in BUILT_IN.values() if len(top) == 2 else ():
        known.update(_keys(algorithm, (*top, "algorithm")))
    if parents[:1] and parents[0] in MLAGENTS_KEYS:
        known = {*_keys(model, top)}
    if len(parents) > 1:
        known = {
            (*parents[:2], *key[2:]) if key[:2] == (parents[0], "NAME") else key for key in known
        }
    siblings = sorted(str(key[-1]) for key in known if list(key[:-1]) == parents)
    if "kwargs" in siblings and not suggest(word, siblings):
        return " An argument goes under kwargs."
    same = [key for key in known if key[-1] == word]
    in_role = [key for key in same if parents[:1] == ["roles"] and list(key[:2]) == parents[:2]]
    same = [key for key in same if "NAME" not in key] or same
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


def place_of(layers: Sequence[Layer], key: Key) -> str:
    """Name the highest layer among those that set the most of `key`."""
    depth = max(layer.depth_of(key) for layer in layers)
    candidates = [layer for layer in layers if layer.depth_of(key) == depth]
    return candidates[-1 if depth else 0].place(key)
