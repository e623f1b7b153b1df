"""Side channels: receive engine settings and environment parameters, and send statistics."""

import random
import struct
from typing import Any
from uuid import UUID

from standin.errors import ProtocolError
from standin.journal import Journal

ENGINE = UUID("e951342c-4f7e-11ea-b238-784f4387d1f7").bytes_le
PARAMETERS = UUID("534c891e-810f-11ea-a9d0-822485860400").bytes_le
STATS = UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520").bytes_le
AVERAGE, MOST_RECENT, SUM, HISTOGRAM = range(4)

_ENGINE_SETTINGS = {
    0: ("ii", "width", "height"),
    1: ("i", "quality_level"),
    2: ("f", "time_scale"),
    3: ("i", "target_frame_rate"),
    4: ("i", "capture_frame_rate"),
}


class _Reader:
    """Reads little-endian values from the front of a byte string."""

    def __init__(self, data: bytes) -> None:
        self.remaining = data

    def take(self, size: int) -> bytes:
        if not 0 <= size <= len(self.remaining):
            raise ProtocolError("a side-channel frame is cut short")
        taken, self.remaining = self.remaining[:size], self.remaining[size:]
        return taken

    def number(self, code: str) -> Any:
        return struct.unpack(f"<{code}", self.take(4))[0]

    def length_prefixed(self) -> bytes:
        return self.take(self.number("i"))


class SideChannels:
    """The latest settings and parameters from the trainer, and the statistics not yet sent."""

    def __init__(self, journal: Journal) -> None:
        self.time_scale = 1.0
        self.parameters: dict[str, dict[str, Any]] = {}
        self._generators: dict[str, random.Random] = {}
        self._journal = journal
        self._outgoing: list[bytes] = []

    def receive(self, data: bytes) -> None:
        frames = _Reader(data)
        while frames.remaining:
            channel = frames.take(16)
            payload = _Reader(frames.length_prefixed())
            if channel == ENGINE:
                self._set_engine(payload)
            elif channel == PARAMETERS:
                self._set_parameter(payload)
            else:
                self._journal.write("unknown_channel", channel=str(UUID(bytes_le=channel)))

    def sample(self, name: str, default: float = 0.0) -> float:
        """Return a new draw of a parameter, or `default` if the trainer has not sent it."""
        match self.parameters.get(name):
            case {"value": value}:
                return value
            case {"min_value": low, "max_value": high}:
                return self._generators[name].uniform(low, high)
            case {"mean": mean, "st_dev": st_dev}:
                return self._generators[name].gauss(mean, st_dev)
            case {"intervals": intervals}:
                generator = self._generators[name]
                lengths = [high - low for low, high in intervals]
                (interval,) = generator.choices(intervals, lengths if any(lengths) else None)
                return generator.uniform(*interval)
        return default

    def record(self, key: str, value: float, aggregation: int = AVERAGE) -> None:
        name = key.encode("ascii", "replace")
        payload = struct.pack(f"<i{len(name)}sfi", len(name), name, value, aggregation)
        self._outgoing.append(STATS + struct.pack("<i", len(payload)) + payload)

    def drain(self) -> bytes:
        """Return and forget the frames recorded since the last call."""
        frames, self._outgoing = self._outgoing, []
        return b"".join(frames)

    def _set_engine(self, payload: _Reader) -> None:
        kind = payload.number("i")
        if kind not in _ENGINE_SETTINGS:
            raise ProtocolError(f"unknown engine setting {kind}")
        codes, *names = _ENGINE_SETTINGS[kind]
        settings = {name: payload.number(code) for name, code in zip(names, codes, strict=True)}
        self.time_scale = settings.get("time_scale", self.time_scale)
        self._journal.write("engine", **settings)

    def _set_parameter(self, payload: _Reader) -> None:
        name = payload.length_prefixed().decode("ascii", "replace")
        kind = payload.number("i")
        if kind == 0:
            parameter = {"sampler": "constant", "value": payload.number("f")}
        elif kind == 1:
            parameter = {"seed": payload.number("i"), **_read_sampler(payload)}
            self._generators[name] = random.Random(parameter["seed"])
        else:
            raise ProtocolError(f"parameter {name} has unknown kind {kind}")
        self.parameters[name] = parameter
        self._journal.write("parameter", name=name, **parameter)


def _read_sampler(payload: _Reader) -> dict[str, Any]:
    kind = payload.number("i")
    if kind == 0:
        low, high = payload.number("f"), payload.number("f")
        return {"sampler": "uniform", "min_value": low, "max_value": high}
    if kind == 1:
        return {"sampler": "gaussian", "mean": payload.number("f"), "st_dev": payload.number("f")}
    if kind == 2:
        count = payload.number("i")
        if count <= 0 or count % 2:
            raise ProtocolError(f"{count} numbers do not make intervals")
        intervals = [[payload.number("f"), payload.number("f")] for _ in range(count // 2)]
        return {"sampler": "multirangeuniform", "intervals": intervals}
    raise ProtocolError(f"unknown sampler {kind}")
