"""Which observations are images, and which encoder reads each."""

from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from podrace.config.schema import NetworkConfig
from podrace.config.values import Encoder
from podrace.core.errors import InputError
from podrace.core.spaces import Leaf, RoleSpec

_SHORTEST_SIDE: dict[Encoder, int] = {"nature": 36, "residual": 3, "small": 3}
_SHORTEST_SIDE |= {"simple": 20, "nature_cnn": 36, "match3": 5, "fully_connected": 1, "resnet": 15}
_MULTIPLIES_PER_PIXEL: dict[Encoder, int] = {"nature": 1300, "residual": 7500, "small": 2000}
_MULTIPLIES_PER_PIXEL |= {"simple": 400, "nature_cnn": 1300, "match3": 40_000, "resnet": 9000}
_MULTIPLIES_PER_PIXEL |= {"fully_connected": 400}


class Image(NamedTuple):
    leaf: Leaf
    axes: tuple[int, ...]
    """The leaf's axes in the order height, width, and then all that make up the channels."""
    encoder: Encoder

    @property
    def shape(self) -> tuple[int, int, int]:
        height, width = (self.leaf.shape[axis] for axis in self.axes[:2])
        return height, width, self.leaf.size // (height * width)

    @property
    def multiplies(self) -> int:
        """Roughly, for one pass through its encoder."""
        return self.shape[0] * self.shape[1] * _MULTIPLIES_PER_PIXEL[self.encoder]


def find_images(spec: RoleSpec, network: NetworkConfig) -> tuple[Image, ...]:
    """An image is a Box of 2 to 4 axes, of which two neighbours are the longest: its sides.

    Left to `auto`, it must also look like one: sides of 5 or more, values from 0 to 1 or to 255,
    and an axis for channels unless it is made of bytes and is large.
    """
    if network.encoder == "flat":
        return ()
    images = []
    for leaf in spec.observation:
        if leaf.form == "image":
            images.append(_declared(leaf, network.encoder))
        if leaf.kind != "box" or leaf.form != "plain" or not 2 <= len(leaf.shape) <= 4:
            continue
        pairs = [(min(pair), pair[0] == pair[1]) for pair in pairwise(leaf.shape)]
        first = pairs.index(max(pairs))  # In a tie, such as 12 planes of 8 by 8, the square wins.
        axes = (first, first + 1, *(a for a in range(len(leaf.shape)) if a - first not in (0, 1)))
        side = min(leaf.shape[first : first + 2])
        if network.encoder == "auto":
            bounded = (leaf.low == 0).all() and np.isin(leaf.high, (1, 255)).all()
            large = side >= _SHORTEST_SIDE["nature"]
            if bounded and side >= 5 and (len(axes) > 2 or (large and leaf.dtype == np.uint8)):
                images.append(Image(leaf, axes, "nature" if large else "small"))
        elif side >= _SHORTEST_SIDE[network.encoder]:
            images.append(Image(leaf, axes, network.encoder))
    if not images and network.encoder != "auto" and network.style != "mlagents":
        raise InputError(
            f"network.encoder {network.encoder} needs an image with sides of "
            f"{_SHORTEST_SIDE[network.encoder]} or more, but the observation is {spec.observation}."
        )
    return tuple(images)


def _declared(leaf: Leaf, encoder: Encoder | Literal["auto"]) -> Image:
    side = min(leaf.shape[1:])
    if encoder == "auto":
        fitting: tuple[Encoder, ...] = "nature", "small", "fully_connected"
        encoder = next(it for it in fitting if side >= _SHORTEST_SIDE[it])
    if side < _SHORTEST_SIDE[encoder]:
        raise InputError(
            f"The {encoder} encoder needs an image with sides of {_SHORTEST_SIDE[encoder]} or "
            f"more, but the observation is {leaf}."
        )
    return Image(leaf, (1, 2, 0), encoder)
