"""Checks a user's keyword arguments against the function that will receive them."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from podrace.config.schema import Call
from podrace.core.errors import suggest

ANY_KEYWORD = "**"


def parameters_of(function: Callable[..., Any]) -> dict[str, str]:
    """Return each parameter's annotation as text. `ANY_KEYWORD` stands for `**kwargs`."""
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return {ANY_KEYWORD: ""}
    return {
        ANY_KEYWORD if parameter.kind is parameter.VAR_KEYWORD else name: str(parameter.annotation)
        for name, parameter in parameters.items()
    }


def describe_unknown_argument(call: Call, known: Sequence[str]) -> str | None:
    """Describe the first of the call's keyword arguments that is not `known`, if there is one."""
    if ANY_KEYWORD in known:
        return None
    for key in call.kwargs:
        if key not in known:
            hint = suggest(key, known) or f" It takes: {', '.join(known) or 'none'}."
            return f"{call.label} has no argument {key!r}.{hint}"
    return None


def describe_missing_argument(call: Call, function: Callable[..., Any]) -> str | None:
    """Describe the first required argument that neither the call nor podrace supplies."""
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return None
    for name, parameter in parameters.items():
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        is_required = parameter.default is parameter.empty and not is_variadic
        if is_required and name not in (*call.kwargs, "num_envs"):
            return f"{call.label} needs the argument {name!r}. Give it as env.kwargs.{name}."
    return None


def restore_tuples(function: Callable[..., Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Turn a list into a tuple where the parameter is annotated as one. YAML has only lists."""
    tuples = {name for name, text in parameters_of(function).items() if "tuple" in text.lower()}
    return {
        name: tuple(value) if name in tuples and isinstance(value, list) else value
        for name, value in kwargs.items()
    }
