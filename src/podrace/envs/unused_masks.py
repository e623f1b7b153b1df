"""Notices an action mask that an env gives under another library's name."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from podrace.core.spaces import MASK
from podrace.envs.gym_conversion import MASK_METHOD, convert_space
from podrace.envs.inspection import wrapped_envs

_MASK_NAME = re.compile(
    r"(get_?)?(((in|il)?(legal|valid)|avail(able)?)_?(agent_)?(actions?|moves?)(_?masks?)?"
    r"|((legal|valid)_?)?((action|act|move)s?_?)?masks?(_fn)?)",
    re.IGNORECASE,
)


def describe_unused_mask(env: Any, action_space: Any, obs: Any, info: Any) -> str | None:
    """Given the results of a reset, describe what looks like a mask, if podrace finds none."""
    if all(leaf.kind == "box" for leaf in convert_space(action_space, "action")):
        return None
    mappings = {"observation": obs, "info": info}
    keys = {name: list(part) for name, part in mappings.items() if isinstance(part, Mapping)}
    layers = list(wrapped_envs(env))
    if any(MASK in names for names in keys.values()):
        return None
    if any(MASK_METHOD in dir(layer) for layer in layers):
        return None
    if (candidate := next(_candidates(keys, layers), None)) is None:
        return None
    return (
        f"{candidate} looks like an action mask, but is not used as one, so the policy may choose "
        f"any action. Give 1 for each legal action and 0 for the others, under the key {MASK!r} or "
        f"from a method {MASK_METHOD}()."
    )


def _candidates(keys: Mapping[str, list[Any]], layers: list[Any]) -> Iterator[str]:
    for name, names in keys.items():
        yield from (f"{name}[{key!r}]" for key in names if _MASK_NAME.fullmatch(str(key)))
    for layer in layers:
        methods = (name for name in dir(type(layer)) if _MASK_NAME.fullmatch(name))
        yield from (f"The env's {name}" for name in methods)
