"""The side channels: engine settings and parameters to a player, and statistics from it."""

import math
import struct
from collections.abc import Iterator
from typing import Any
from uuid import UUID

from podrace.core.errors import ContractError
from podrace.core.lessons import Samplers
from podrace.core.seeding import RandomStreams
from podrace.core.steps import Statistic
from podrace.unity.options import UnityOptions

_ENGINE = UUID("e951342c-4f7e-11ea-b238-784f4387d1f7").bytes_le
_PARAMETERS = UUID("534c891e-810f-11ea-a9d0-822485860400").bytes_le
_STATS = UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520").bytes_le
_FRAME = struct.Struct("<16si")
_SUMMARIES: dict[int, Any] = dict(enumerate(("mean", "latest", "sum", "histogram")))
_SAMPLERS = {"uniform": 0, "normal": 1, "ranges": 2}


def _frame(channel: bytes, payload: bytes) -> bytes:
    return _FRAME.pack(channel, len(payload)) + payload


def engine(options: UnityOptions) -> bytes:
    settings = (
        struct.pack("<iii", 0, options.width, options.height),
        struct.pack("<ii", 1, options.quality_level),
        struct.pack("<if", 2, options.time_scale),
        struct.pack("<ii", 3, options.target_frame_rate),
        struct.pack("<ii", 4, options.capture_frame_rate),
    )
    return b"".join(_frame(_ENGINE, setting) for setting in settings)


def parameters(samplers: Samplers, seed: int) -> bytes:
    """The player does the sampling. A sampler with no seed gets one from the player's."""
    frames = []
    for name, (kind, numbers, own_seed) in samplers.items():
        key, values = name.encode(), struct.pack(f"<{len(numbers)}f", *numbers)
        if kind == "constant":
            head = struct.pack("<i", 0)
        else:
            drawn = RandomStreams(seed).seeds(f"parameter {name}", range(1))[0]
            head = struct.pack("<iii", 1, drawn if own_seed is None else own_seed, _SAMPLERS[kind])
            head += struct.pack("<i", len(numbers)) * (kind == "ranges")
        frames.append(_frame(_PARAMETERS, struct.pack("<i", len(key)) + key + head + values))
    return b"".join(frames)


def statistics(data: bytes) -> Iterator[Statistic]:
    """Frames of other channels, such as a game's own, are passed over."""
    start = 0
    try:
        while start < len(data):
            channel, size = _FRAME.unpack_from(data, start)
            (payload,) = struct.unpack_from(f"{size}s", data, start + _FRAME.size)
            start += _FRAME.size + size
            if channel == _STATS:
                (length,) = struct.unpack_from("<i", payload)
                name, value = struct.unpack_from(f"<{length}sf", payload, 4)
                summary = _SUMMARIES.get(int.from_bytes(payload[8 + length :][:4], "little"))
                if math.isfinite(value):
                    yield Statistic(name.decode(errors="replace"), value, summary or "mean")
    except struct.error:
        raise ContractError("a side channel's message is cut short") from None
