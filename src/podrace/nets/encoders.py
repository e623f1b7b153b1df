"""Image encoders: from pixels between 0 and 1 to a row of features."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from podrace.config.images import Image
from podrace.nets.convolution import Conv, Images
from podrace.nets.layers import HIDDEN_GAIN, Dense, Initializer

_NATURE = (32, 8, 4), (64, 4, 2), (64, 3, 1)  # Mnih et al. 2015
_STACKS = {
    "nature": _NATURE,
    "small": ((16, 3, 1),),  # Young and Tian 2019, arXiv:1903.03176
    "simple": ((16, 8, 4), (32, 4, 2)),
    "nature_cnn": _NATURE,
    "match3": ((35, 3, 1), (144, 3, 1)),
    "fully_connected": (),
}
"""Each convolution's filters, size and stride."""
_OWN_WIDTHS = {"nature": 512, "small": 128, "residual": 256}
"""The others are ML-Agents', and are as wide as the first hidden layer."""


class ConvStack(eqx.Module):
    convolutions: tuple[Conv, ...]
    dense: Dense
    leak: float = eqx.field(static=True)

    def __init__(self, image: Image, outputs: int, start: Initializer) -> None:
        height, width, channels = image.shape
        convolutions = []
        for filters, size, stride in _STACKS[image.encoder]:
            convolutions.append(Conv(channels, filters, size, start, stride=stride))
            height, width = (height - size) // stride + 1, (width - size) // stride + 1
            channels = filters
        self.convolutions = tuple(convolutions)
        self.dense = start.dense(height * width * channels, outputs, HIDDEN_GAIN, HIDDEN_GAIN)
        self.leak = 0.0 if image.encoder in _OWN_WIDTHS else 0.01

    def __call__(self, x: Images) -> Float[Array, "B F"]:
        for convolution in self.convolutions:
            x = self._activation(convolution(x))
        return self._activation(self.dense(x.reshape(len(x), -1)))

    def _activation(self, x: Array) -> Array:
        return jax.nn.leaky_relu(x, self.leak) if self.leak else jax.nn.relu(x)


class Residual(eqx.Module):
    """IMPALA's deep encoder (Espeholt et al. 2018, arXiv:1802.01561).

    Each of three stages is a convolution, a pooling and two residual blocks. `residual` pools 2 by
    2 and has ReLUs. ML-Agents' `resnet` pools 3 by 3 at a stride of 2, and has SiLUs.
    """

    stages: tuple[tuple[Conv, ...], ...]
    dense: Dense
    resnet: bool = eqx.field(static=True)

    def __init__(self, image: Image, outputs: int, start: Initializer) -> None:
        height, width, channels = image.shape
        stages, self.resnet = [], image.encoder == "resnet"
        for filters in (16, 32, 32):
            # A block's second convolution starts small, so that depth does not inflate the output.
            shapes = [(channels, 1.0), *[(filters, HIDDEN_GAIN), (filters, 0.3)] * 2]
            stages.append(tuple(Conv(n, filters, 3, start, padding=1, gain=g) for n, g in shapes))
            height, width = ((side + (-1 if self.resnet else 1)) // 2 for side in (height, width))
            channels = filters
        self.stages = tuple(stages)
        self.dense = start.dense(height * width * channels, outputs, HIDDEN_GAIN, HIDDEN_GAIN)

    def __call__(self, x: Images) -> Float[Array, "B F"]:
        activation: Callable[[Array], Array] = jax.nn.silu if self.resnet else jax.nn.relu
        for entry, *blocks in self.stages:
            x = (_overlapping_pool if self.resnet else _pool)(entry(x))
            for first, second in zip(blocks[::2], blocks[1::2], strict=True):
                x += second(activation(first(activation(x))))
        return jax.nn.relu(self.dense(activation(x).reshape(len(x), -1)))


def _pool(x: Images) -> Images:
    rows, height, width, channels = x.shape
    x = jnp.pad(x, [(0, 0), (0, height % 2), (0, width % 2), (0, 0)], constant_values=-jnp.inf)
    return x.reshape(rows, -(-height // 2), 2, -(-width // 2), 2, channels).max(axis=(2, 4))


def _overlapping_pool(x: Images) -> Images:
    x = jnp.maximum(jnp.maximum(x[:, :-2:2], x[:, 1:-1:2]), x[:, 2::2])
    return jnp.maximum(jnp.maximum(x[:, :, :-2:2], x[:, :, 1:-1:2]), x[:, :, 2::2])


def image_encoder(image: Image, hidden: int, start: Initializer) -> Any:
    kind = ConvStack if image.encoder in _STACKS else Residual
    return kind(image, _OWN_WIDTHS.get(image.encoder, hidden), start)
