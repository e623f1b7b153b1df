"""Image encoders, which map pixels between 0 and 1 to a row of features."""

import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from podrace.config.images import CONVOLUTIONS, FIXED_WIDTHS, ImageSpec, has_leaky_relus
from podrace.nets.convolution import Conv, Images
from podrace.nets.layers import HIDDEN_GAIN, Dense, Initializer
from podrace.nets.operators import standard_operator


class ConvStack(eqx.Module):
    """Convolutions and then a dense layer, each followed by a ReLU. ML-Agents' ReLUs are leaky."""

    convolutions: tuple[Conv, ...]
    dense: Dense
    leaky: bool = eqx.field(static=True)

    def __init__(self, image: ImageSpec, outputs: int, initializer: Initializer) -> None:
        shape = image.shape
        convolutions = []
        for filters, size, stride in CONVOLUTIONS[image.encoder]:
            convolutions.append(Conv(shape, filters, size, initializer, stride=stride))
            shape = convolutions[-1].output_shape
        self.convolutions = tuple(convolutions)
        self.dense = initializer.dense(math.prod(shape), outputs, HIDDEN_GAIN, mlagents=HIDDEN_GAIN)
        self.leaky = has_leaky_relus(image.encoder)

    def __call__(self, x: Images) -> Float[Array, "B F"]:
        for convolution in self.convolutions:
            x = self._activation(convolution(x))
        return self._activation(self.dense(x.reshape(len(x), -1)))

    def _activation(self, x: Array) -> Array:
        return leaky_relu(x, slope=0.01) if self.leaky else jax.nn.relu(x)


class ResidualEncoder(eqx.Module):
    """IMPALA's deep encoder (Espeholt et al. 2018, arXiv:1802.01561).

    Each of three stages is a convolution, a pooling and two residual blocks. `residual` pools 2 by
    2 and has ReLUs. ML-Agents' `resnet` pools 3 by 3 at a stride of 2, and has SiLUs.
    """

    stages: tuple[tuple[Conv, ...], ...]
    dense: Dense
    resnet: bool = eqx.field(static=True)

    def __init__(self, image: ImageSpec, outputs: int, initializer: Initializer) -> None:
        self.resnet = image.encoder == "resnet"
        shape = image.shape
        stages = []
        for filters in (16, 32, 32):
            entry = Conv(shape, filters, 3, initializer, padding=1, gain=1.0)
            height, width, _ = shape
            shape = self._pooled_side(height), self._pooled_side(width), filters
            # A block's second convolution starts small, so that depth does not inflate the output.
            blocks = [
                Conv(shape, filters, 3, initializer, padding=1, gain=gain)
                for gain in (HIDDEN_GAIN, 0.3, HIDDEN_GAIN, 0.3)
            ]
            stages.append((entry, *blocks))
        self.stages = tuple(stages)
        self.dense = initializer.dense(math.prod(shape), outputs, HIDDEN_GAIN, mlagents=HIDDEN_GAIN)

    def __call__(self, x: Images) -> Float[Array, "B F"]:
        activation: Callable[[Array], Array] = jax.nn.silu if self.resnet else jax.nn.relu
        pool = max_pool_3x3 if self.resnet else max_pool_2x2
        for entry, *blocks in self.stages:
            x = pool(entry(x))
            for first, second in zip(blocks[::2], blocks[1::2], strict=True):
                x += second(activation(first(activation(x))))
        return jax.nn.relu(self.dense(activation(x).reshape(len(x), -1)))

    def _pooled_side(self, side: int) -> int:
        return (side - 1) // 2 if self.resnet else (side + 1) // 2


ImageEncoder = ConvStack | ResidualEncoder


def make_image_encoder(image: ImageSpec, hidden: int, initializer: Initializer) -> ImageEncoder:
    """`hidden` is the width of the output, unless the encoder has a fixed one."""
    encoder_class = ConvStack if image.encoder in CONVOLUTIONS else ResidualEncoder
    return encoder_class(image, FIXED_WIDTHS.get(image.encoder, hidden), initializer)


@standard_operator
def leaky_relu(x: Array, *, slope: float) -> Array:
    return jax.nn.leaky_relu(x, slope)


@standard_operator
def max_pool_2x2(x: Images) -> Images:
    """Pool at a stride of 2. An odd side is padded at its end."""
    rows, height, width, channels = x.shape
    x = jnp.pad(x, [(0, 0), (0, height % 2), (0, width % 2), (0, 0)], constant_values=-jnp.inf)
    return x.reshape(rows, (height + 1) // 2, 2, (width + 1) // 2, 2, channels).max(axis=(2, 4))


@standard_operator
def max_pool_3x3(x: Images) -> Images:
    """Pool at a stride of 2, without padding."""
    x = jnp.maximum(jnp.maximum(x[:, :-2:2], x[:, 1:-1:2]), x[:, 2::2])
    return jnp.maximum(jnp.maximum(x[:, :, :-2:2], x[:, :, 1:-1:2]), x[:, :, 2::2])
