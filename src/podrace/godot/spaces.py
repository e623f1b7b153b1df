"""The spaces of a Godot agent, and its observations and actions as whole arrays."""

import math
import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from podrace.core.errors import ContractError
from podrace.core.spaces import Array, Arrays, Leaf, RoleSpec, Space
from podrace.godot.messages import ActionEntry, AgentDescription, ObservationEntry
from podrace.godot.options import GodotOptions

_IMAGE_MARK = "2d"
"""The plugin sends an observation as an image if its key contains this."""
_MAX_CHANNELS = 4
CAMERA_ADVICE = "A camera draws nothing without a window: set env.kwargs.show_window to true"


def role_spec(agent: AgentDescription, options: GodotOptions) -> RoleSpec:
    """Both spaces are dicts. The actions keep the game's order, on which an export depends."""
    observation = [_observation_leaf(*item, options) for item in agent.observation.items()]
    if not any(leaf.size for leaf in observation):
        raise ContractError("it observes nothing. Return some numbers from get_obs()")
    if not agent.action:
        raise ContractError("it has no actions. Declare some in get_action_space()")
    action = [_action_leaf(*item) for item in agent.action.items()]
    return RoleSpec(Space(tuple(observation)), Space(tuple(action)))


def has_images(agent: AgentDescription) -> bool:
    return any(_IMAGE_MARK in key for key in agent.observation)


def read_observations(space: Space, observations: Sequence[Any]) -> Arrays:
    """Return a batch from each agent's dict. Keys that the space does not declare are ignored."""
    batch = {}
    for leaf in space:
        (key,) = leaf.path
        try:
            values = [obs[key] for obs in observations]
        except (KeyError, TypeError):
            advice = f". {CAMERA_ADVICE}" if leaf.dtype == np.uint8 else ""
            raise ContractError(
                f"an agent's get_obs() lacks the key {key!r} of its get_obs_space(){advice}"
            ) from None
        read = _read_images if leaf.dtype == np.uint8 else _read_numbers
        batch[leaf.name] = read(leaf, values)
    return batch


def write_actions(space: Space, actions: Arrays) -> list[dict[Any, Any]]:
    """Return each agent's dict: a list for a continuous action, and a number for a discrete one."""
    keys = [leaf.path[0] for leaf in space]
    columns = [actions[leaf.name].tolist() for leaf in space]
    return [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]


def _action_leaf(key: str, entry: ActionEntry) -> Leaf:
    if entry.action_type == "discrete":
        return _discrete_leaf(key, entry.size)
    ones = np.ones(entry.size, np.float32)
    return Leaf((key,), "box", ones.dtype, low=-ones, high=ones)


def _discrete_leaf(key: str, choices: int) -> Leaf:
    return Leaf((key,), "discrete", np.dtype(np.int64), np.array(0), np.array(choices - 1))


def _observation_leaf(key: str, entry: ObservationEntry, options: GodotOptions) -> Leaf:
    if math.prod(entry.size) > options.max_message_mb * 10**6 // 2:  # Each number takes 2 bytes.
        raise ContractError(
            f"its observation {key!r} of size {entry.size} cannot fit in a message of "
            f"{options.max_message_mb} MB. If that size is right, raise env.kwargs.max_message_mb"
        )
    if entry.space == "discrete":
        if len(entry.size) > 1 or not entry.size[0]:
            raise ContractError(f"its discrete observation {key!r} needs one size, above 0")
        return _discrete_leaf(key, entry.size[0])
    if _IMAGE_MARK in key:
        black = np.zeros(_image_shape(entry.size, planar=options.planar_images), np.uint8)
        return Leaf((key,), "box", black.dtype, black, np.full_like(black, 255))
    try:
        low, high = (np.full(entry.size, bound, np.float32) for bound in (entry.low, entry.high))
    except (TypeError, ValueError):
        raise ContractError(
            f"the low and high of its observation {key!r} must be numbers, or arrays of its size"
        ) from None
    return Leaf((key,), "box", low.dtype, low, high)


def _image_shape(size: list[int], *, planar: bool) -> tuple[int, ...]:
    """Return the shape that has the bytes in the order in which they are sent."""
    if len(size) == 2:
        return (*size, 1)
    if len(size) == 3 and size[0] <= _MAX_CHANNELS < size[2] and not planar:
        channels, height, width = size
        return height, width, channels
    return tuple(size)


def _read_images(leaf: Leaf, values: list[Any]) -> Array:
    (key,) = leaf.path
    images = np.empty((len(values), leaf.size), np.uint8)
    for row, text in enumerate(values):
        if not text:
            raise ContractError(f"the image {key!r} is empty. {CAMERA_ADVICE}")
        try:
            pixels = bytes.fromhex(text)
        except (TypeError, ValueError):
            raise ContractError(
                f"the observation {key!r} is {reprlib.repr(text)}. A key that contains "
                f"{_IMAGE_MARK!r} is an image, which must be sent as hex_encode() of its bytes"
            ) from None
        if len(pixels) != leaf.size:
            raise ContractError(
                f"the image {key!r} has {len(pixels):,} bytes, but its declared size needs "
                f"{leaf.size:,}: one for each channel of each pixel"
            )
        images[row] = np.frombuffer(pixels, np.uint8)
    return images.reshape(len(values), *leaf.shape)


def _read_numbers(leaf: Leaf, values: list[Any]) -> Array:
    """An agent's numbers may be flat or nested."""
    try:
        batch = np.array(values, np.float32).reshape(len(values), *leaf.shape)
    except (TypeError, ValueError, OverflowError):
        batch = np.stack([_read_one_agent(leaf, value) for value in values])
    if leaf.kind == "box":
        return batch
    if (is_wrong := (batch != batch.round()) | (batch < 0) | (batch > leaf.high)).any():
        raise ContractError(
            f"the discrete observation {leaf.path[0]!r} is {batch[is_wrong][0]:g}, but must be a "
            f"whole number from 0 to {leaf.high}"
        )
    return batch.astype(leaf.storage)


def _read_one_agent(leaf: Leaf, value: Any) -> Array:
    (key,) = leaf.path
    try:
        numbers = np.array(value, np.float32)
    except (TypeError, ValueError, OverflowError):
        raise ContractError(
            f"the observation {key!r} is {reprlib.repr(value)}, which is not an array of numbers. "
            "Give a vector as its x, y and z"
        ) from None
    if numbers.size != leaf.size:
        raise ContractError(
            f"the observation {key!r} has {numbers.size} numbers, but its declared size needs "
            f"{leaf.size}"
        )
    return numbers.reshape(leaf.shape)
