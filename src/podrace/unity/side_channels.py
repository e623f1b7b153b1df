"""The side channels: engine settings and parameters go to a player, and statistics come back."""

import math
import struct
from collections.abc import Iterator
from typing import Literal
from uuid import UUID

from podrace.core.errors import ContractError
from podrace.core.seeding import RandomStreams
from podrace.core.steps import Sampler, Samplers, Statistic
from podrace.unity.options import EngineSettings

_ENGINE_CHANNEL = UUID("e951342c-4f7e-11ea-b238-784f4387d1f7").bytes_le
_PARAMETERS_CHANNEL = UUID("534c891e-810f-11ea-a9d0-822485860400").bytes_le
_STATS_CHANNEL = UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520").bytes_le
_FRAME_HEADER = struct.Struct("<16si")
"""The channel's id, and the size of the payload."""
_SUMMARIES: dict[int, Literal["mean", "latest", "sum", "histogram"]] = {
    0: "mean",
    1: "latest",
    2: "sum",
    3: "histogram",
}
_CONSTANT, _SAMPLED = 0, 1
_SAMPLER_CODES = {"uniform": 0, "normal": 1, "ranges": 2}


def encode_engine_settings(settings: EngineSettings) -> bytes:
    payloads = (
        struct.pack("<iii", 0, settings.width, settings.height),
        struct.pack("<ii", 1, settings.quality_level),
        struct.pack("<if", 2, settings.time_scale),
        struct.pack("<ii", 3, settings.target_frame_rate),
        struct.pack("<ii", 4, settings.capture_frame_rate),
    )
    return b"".join(_frame(_ENGINE_CHANNEL, payload) for payload in payloads)


def encode_parameters(samplers: Samplers, player_seed: int) -> bytes:
    """Encode samplers for the player to draw from. One with no seed derives it from the player."""
    return b"".join(
        _frame(_PARAMETERS_CHANNEL, _encode_parameter(name, sampler, player_seed))
        for name, sampler in samplers.items()
    )


def decode_statistics(data: bytes) -> Iterator[Statistic]:
    """Yield the finite statistics. Skip the frames of other channels, such as a game's own."""
    offset = 0
    try:
        while offset < len(data):
            channel, size = _FRAME_HEADER.unpack_from(data, offset)
            (payload,) = struct.unpack_from(f"{size}s", data, offset + _FRAME_HEADER.size)
            offset += _FRAME_HEADER.size + size
            if channel == _STATS_CHANNEL:
                statistic = _decode_statistic(payload)
                if math.isfinite(statistic.value):
                    yield statistic
    except struct.error:
        raise ContractError("a side channel's message is cut short") from None


def _frame(channel: bytes, payload: bytes) -> bytes:
    return _FRAME_HEADER.pack(channel, len(payload)) + payload


def _encode_parameter(name: str, sampler: Sampler, player_seed: int) -> bytes:
    key = name.encode()
    payload = struct.pack("<i", len(key)) + key
    if sampler.kind == "constant":
        payload += struct.pack("<i", _CONSTANT)
    else:
        seed = sampler.seed
        if seed is None:
            seed = RandomStreams(player_seed).seeds(f"parameter {name}", range(1))[0]
        payload += struct.pack("<iii", _SAMPLED, seed, _SAMPLER_CODES[sampler.kind])
        if sampler.kind == "ranges":
            payload += struct.pack("<i", len(sampler.numbers))
    return payload + struct.pack(f"<{len(sampler.numbers)}f", *sampler.numbers)


def _decode_statistic(payload: bytes) -> Statistic:
    """The payload is a name with its length, a value, and a summary that may be missing."""
    (name_bytes,) = struct.unpack_from("<i", payload)
    name, value = struct.unpack_from(f"<{name_bytes}sf", payload, 4)
    summary_code = int.from_bytes(payload[8 + name_bytes :][:4], "little")
    return Statistic(name.decode(errors="replace"), value, _SUMMARIES.get(summary_code, "mean"))
