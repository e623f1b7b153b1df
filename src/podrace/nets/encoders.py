"""Image encoders: from pixels between 0 and 1 to a row of features."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from podrace.config.images import Image
from podrace.nets.convolution import Conv, Images
from podrace.nets.layers import HIDDEN_GAIN, Dense

_STACKS = {
    "nature": (((32, 8, 4), (64, 4, 2), (64, 3, 1)), 512),  # Mnih et al. 2015
    "small": (((16, 3, 1),), 128),  # Young and Tian 2019, arXiv:1903.03176
}
"""Each convolution's filters, size and stride, and then the width of the dense layer."""


class ConvStack(eqx.Module):
    convolutions: tuple[Conv, ...]
    dense: Dense

    def __init__(self, image: Image, rng: np.random.Generator) -> None:
        layers, outputs = _STACKS[image.encoder]
        height, width, channels = image.shape
        convolutions = []
        for filters, size, stride in layers:
            convolutions.append(Conv(channels, filters, size, rng, stride=stride))
            height, width = (height - size) // stride + 1, (width - size) // stride + 1
            channels = filters
        self.convolutions = tuple(convolutions)
        self.dense = Dense.create(height * width * channels, outputs, HIDDEN_GAIN, rng)

    def __call__(self, x: Images) -> Float[Array, "B F"]:
        for convolution in self.convolutions:
            x = jax.nn.relu(convolution(x))
        return jax.nn.relu(self.dense(x.reshape(len(x), -1)))


class Residual(eqx.Module):
    """IMPALA's deep encoder (Espeholt et al. 2018, arXiv:1802.01561), pooling 2 by 2.

    Each of three stages is a convolution, a pooling and two residual blocks.
    """

    stages: tuple[tuple[Conv, ...], ...]
    dense: Dense

    def __init__(self, image: Image, rng: np.random.Generator) -> None:
        height, width, channels = image.shape
        stages = []
        for filters in (16, 32, 32):
            # A block's second convolution starts small, so that depth does not inflate the output.
            shapes = [(channels, 1.0), *[(filters, HIDDEN_GAIN), (filters, 0.3)] * 2]
            stages.append(tuple(Conv(n, filters, 3, rng, padding=1, gain=g) for n, g in shapes))
            height, width, channels = -(-height // 2), -(-width // 2), filters
        self.stages = tuple(stages)
        self.dense = Dense.create(height * width * channels, 256, HIDDEN_GAIN, rng)

    def __call__(self, x: Images) -> Float[Array, "B F"]:
        for entry, *blocks in self.stages:
            x = _pool(entry(x))
            for first, second in zip(blocks[::2], blocks[1::2], strict=True):
                x += second(jax.nn.relu(first(jax.nn.relu(x))))
        return jax.nn.relu(self.dense(jax.nn.relu(x).reshape(len(x), -1)))


def _pool(x: Images) -> Images:
    rows, height, width, channels = x.shape
    x = jnp.pad(x, [(0, 0), (0, height % 2), (0, width % 2), (0, 0)], constant_values=-jnp.inf)
    return x.reshape(rows, -(-height // 2), 2, -(-width // 2), 2, channels).max(axis=(2, 4))


def image_encoder(image: Image, rng: np.random.Generator) -> Any:
    return Residual(image, rng) if image.encoder == "residual" else ConvStack(image, rng)
