"""Decides which observations are images, and which encoder reads each."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from podrace.config.schema import NetworkConfig
from podrace.config.values import Encoder
from podrace.core.errors import InputError
from podrace.core.spaces import Arrays, Leaf, RoleSpec

_MIN_SIDE: dict[Encoder, int] = {
    "nature": 36,
    "residual": 3,
    "small": 3,
    "simple": 20,
    "nature_cnn": 36,
    "match3": 5,
    "fully_connected": 1,
    "resnet": 15,
}
"""The shortest side, in pixels, that each encoder can read."""
_NATURE = (32, 8, 4), (64, 4, 2), (64, 3, 1)  # Mnih et al. 2015
CONVOLUTIONS: dict[str, tuple[tuple[int, int, int], ...]] = {
    "nature": _NATURE,
    "small": ((16, 3, 1),),  # Young and Tian 2019, arXiv:1903.03176
    "simple": ((16, 8, 4), (32, 4, 2)),
    "nature_cnn": _NATURE,
    "match3": ((35, 3, 1), (144, 3, 1)),
    "fully_connected": (),
}
"""Each convolution's filters, size and stride."""
FIXED_WIDTHS = {"nature": 512, "small": 128, "residual": 256}
"""The other encoders come from ML-Agents, and are as wide as the first hidden layer."""
_MIN_AUTO_SIDE = 5
_LARGEST_CODE = 32


class ImageSpec(NamedTuple):
    """A leaf of the observation that is read as an image."""

    leaf: Leaf
    axes: tuple[int, ...]
    """The leaf's axes in this order: height, width, and then all that make up the channels."""
    encoder: Encoder
    frames: int = 1
    """How many are stacked. Each adds its channels."""

    @property
    def shape(self) -> tuple[int, int, int]:
        """Height, width and channels."""
        height, width = (self.leaf.shape[axis] for axis in self.axes[:2])
        return height, width, self.frames * self.leaf.size // (height * width)


def find_images(spec: RoleSpec, network: NetworkConfig) -> tuple[ImageSpec, ...]:
    """Return the leaves that the env declares as images, and the Boxes that can be read as such."""
    if network.encoder == "flat":
        return ()
    images = []
    for leaf in spec.observation:
        if leaf.form == "image":
            images.append(_declared_image(leaf, network.encoder))
        elif image := _inferred_image(leaf, network.encoder):
            images.append(image)
    if not images and network.encoder != "auto" and network.style != "mlagents":
        raise InputError(
            f"network.encoder {network.encoder} needs an image with sides of "
            f"{_MIN_SIDE[network.encoder]} or more, but the observation is {spec.observation}."
        )
    return tuple(images)


def has_only_code_grids(spec: RoleSpec, batches: Sequence[Arrays]) -> bool:
    """Whether all that would be read as images are small grids of codes, such as MiniGrid's.

    Their spaces say 0 to 255, and scaled as pixels their few low values would all be nearly black.
    """
    images = find_images(spec, NetworkConfig())
    return bool(images) and all(
        image.leaf.form == "plain"
        and image.encoder == "small"
        and image.leaf.high.max() == 255
        and 0 < max(batch[image.leaf.name].max() for batch in batches) <= _LARGEST_CODE
        for image in images
    )


def _declared_image(leaf: Leaf, encoder: Encoder | Literal["auto"]) -> ImageSpec:
    """A declared image has its channels first."""
    side = min(leaf.shape[1:])
    if encoder == "auto":
        candidates: tuple[Encoder, ...] = "nature", "small", "fully_connected"
        encoder = next(name for name in candidates if side >= _MIN_SIDE[name])
    if side < _MIN_SIDE[encoder]:
        raise InputError(
            f"The {encoder} encoder needs an image with sides of {_MIN_SIDE[encoder]} or "
            f"more, but the observation is {leaf}."
        )
    return ImageSpec(leaf, (1, 2, 0), encoder)


def _inferred_image(leaf: Leaf, encoder: Encoder | Literal["auto"]) -> ImageSpec | None:
    """Read a Box of 2 to 4 axes as an image, whose sides are the longest two neighbouring axes.

    With `auto`, the Box must also look like an image: sides of 5 or more, values from 0 to 1 or to
    255, and an axis for channels, unless it is large and made of bytes.
    """
    if leaf.kind != "box" or leaf.form != "plain" or not 2 <= len(leaf.shape) <= 4:
        return None
    # In a tie, such as 12 planes of 8 by 8, the square wins.
    scores = [(min(a, b), a == b) for a, b in pairwise(leaf.shape)]
    height_axis = scores.index(max(scores))
    side_axes = height_axis, height_axis + 1
    channel_axes = [axis for axis in range(len(leaf.shape)) if axis not in side_axes]
    axes = (*side_axes, *channel_axes)
    side = min(leaf.shape[axis] for axis in side_axes)
    if encoder != "auto":
        return ImageSpec(leaf, axes, encoder) if side >= _MIN_SIDE[encoder] else None

    has_pixel_bounds = (leaf.low == 0).all() and np.isin(leaf.high, (1, 255)).all()
    is_large = side >= _MIN_SIDE["nature"]
    has_image_shape = bool(channel_axes) or (is_large and leaf.dtype == np.uint8)
    if has_pixel_bounds and has_image_shape and side >= _MIN_AUTO_SIDE:
        return ImageSpec(leaf, axes, "nature" if is_large else "small")
    return None


def pixel_range(leaf: Leaf) -> float:
    """Return the value of a pixel at full brightness."""
    high = float(leaf.high.max())
    return high if 0 < high < 1e30 else 1.0


def has_leaky_relus(encoder: Encoder) -> bool:
    return encoder not in FIXED_WIDTHS
