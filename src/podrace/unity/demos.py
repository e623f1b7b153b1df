"""Reads the `.demo` files of Unity's Demonstration Recorder."""

import math
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from podrace.core.demonstrations import Demonstrations, shape_difference
from podrace.core.errors import ContractError
from podrace.core.spaces import RoleSpec
from podrace.unity.behavior import Behavior
from podrace.unity.messages import Brain, DemoHeader, DemoPair
from podrace.unity.sensors import ENTITIES

_HEADER_BYTES = 33
_VERSIONS = 0, 1
_FOREIGN = "it is neither a Unity .demo file nor a recording from podrace eval --record"


def read_demo_file(
    data: bytes, like: RoleSpec | None, env_kwargs: Mapping[str, Any]
) -> Demonstrations:
    """Read a file's images in the same way as the run reads its players'."""
    return read_demo(data, like, bool(env_kwargs.get("planar_floats")))


def read_demo(data: bytes, like: RoleSpec | None, planar_floats: bool = False) -> Demonstrations:
    """Step i has record i's observation and action, and record i + 1's reward and ending.

    Where a file does not say whether an image's channels come first, the spaces `like` decide.
    Raises ContractError.
    """
    brain, pairs = _parse(data)
    records = [pair.record for pair in pairs]
    for observation in records[0].observations:
        if len(observation.shape) == 2 and not any(observation.properties):
            observation.properties[:] = ENTITIES
        if not observation.compression and math.prod(observation.shape) > len(data):
            raise ContractError(f"an observation does not fill its shape, {[*observation.shape]}")
    behavior = Behavior(brain, records[0], True, planar_floats)
    if like is not None and shape_difference(like, behavior.spec):
        other = Behavior(brain, records[0], False, planar_floats)
        behavior = behavior if shape_difference(like, other.spec) else other
    done = np.array([record.done for record in records[1:]])
    return Demonstrations(
        behavior.spec,
        behavior.observations(records[:-1]),
        np.array([behavior.read_action(pair.action) for pair in pairs[:-1]], np.float32),
        np.array([record.reward for record in records[1:]], np.float32),
        done & ~np.array([record.interrupted for record in records[1:]]),
        np.append(done[:-1], True),
    )


def _parse(data: bytes) -> tuple[Any, list[Any]]:
    """A recorder that was never closed leaves a count of 0. Past a true count, anything may lie."""
    header = next(_messages(data[:_HEADER_BYTES], 0), None)
    if header is None and len(data) >= _HEADER_BYTES:
        raise ContractError(_FOREIGN)
    header = _decode(DemoHeader, header or b"", _FOREIGN)
    if header.version not in _VERSIONS:
        raise ContractError(f"it has version {header.version}, and podrace reads 0 and 1")
    blobs = [
        *islice(_messages(data, _HEADER_BYTES), header.steps + 1 if header.steps > 0 else None)
    ]
    whole = [blob for blob in blobs if blob is not None]
    if not whole or len(whole) < max(len(blobs), header.steps + 1):
        promised = f" of its {header.steps:,}" if header.steps > 0 else ""
        raise ContractError(f"it is cut short, after {len(whole[1:]):,}{promised} records")
    brain = _decode(Brain, whole[0], "its description of the behavior is damaged")
    if len(whole) < 3:
        raise ContractError("it holds no whole step")
    numbered = enumerate(whole[1:], 1)
    return brain, [_decode(DemoPair, blob, f"record {n:,} is damaged") for n, blob in numbered]


def _messages(data: bytes, place: int) -> Iterator[bytes | None]:
    """Each comes after its length, 7 bits to a byte. One that the data ends within is None."""
    while place < len(data):
        size = 0
        for digits, byte in enumerate(data[place : place + 5]):
            size |= (byte & 127) << 7 * digits
            if byte < 128:
                break
        place += digits + 1 + size
        if byte >= 128 or place > len(data):
            yield None
            return
        yield data[place - size : place]


def _decode(kind: Any, blob: bytes, problem: str) -> Any:
    try:
        return kind.FromString(blob)
    except (DecodeError, UnicodeDecodeError):
        raise ContractError(problem) from None
