"""Turn records into wire bytes.

Joining ready-made pieces is faster than filling message objects. The bytes are the same that a
protobuf library writes: fields in order, shortest varints, zeros left out.
"""

import math
import struct
from collections.abc import Callable, Collection
from functools import cache
from itertools import repeat

import numpy as np

from standin import png
from standin.errors import ProtocolError
from standin.messages import OK, InitializationOutput, Message, Observation
from standin.model import (
    INTERRUPTED,
    RUNNING,
    TERMINAL,
    Behavior,
    CameraSensor,
    FloatSensor,
    Records,
)
from standin.options import Options

_SensorEncoder = Callable[[np.ndarray], list[bytes]]
"""Turns one sensor's values into an encoded observation for each agent."""

_HEADER = Message(header={"status": OK}).SerializeToString()
# A record's fields `done` (8) and `max_step_reached` (9).
_ENDINGS = {RUNNING: b"", TERMINAL: b"\x40\x01", INTERRUPTED: b"\x40\x01\x48\x01"}
# ML-Agents' dimension properties.
_NONE, _TRANSLATIONAL, _VARIABLE_SIZE = 1, 2, 4


class Encoder:
    """Encodes step messages, and describes each behavior in the first message that has it."""

    def __init__(self, options: Options, capabilities: Collection[str]) -> None:
        self._options = options
        self._capabilities = capabilities
        self._sensor_encoders: dict[Behavior, list[_SensorEncoder]] = {}

    def message(self, reports: list[Records], side_channel: bytes) -> bytes:
        """Encode one step. As in Unity, known behaviors with no records get empty lists."""
        brains = []
        rows: dict[Behavior, list[bytes]] = {behavior: [] for behavior in self._sensor_encoders}
        for records in reports:
            behavior = records.behavior
            if behavior not in rows:
                brains.append(self._add_behavior(behavior))
                rows[behavior] = []
            rows[behavior] += self._encode_records(records)
        step = b"".join(
            _nested(2, _nested(1, behavior.name.encode()) + _nested(2, b"".join(encoded)))
            for behavior, encoded in rows.items()
        )
        output = _nested(1, step + _nested(3, side_channel) if side_channel else step)
        if brains:
            output += _nested(2, InitializationOutput(brains=brains).SerializeToString())
        return _HEADER + _nested(2, output)

    def _encode_records(self, records: Records) -> list[bytes]:
        count = len(records.ids)
        sensors = zip(self._sensor_encoders[records.behavior], records.observations, strict=True)
        columns = [
            _floats(7, records.reward, count),
            repeat(_ENDINGS[records.ending], count),
            [_integer(10, agent_id) for agent_id in records.ids.tolist()],
            _masks(records),
            *(encode(values) for encode, values in sensors),
        ]
        if records.group_ids is not None:
            columns.append([_integer(14, group_id) for group_id in records.group_ids.tolist()])
            columns.append(_floats(15, records.group_reward, count))
        return [_prefix(1, len(row)) + row for row in map(b"".join, zip(*columns, strict=True))]

    def _add_behavior(self, behavior: Behavior) -> dict[str, object]:
        """Prepare the behavior's sensor encoders, and return the fields of its `Brain` message."""
        continuous = behavior.continuous
        branches = behavior.branches
        spec = {"continuous": continuous, "discrete": len(branches), "branches": branches}
        brain = {"name": behavior.name, "is_training": True, "action_spec": spec}
        if continuous and branches:
            self._require("hybridActions")
        else:
            brain |= {"old_sizes": branches or [continuous], "old_space_type": int(not branches)}
        self._sensor_encoders[behavior] = [
            self._camera_encoder(sensor)
            if isinstance(sensor, CameraSensor)
            else self._float_encoder(sensor)
            for sensor in behavior.sensors
        ]
        return brain

    def _require(self, capability: str) -> None:
        if capability not in self._capabilities:
            raise ProtocolError(f"the trainer lacks the capability {capability}")

    def _float_encoder(self, sensor: FloatSensor) -> _SensorEncoder:
        properties = [_NONE]
        if len(sensor.shape) == 2:
            self._require("variableLengthObservation")
            properties = [_VARIABLE_SIZE, _NONE]
        size = 4 * math.prod(sensor.shape)
        data_prefix = _prefix(1, size) if size else b""
        head = Observation(shape=sensor.shape).SerializeToString()
        head += _prefix(4, len(data_prefix) + size) + data_prefix
        tail = Observation(
            dimension_properties=properties, observation_type=int(sensor.goal), name=sensor.name
        ).SerializeToString()
        head = _prefix(13, len(head) + size + len(tail)) + head

        def encode(values: np.ndarray) -> list[bytes]:
            data = values.astype("<f4", copy=False).tobytes()
            return [head + data[i * size : (i + 1) * size] + tail for i in range(len(values))]

        return encode

    def _camera_encoder(self, sensor: CameraSensor) -> _SensorEncoder:
        _, channels, height, width = sensor.pictures.shape
        shape = [height, width, channels]
        properties = [_TRANSLATIONAL, _TRANSLATIONAL, _NONE]
        if self._options.channels_first:
            shape = [channels, height, width]
            properties = properties[::-1]
        pixels_are_chw = self._options.planar_floats
        compressed = (
            sensor.png
            and (channels <= 3 or "concatenatedPngObservations" in self._capabilities)
            and (sensor.stack == 1 or "compressedChannelMapping" in self._capabilities)
        )

        @cache
        def encoded(index: int) -> bytes:
            picture = sensor.pictures[index]
            observation = Observation(
                shape=shape,
                dimension_properties=properties,
                observation_type=int(sensor.goal),
                name=sensor.name,
            )
            if compressed:
                observation.compression_type = 1
                observation.compressed_data, mapping = png.compress(picture, sensor.stack)
                observation.channel_mapping.extend(mapping)
            else:
                pixels = picture if pixels_are_chw else picture.transpose(1, 2, 0)
                observation.float_data.data.extend((pixels.ravel() / np.float32(255)).tolist())
            return _nested(13, observation.SerializeToString())

        return lambda indices: [encoded(index) for index in indices.tolist()]


def _masks(records: Records) -> list[bytes]:
    count = len(records.ids)
    size = sum(records.behavior.branches)
    if records.forbidden is None:
        return [_nested(11, bytes(size)) if size else b""] * count
    head = _prefix(11, size)
    data = records.forbidden.tobytes()
    return [head + data[start : start + size] for start in range(0, count * size, size)]


def _floats(field_number: int, values: np.ndarray | None, count: int) -> list[bytes]:
    if values is None:
        return [b""] * count
    tag = field_number << 3 | 5
    return [struct.pack("<Bf", tag, value) if value else b"" for value in values.tolist()]


def _nested(field_number: int, data: bytes) -> bytes:
    """Encode a length-delimited field: a message, a string or a packed list."""
    return _prefix(field_number, len(data)) + data


@cache
def _prefix(field_number: int, size: int) -> bytes:
    """Encode the tag and the length that come before a length-delimited field's data."""
    return _varint(field_number << 3 | 2) + _varint(size)


@cache
def _integer(field_number: int, value: int) -> bytes:
    return _varint(field_number << 3) + _varint(value) if value else b""


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
