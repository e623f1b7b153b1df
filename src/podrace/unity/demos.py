"""Reads the `.demo` files of Unity's Demonstration Recorder."""

import math
import warnings
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from podrace.core.demonstrations import Demonstrations, shape_difference
from podrace.core.errors import ContractError
from podrace.core.spaces import RoleSpec
from podrace.unity.behavior import Behavior
from podrace.unity.image_order import looks_scrambled
from podrace.unity.messages import Brain, DemoHeader, DemoPair
from podrace.unity.sensors import ENTITIES

_HEADER_BYTES = 33
_VERSIONS = 0, 1
_MAX_VARINT_BYTES = 5
_NOT_A_DEMO = "it is neither a Unity .demo file nor a recording from podrace eval --record"


def read_demo_file(
    data: bytes, like: RoleSpec | None, env_kwargs: Mapping[str, Any]
) -> Demonstrations:
    """Read a file for a run. A run on a Unity player has set `demo_planar_floats` by now."""
    return read_demo(data, like, env_kwargs.get("demo_planar_floats"))


def read_demo(
    data: bytes, like: RoleSpec | None, planar_floats: bool | None = None
) -> Demonstrations:
    """Return a file's steps, or raise ContractError.

    Step i has record i's observation and action, and record i + 1's reward and ending. If the file
    does not say whether an image's channels come first, the spaces in `like` decide. With no
    `planar_floats`, images are read pixel by pixel unless that clearly scrambles them.
    """
    brain, pairs = _parse(data)
    demos, is_scrambled = _read_steps(brain, pairs, like, bool(planar_floats), len(data))
    if is_scrambled and planar_floats is None:
        demos, _ = _read_steps(brain, pairs, like, True, len(data))
    elif is_scrambled:
        warnings.warn(
            "The images of a .demo file look scrambled. If it was recorded with "
            f"{'4.0.0 or an earlier version' if planar_floats else 'a version after 4.0.0'} of "
            f"com.unity.ml-agents, set env.kwargs.demo_planar_floats to "
            f"{'false' if planar_floats else 'true'}.",
            stacklevel=1,
        )
    return demos


def _read_steps(
    brain: Any, pairs: list[Any], like: RoleSpec | None, planar_floats: bool, file_bytes: int
) -> tuple[Demonstrations, bool]:
    """Return the steps, and whether any of their images look scrambled."""
    records = [pair.record for pair in pairs]
    for observation in records[0].observations:
        if len(observation.shape) == 2 and not any(observation.properties):
            observation.properties[:] = ENTITIES  # Older files have no properties.
        if not observation.compression and math.prod(observation.shape) > file_bytes:
            raise ContractError(f"an observation does not fill its shape, {[*observation.shape]}")
    behavior = Behavior(brain, records[0], channels_last=True, planar_floats=planar_floats)
    if like is not None and shape_difference(like, behavior.spec):
        other = Behavior(brain, records[0], channels_last=False, planar_floats=planar_floats)
        if not shape_difference(like, other.spec):
            behavior = other
    done = np.array([record.done for record in records[1:]])
    demos = Demonstrations(
        spec=behavior.spec,
        obs=behavior.observations(records[:-1]),
        action=np.array([behavior.read_action(pair.action) for pair in pairs[:-1]], np.float32),
        reward=np.array([record.reward for record in records[1:]], np.float32),
        terminated=done & ~np.array([record.interrupted for record in records[1:]]),
        last=np.append(done[:-1], True),
    )
    return demos, any(
        looks_scrambled(demos.obs[name], read_as_planar=planar_floats)
        for name in behavior.open_order_images
    )


def _parse(data: bytes) -> tuple[Any, list[Any]]:
    """Return the behavior's description, and each record with its action."""
    steps = _parse_header(data).steps
    # A recorder that was never closed leaves a count of 0. After a real count, any bytes may come.
    blobs = list(islice(_split_messages(data, _HEADER_BYTES), steps + 1 if steps > 0 else None))
    complete = [blob for blob in blobs if blob is not None]
    if not complete or len(complete) < max(len(blobs), steps + 1):
        of_expected = f" of its {steps:,}" if steps > 0 else ""
        raise ContractError(f"it is cut short, after {len(complete[1:]):,}{of_expected} records")
    brain_blob, *pair_blobs = complete
    brain = _decode(Brain, brain_blob, "its description of the behavior is damaged")
    if len(pair_blobs) < 2:
        raise ContractError("it holds no whole step")
    pairs = [
        _decode(DemoPair, blob, f"record {number:,} is damaged")
        for number, blob in enumerate(pair_blobs, start=1)
    ]
    return brain, pairs


def _parse_header(data: bytes) -> Any:
    blob = next(_split_messages(data[:_HEADER_BYTES], 0), None)
    if blob is None and len(data) >= _HEADER_BYTES:
        raise ContractError(_NOT_A_DEMO)
    header = _decode(DemoHeader, blob or b"", _NOT_A_DEMO)
    if header.version not in _VERSIONS:
        raise ContractError(f"it has version {header.version}, and podrace reads 0 and 1")
    return header


def _split_messages(data: bytes, offset: int) -> Iterator[bytes | None]:
    """Yield the messages, each of which follows its length as a varint. None is one cut short."""
    while offset < len(data):
        size = 0
        for position, byte in enumerate(data[offset : offset + _MAX_VARINT_BYTES]):
            size |= (byte & 127) << 7 * position
            if byte < 128:
                break
        offset += position + 1 + size
        if byte >= 128 or offset > len(data):
            yield None
            return
        yield data[offset - size : offset]


def _decode(message_type: Any, blob: bytes, problem: str) -> Any:
    try:
        return message_type.FromString(blob)
    except (DecodeError, UnicodeDecodeError):
        raise ContractError(problem) from None
