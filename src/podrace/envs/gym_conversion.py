"""Converts Gymnasium's spaces, action masks, rewards and infos to podrace's types."""

import math
import reprlib
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from podrace.core.errors import ContractError, InputError
from podrace.core.offsets import with_offsets
from podrace.core.spaces import MASK, Arrays, KeyPath, Leaf, RoleSpec, Space

MaskSource = Literal["observation", "info", "method"]
"""Where an env gives its action masks."""

MASK_METHOD = "action_masks"
"""The method from which Stable-Baselines3's MaskablePPO also reads masks."""

MAX_SPACE_DEPTH = 32
MAX_FEATURES = {"observation": 20_000_000, "action": 1_000_000}
"""A discrete value counts once for each of its choices."""

BAD_STEP_RESULT = (
    "step must return five values: observation, reward, terminated, truncated and info"
)
BAD_RESET_RESULT = "reset must return two values: an observation and an info dict"


def convert_space(space: Any, name: str) -> Space:
    """Convert a Gymnasium space. `name` is "observation" or "action", for error messages."""
    leaves = tuple(leaf for leaf in _convert_leaves(space, (), name) if leaf.size)
    if not leaves:
        problem = "is only text" if any(text_parts(space)) else "is empty"
        raise InputError(f"The env's {name} space, {space}, {problem}. podrace needs numbers.")
    if (features := sum(leaf.width for leaf in leaves)) > MAX_FEATURES[name]:
        widest = max(leaves, key=lambda leaf: leaf.width)
        advice = "Make it smaller" if widest.kind == "box" else "Split it, or use a Box"
        raise InputError(
            f"The env's {name} space is too large: it needs {features:,} units, mostly for "
            f"{widest}, and the limit is {MAX_FEATURES[name]:,}. {advice}."
        )
    return Space(leaves)


def text_parts(space: Any, name: str = "observation") -> Iterator[str]:
    """Name the parts of an observation space that hold text, which podrace leaves out."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, part in parts:
            yield from text_parts(part, f"{name}[{key!r}]")
    elif _is_text(space):
        yield name


def _is_text(space: Any) -> bool:
    """Gymnasium's `Text` has this type, and so do other libraries' spaces, such as MiniGrid's."""
    return getattr(getattr(space, "dtype", None), "kind", None) == "U"


def _convert_leaves(space: Any, path: KeyPath, name: str) -> Iterator[Leaf]:
    if len(path) > MAX_SPACE_DEPTH:
        raise InputError(f"The env's {name} space is nested more than {MAX_SPACE_DEPTH} deep.")
    if name == "observation" and _is_text(space):
        return
    if isinstance(space, spaces.Dict) and all(isinstance(key, str) for key in space.spaces):
        for key, subspace in space.spaces.items():
            yield from _convert_leaves(subspace, (*path, key), name)
    elif isinstance(space, spaces.Tuple):
        for index, subspace in enumerate(space.spaces):
            yield from _convert_leaves(subspace, (*path, index), name)
    elif isinstance(space, spaces.Box):
        yield Leaf(path, "box", np.dtype(space.dtype), space.low, space.high)
    elif isinstance(space, spaces.Discrete):
        low = np.array(int(space.start))
        high = np.array(int(space.start) + int(space.n) - 1)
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
            f"The env's {name} space{where} is {space!r}. podrace takes Gymnasium's Box, Discrete, "
            "MultiDiscrete and MultiBinary, and Dicts (with text keys) or Tuples of them. Convert "
            "it with a wrapper."
        )


def convert_spaces(
    observation_space: Any,
    action_space: Any,
    *,
    info_has_mask: bool = False,
    has_mask_method: bool = False,
    offsets: Arrays | None = None,
) -> tuple[RoleSpec, MaskSource | None]:
    """Return an env's spec, and where its action masks come from.

    A mask inside the observation is removed from the observation space, unless it is all there is.
    """
    observation = convert_space(observation_space, "observation")
    action = convert_space(action_space, "action")
    mask_source: MaskSource | None = None
    if any(leaf.kind != "box" for leaf in action):
        without_mask = tuple(leaf for leaf in observation if leaf.path[:1] != (MASK,))
        if len(without_mask) < len(observation.leaves):
            mask_source = "observation"
            observation = Space(without_mask) if without_mask else observation
        elif info_has_mask:
            mask_source = "info"
        elif has_mask_method:
            mask_source = "method"
    spec = RoleSpec(observation, action, masked=mask_source is not None)
    return with_offsets(spec, offsets), mask_source


def check_step_info(info: Any) -> None:
    if not isinstance(info, Mapping):
        raise ContractError(f"step's info must be a dict, such as {{}}; it is {reprlib.repr(info)}")


def get_mask(mapping: Any, source: MaskSource) -> Any:
    """Return the mask in an observation or an info, which must have one."""
    if MASK not in mapping:
        raise ContractError(f"the {source} has no {MASK!r}, though the first one did")
    return mapping[MASK]


def refuse_late_mask(spec: RoleSpec) -> None:
    """Raise for a mask that first appears in a step, unless the actions are all continuous."""
    if spec.choices:
        raise ContractError(f"info has an {MASK!r}, but reset's did not. Return it from reset too")


def convert_reward(reward: Any) -> float:
    try:
        return float(reward.item() if isinstance(reward, np.ndarray) else reward)
    except (TypeError, ValueError):
        message = f"the reward is {reward!r}, which is not a number"
        if isinstance(reward, Mapping):
            message += ". An env of many agents needs possible_agents"
        raise ContractError(message) from None


def convert_statistic(key: str, value: Any) -> float:
    """Return the value of `info[key]` as a float, or NaN if it is None or not finite."""
    try:
        number = math.nan if value is None else float(np.asarray(value).item())
    except (TypeError, ValueError):
        raise ContractError(f"info[{key!r}] is {value!r}, which is not a number") from None
    return number if math.isfinite(number) else math.nan
