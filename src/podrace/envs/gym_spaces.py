"""Reads a Gymnasium env's spaces, action masks and infos in podrace's terms."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from podrace.core.errors import ContractError, InputError
from podrace.core.spaces import MASK, Leaf, Path, RoleSpec, Space

MaskSource = Literal["observation", "info", "method"]

MASK_METHOD = "action_masks"


def convert_space(space: Any, what: str) -> Space:
    leaves = tuple(leaf for leaf in _leaves(space, (), what) if leaf.size)
    if not leaves:
        raise InputError(f"The env's {what} space, {space}, is empty.")
    return Space(leaves)


def _leaves(space: Any, path: Path, what: str) -> Iterator[Leaf]:
    if isinstance(space, spaces.Dict) and all(isinstance(key, str) for key in space.spaces):
        for key, child in space.spaces.items():
            yield from _leaves(child, (*path, key), what)
    elif isinstance(space, spaces.Tuple):
        for index, child in enumerate(space.spaces):
            yield from _leaves(child, (*path, index), what)
    elif isinstance(space, spaces.Box):
        yield Leaf(path, "box", np.dtype(space.dtype), space.low, space.high)
    elif isinstance(space, spaces.Discrete):
        low, high = np.array(int(space.start)), np.array(int(space.start) + int(space.n) - 1)
        yield Leaf(path, "discrete", np.dtype(space.dtype), low, high)
    elif isinstance(space, spaces.MultiDiscrete):
        low = space.start.astype(np.int64)
        yield Leaf(path, "multi_discrete", np.dtype(space.dtype), low, low + space.nvec - 1)
    elif isinstance(space, spaces.MultiBinary):
        low = np.zeros(space.shape, np.int64)
        yield Leaf(path, "multi_binary", np.dtype(space.dtype), low, low + 1)
    else:
        where = "".join(f"[{key!r}]" for key in path)
        raise InputError(
            f"The env's {what} space{where} is {space!r}. podrace takes Gymnasium's Box, Discrete, "
            "MultiDiscrete and MultiBinary, and Dicts (with text keys) or Tuples of them. Convert "
            "it with a wrapper."
        )


def describe(
    observation_space: Any, action_space: Any, info: Mapping[str, Any], has_mask_method: bool
) -> tuple[RoleSpec, MaskSource | None]:
    """Return an env's spec and where its masks come from, given the info of a reset."""
    observation = convert_space(observation_space, "observation")
    action = convert_space(action_space, "action")
    source: MaskSource | None = None
    if any(leaf.kind != "box" for leaf in action):
        seen = tuple(leaf for leaf in observation if leaf.path[:1] != (MASK,))
        if len(seen) < len(observation.leaves):
            source, observation = "observation", Space(seen) if seen else observation
        elif MASK in info:
            source = "info"
        elif has_mask_method:
            source = "method"
    return RoleSpec(observation, action, masked=source is not None), source


def mask_in(mapping: Any, source: MaskSource) -> Any:
    if MASK not in mapping:
        raise ContractError(f"the {source} has no {MASK!r}, though the first one did")
    return mapping[MASK]


def refuse_late_mask(spec: RoleSpec) -> None:
    if spec.choices:
        raise ContractError(f"info has an {MASK!r}, but reset's did not. Return it from reset too")


def info_number(key: str, value: Any) -> float:
    """Return one of the user's statistics as a float, with NaN for one that is absent."""
    try:
        number = math.nan if value is None else float(np.asarray(value).item())
    except (TypeError, ValueError):
        raise ContractError(f"info[{key!r}] is {value!r}, which is not a number") from None
    return number if math.isfinite(number) else math.nan
