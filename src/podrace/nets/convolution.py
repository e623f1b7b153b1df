"""A convolution that is fast on the CPU too.

Inside a loop, XLA's CPU backend computes a convolution's gradients some fifty times slower than it
should. So there the stride is turned into channels, one matrix product applies every offset of the
kernel to every pixel, and the results are shifted and added. Other devices use XLA's own.
"""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from podrace.nets.layers import HIDDEN_GAIN, Initializer, no_bias

Images = Float[Array, "B H W C"]
Kernel = Float[Array, "K K C O"]


def convolve(x: Images, kernel: Kernel, stride: int) -> Images:
    """Convolve without padding. The kernel's size must be a multiple of the stride."""
    cpu, default = partial(_as_product, stride=stride), partial(_plain, stride=stride)
    return jax.lax.platform_dependent(x, kernel, cpu=cpu, default=default)


def _plain(x: Images, kernel: Kernel, stride: int) -> Images:
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, "VALID", dimension_numbers=layout)


def _as_product(x: Images, kernel: Kernel, stride: int) -> Images:
    x = _fold(x, stride)
    kernel = _fold(kernel.transpose(3, 0, 1, 2), stride).transpose(3, 1, 2, 0)
    (rows, height, width, channels), (_, size, _, outputs) = x.shape, kernel.shape
    products = x.reshape(-1, channels) @ kernel.reshape(channels, -1)
    products = products.reshape(rows, height, width, -1)
    shifted = [
        products[
            :, i : height - size + 1 + i, j : width - size + 1 + j, n * outputs : (n + 1) * outputs
        ]
        for n, (i, j) in enumerate(np.ndindex(size, size))
    ]
    return sum(shifted[1:], shifted[0])


def _fold(x: Array, stride: int) -> Array:
    """Move each stride-by-stride square into the channels, dropping what no square covers."""
    rows, height, width, channels = x.shape
    height, width = height // stride, width // stride
    squares = x[:, : height * stride, : width * stride].reshape(
        rows, height, stride, width, stride, channels
    )
    return squares.transpose(0, 1, 3, 2, 4, 5).reshape(rows, height, width, -1)


class Conv(eqx.Module):
    kernel: Kernel
    bias: Float[Array, " O"]
    stride: int = eqx.field(static=True)
    padding: int = eqx.field(static=True)

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int,
        start: Initializer,
        *,
        stride: int = 1,
        padding: int = 0,
        gain: float = HIDDEN_GAIN,
    ) -> None:
        flat = start.weights(size * size * inputs, outputs, gain, mlagents=3**-0.5)
        self.kernel, self.bias = flat.reshape(size, size, inputs, outputs), no_bias(outputs)
        self.stride, self.padding = stride, padding

    def __call__(self, x: Images) -> Images:
        if self.padding:
            x = jnp.pad(x, [(0, 0), *[(self.padding, self.padding)] * 2, (0, 0)])
        return convolve(x, self.kernel, self.stride) + self.bias[None, None, None]
