"""Reads one sensor's observations, for many agents at once."""

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import PngImagePlugin

from podrace.core.errors import ContractError
from podrace.core.spaces import Array, BoxForm, Leaf

# An observation's `properties` are Unity's `DimensionProperty` for each of its dimensions.
_CHANNELS_FIRST = (1, 2, 2)
_CHANNELS_LAST = (2, 2, 1)
ENTITIES = (4, 1)

_GOAL_KIND = 1
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_CHUNK_OVERHEAD = 12
"""The bytes of a chunk's length, type and checksum."""
_MAX_VALUES = 2**26


class Sensor:
    """One observation of a behavior. An image has its channels first, as Unity feeds a model."""

    def __init__(
        self, index: int, example: Any, *, channels_last: bool, planar_floats: bool
    ) -> None:
        """`example` is one of its observations. `channels_last` applies if that leaves it open.

        An uncompressed image is read pixel by pixel, whatever the order of its shape. With
        `planar_floats`, it is read in the order of its shape.
        """
        self._index = index
        self._compressed = bool(example.compression)
        self._mapping = np.array(example.mapping, int)
        """For each plane of the PNG files, its channel or -1. A channel is its planes' mean."""
        form = self._form_of(example)
        shape = tuple(example.shape)
        self._by_pixel = False
        self.has_open_order = False
        """Whether `planar_floats` changes what is read."""
        if form == "image":
            channels_last = self._has_channels_last(example, default=channels_last)
            self._by_pixel = channels_last or not planar_floats
            if channels_last:
                height, width, channels = shape
                shape = channels, height, width
            self.has_open_order = not (self._compressed or channels_last) and shape[0] > 1
        self.leaf = self._make_leaf(form, shape, is_goal=example.kind == _GOAL_KIND)
        # The floats follow a tag of one byte and their length, which has 7 bits in each byte.
        payload_bytes = 4 * self.leaf.size
        self._header_bytes = 1 + math.ceil(payload_bytes.bit_length() / 7) if payload_bytes else 0

    def read(self, observations: Sequence[Any]) -> Array:
        """Return one row for each observation."""
        if self._compressed:
            return np.stack([self._decode_image(observation.png) for observation in observations])
        leaf = self.leaf
        rows = len(observations)
        blobs = [observation.floats for observation in observations]
        size = self._header_bytes + 4 * leaf.size
        if set(map(len, blobs)) != {size}:
            raise self._error(f"does not hold the {leaf.size} numbers of its shape")
        if not size:
            return np.zeros((rows, *leaf.shape), np.float32)
        raw = np.frombuffer(b"".join(blobs), np.uint8).reshape(rows, size)
        values = raw[:, self._header_bytes :].copy().view("<f4")
        if not self._by_pixel:
            return values.reshape(rows, *leaf.shape)
        channels, height, width = leaf.shape
        by_pixel = values.reshape(rows, height, width, channels)
        return np.ascontiguousarray(by_pixel.transpose(0, 3, 1, 2))

    def _form_of(self, example: Any) -> BoxForm:
        shape = list(example.shape)
        properties = _properties_of(example)
        if min(shape, default=-1) < 0:
            raise self._error(f"has the shape {shape}")
        if math.prod(max(size, 1) for size in shape) > _MAX_VALUES:
            raise self._error(f"has the shape {shape}, and the limit is {_MAX_VALUES:,} numbers")
        if len(shape) == 3 and min(shape) and properties in ((), _CHANNELS_FIRST, _CHANNELS_LAST):
            return "image"
        if not self._compressed and len(shape) == 2 and properties == ENTITIES:
            return "entities"
        if not self._compressed and len(shape) == 1:
            return "plain"
        raise self._error(
            f"has the shape {shape} and the properties {list(example.properties)}, so it "
            "is neither a vector, an image nor a set of entities"
        )

    def _has_channels_last(self, example: Any, default: bool) -> bool:
        """Decide by an image's properties, or else by the size of its PNG file."""
        channels_last = default
        if self._compressed:
            shape = tuple(example.shape)
            sides = self._decode_planes(example.png, None).shape[1:]
            fits_channels_last = shape[:2] == sides
            fits_channels_first = shape[1:] == sides
            if fits_channels_last != fits_channels_first:
                channels_last = fits_channels_last
        if properties := _properties_of(example):
            return properties == _CHANNELS_LAST
        return channels_last

    def _make_leaf(self, form: BoxForm, shape: tuple[int, ...], is_goal: bool) -> Leaf:
        used = self._mapping[self._mapping >= 0]
        has_averaged_planes = len(set(used)) < len(used) if len(self._mapping) else shape[0] == 1
        as_bytes = self._compressed and not has_averaged_planes
        dtype = np.dtype(np.uint8 if as_bytes else np.float32)
        low, high = (0, 255 if as_bytes else 1) if form == "image" else (-np.inf, np.inf)
        return Leaf(
            path=(self._index,),
            kind="box",
            dtype=dtype,
            low=np.full(shape, low, dtype),
            high=np.full(shape, high, dtype),
            form=form,
            goal=is_goal,
        )

    def _decode_image(self, data: bytes) -> Array:
        channels, height, width = self.leaf.shape
        planes = self._decode_planes(data, (height, width))
        mapping = self._mapping
        if not len(mapping):
            mapping = np.zeros(3, int) if channels == 1 else np.arange(channels)
            planes = planes[: len(mapping)]
        if len(planes) != len(mapping) or set(mapping.tolist()) - {-1} != set(range(channels)):
            raise self._error(f"has {len(planes)} channels that do not make its {channels}")
        if self.leaf.dtype == np.uint8:
            return planes[np.argsort(mapping)[-channels:]]
        means = [planes[mapping == channel].mean(0, np.float32) for channel in range(channels)]
        return np.stack(means) / np.float32(255)

    def _decode_planes(self, data: bytes, sides: tuple[int, ...] | None) -> Array:
        """Return the RGB planes of concatenated PNG files. `sides` is their height and width."""
        images: list[Array] = []
        start = 0
        try:
            while start < len(data) or not images:
                end = _end_of_png(data, start)
                image = PngImagePlugin.PngImageFile(io.BytesIO(data[start:end]))
                sides = sides or (image.height, image.width)
                if (image.height, image.width) != sides or math.prod(sides) > _MAX_VALUES:
                    raise ValueError(f"it is {image.height} by {image.width}")
                rgb = image if image.mode == "RGB" else image.convert("RGB")
                images.append(np.asarray(rgb).transpose(2, 0, 1))
                start = end
        except (OSError, ValueError, SyntaxError, EOFError) as error:
            raise self._error(f"is not a PNG image of its shape ({error})") from None
        return np.concatenate(images)

    def _error(self, problem: str) -> ContractError:
        return ContractError(f"observation {self._index} {problem}")


def _properties_of(observation: Any) -> tuple[int, ...]:
    """Return the properties of its dimensions, or () if none is specified."""
    return tuple(observation.properties) if any(observation.properties) else ()


def _end_of_png(data: bytes, start: int) -> int:
    if not data.startswith(_PNG_SIGNATURE, start):
        raise ValueError("it has no signature")
    offset = start + len(_PNG_SIGNATURE)
    chunk_type = b""
    while chunk_type != b"IEND":
        if offset + _PNG_CHUNK_OVERHEAD > len(data):
            raise ValueError("it is cut short")
        chunk_type = data[offset + 4 : offset + 8]
        offset += _PNG_CHUNK_OVERHEAD + int.from_bytes(data[offset : offset + 4], "big")
    return offset
