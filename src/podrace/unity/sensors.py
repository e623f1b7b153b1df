"""Reads one sensor's observations, for many agents at once."""

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import PngImagePlugin

from podrace.core.errors import ContractError
from podrace.core.spaces import Array, Form, Leaf

_CHANNELS_FIRST, _CHANNELS_LAST, ENTITIES = (1, 2, 2), (2, 2, 1), (4, 1)
_GOAL = 1
_PNG = b"\x89PNG\r\n\x1a\n"
_MOST_VALUES = 2**26


class Sensor:
    """An image always comes out with its channels first, which is how Unity feeds a model."""

    def __init__(self, index: int, first: Any, channels_last: bool, planar_floats: bool) -> None:
        """`first` is an observation of it. `channels_last` holds if that does not tell.

        Unity writes an uncompressed image pixel by pixel, whatever order its shape is in. With
        `planar_floats` it is read in the order of its shape.
        """
        self._index, shape = index, tuple(first.shape)
        properties = tuple(first.properties) if any(first.properties) else ()
        if not min(shape, default=-1) >= 0 or math.prod(max(n, 1) for n in shape) > _MOST_VALUES:
            raise self._error(f"has the shape {list(shape)}")
        self._compressed, self._mapping = bool(first.compression), np.array(first.mapping, int)
        form: Form = "entities" if (len(shape), properties) == (2, ENTITIES) else "plain"
        if len(shape) == 3 and min(shape) and properties in ((), _CHANNELS_FIRST, _CHANNELS_LAST):
            if self._compressed:
                sides = self._planes(first.png, None).shape[1:]
                fits = shape[:2] == sides, shape[1:] == sides
                channels_last = fits[0] if fits[0] != fits[1] else channels_last
            channels_last = properties == _CHANNELS_LAST if properties else channels_last
            form, shape = "image", (shape[2], *shape[:2]) if channels_last else shape
        elif self._compressed or (form == "plain" and len(shape) != 1):
            raise self._error(
                f"has the shape {list(shape)} and the properties {list(first.properties)}, so it "
                "is neither a vector, an image nor a set of entities"
            )
        self._by_pixel = form == "image" and (channels_last or not planar_floats)
        used = self._mapping[self._mapping >= 0]
        averaged = len(set(used)) < len(used) if len(self._mapping) else shape[0] == 1
        dtype = np.dtype(np.uint8 if self._compressed and not averaged else np.float32)
        low, high = (0, 255 if dtype == np.uint8 else 1) if form == "image" else (-np.inf, np.inf)
        bounds = np.full(shape, low, dtype), np.full(shape, high, dtype)
        self.leaf = Leaf((index,), "box", dtype, *bounds, form, first.kind == _GOAL)
        payload = 4 * self.leaf.size
        self._header = 1 + -(-payload.bit_length() // 7) if payload else 0

    def read(self, observations: Sequence[Any]) -> Array:
        leaf, rows = self.leaf, len(observations)
        if self._compressed:
            return np.stack([self._image(it.png) for it in observations])
        blobs, size = [it.floats for it in observations], self._header + 4 * leaf.size
        if set(map(len, blobs)) != {size}:
            raise self._error(f"does not hold the {leaf.size} numbers of its shape")
        raw = np.frombuffer(b"".join(blobs), np.uint8).reshape(rows, size)
        values = raw[:, self._header :].copy().view("<f4") if size else np.zeros(0, np.float32)
        if not self._by_pixel:
            return values.reshape(rows, *leaf.shape)
        by_pixel = values.reshape(rows, *leaf.shape[1:], leaf.shape[0])
        return np.ascontiguousarray(by_pixel.transpose(0, 3, 1, 2))

    def _image(self, data: bytes) -> Array:
        (channels, *sides), mapping = self.leaf.shape, self._mapping
        planes = self._planes(data, tuple(sides))
        if not len(mapping):
            mapping = np.zeros(3, int) if channels == 1 else np.arange(channels)
            planes = planes[: len(mapping)]
        if len(planes) != len(mapping) or set(mapping.tolist()) - {-1} != set(range(channels)):
            raise self._error(f"has {len(planes)} channels that do not make its {channels}")
        if self.leaf.dtype == np.uint8:
            return planes[np.argsort(mapping)[-channels:]]
        means = [planes[mapping == channel].mean(0, np.float32) for channel in range(channels)]
        return np.stack(means) / np.float32(255)

    def _planes(self, data: bytes, sides: tuple[int, ...] | None) -> Array:
        """Decode PNG files that stand end to end."""
        images: list[Array] = []
        start = 0
        try:
            while start < len(data) or not images:
                end = _end_of_png(data, start)
                image = PngImagePlugin.PngImageFile(io.BytesIO(data[start:end]))
                sides = sides or image.size[::-1]
                if image.size[::-1] != sides or math.prod(sides) > _MOST_VALUES:
                    raise ValueError(f"it is {image.height} by {image.width}")
                rgb = image if image.mode == "RGB" else image.convert("RGB")
                images.append(np.asarray(rgb).transpose(2, 0, 1))
                start = end
        except (OSError, ValueError, SyntaxError, EOFError) as error:
            raise self._error(f"is not a PNG image of its shape ({error})") from None
        return np.concatenate(images)

    def _error(self, problem: str) -> ContractError:
        return ContractError(f"observation {self._index} {problem}")


def _end_of_png(data: bytes, start: int) -> int:
    if not data.startswith(_PNG, start):
        raise ValueError("it has no signature")
    place, kind = start + len(_PNG), b""
    while kind != b"IEND":
        if place + 12 > len(data):
            raise ValueError("it is cut short")
        kind = data[place + 4 : place + 8]
        place += 12 + int.from_bytes(data[place : place + 4], "big")
    return place
