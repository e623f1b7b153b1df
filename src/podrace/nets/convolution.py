"""A convolution that is fast on the CPU too.

Inside a loop, XLA's CPU backend computes a convolution's gradients some fifty times slower than it
should. So on the CPU the stride is turned into channels, one matrix product applies every offset of
the kernel to every pixel, and the results are shifted and added. Other devices use XLA's own.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from podrace.nets import backends
from podrace.nets.layers import HIDDEN_GAIN, Initializer, zero_bias
from podrace.nets.operators import standard_operator

Images = Float[Array, "B H W C"]
Kernel = Float[Array, "K K C O"]
ImageShape = tuple[int, int, int]
"""Height, width and channels."""


class Conv(eqx.Module):
    """A convolution with a square kernel and a bias, for images of one shape."""

    kernel: Kernel
    bias: Float[Array, " O"]
    stride: int = eqx.field(static=True)
    padding: int = eqx.field(static=True)
    output_shape: ImageShape = eqx.field(static=True)

    def __init__(
        self,
        input_shape: ImageShape,
        filters: int,
        size: int,
        initializer: Initializer,
        *,
        stride: int = 1,
        padding: int = 0,
        gain: float = HIDDEN_GAIN,
    ) -> None:
        height, width, channels = input_shape
        matrix = initializer.weights(size * size * channels, filters, gain, mlagents_gain=3**-0.5)
        self.kernel = matrix.reshape(size, size, channels, filters)
        self.bias = zero_bias(filters)
        self.stride = stride
        self.padding = padding
        height, width = ((side + 2 * padding - size) // stride + 1 for side in (height, width))
        self.output_shape = height, width, filters

    def __call__(self, x: Images) -> Images:
        convolved = convolve(x, self.kernel, stride=self.stride, padding=self.padding)
        return convolved + self.bias[None, None, None]


@standard_operator
def convolve(x: Images, kernel: Kernel, *, stride: int, padding: int = 0) -> Images:
    """Pad with zeros and convolve. The kernel's size must be a multiple of the stride."""
    if padding:
        x = jnp.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    implementation = _convolve_by_product if backends.traces_for_cpu() else _convolve_with_xla
    return implementation(x, kernel, stride)


def _convolve_with_xla(x: Images, kernel: Kernel, stride: int) -> Images:
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, "VALID", dimension_numbers=layout)


def _convolve_by_product(x: Images, kernel: Kernel, stride: int) -> Images:
    x = _space_to_depth(x, stride)
    kernel = _space_to_depth(kernel.transpose(3, 0, 1, 2), stride).transpose(3, 1, 2, 0)
    rows, height, width, channels = x.shape
    _, size, _, filters = kernel.shape
    products = x.reshape(-1, channels) @ kernel.reshape(channels, -1)
    products = products.reshape(rows, height, width, -1)
    out_height = height - size + 1
    out_width = width - size + 1
    shifted = [
        products[:, i : i + out_height, j : j + out_width, n * filters : (n + 1) * filters]
        for n, (i, j) in enumerate(np.ndindex(size, size))
    ]
    return sum(shifted[1:], shifted[0])


def _space_to_depth(x: Array, stride: int) -> Array:
    """Move each stride-by-stride square into the channels. Pixels in no square are dropped."""
    rows, height, width, channels = x.shape
    height //= stride
    width //= stride
    squares = x[:, : height * stride, : width * stride].reshape(
        rows, height, stride, width, stride, channels
    )
    return squares.transpose(0, 1, 3, 2, 4, 5).reshape(rows, height, width, -1)
