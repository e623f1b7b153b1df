"""A convolution whose gradient is fast on the CPU too.

Inside a loop, XLA's CPU backend computes a convolution's gradients some fifty times slower than it
should. So there the stride is first turned into channels, the kernel's gradient is one matrix
product over patches, and the input's is a plain forward convolution. Other devices use XLA's own.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from podrace.nets.layers import HIDDEN_GAIN, no_bias, orthogonal

Images = Float[Array, "B H W C"]
Kernel = Float[Array, "K K C O"]


def _plain(x: Images, kernel: Kernel, stride: int, padding: int = 0) -> Images:
    layout = ("NHWC", "HWIO", "NHWC")
    edges = [(padding, padding)] * 2
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), edges, dimension_numbers=layout
    )


@jax.custom_vjp
def _unstrided(x: Images, kernel: Kernel) -> Images:
    return _plain(x, kernel, 1)


def _unstrided_gradients(saved: tuple[Images, Kernel], back: Images) -> tuple[Images, Kernel]:
    x, kernel = saved
    size, (_, height, width, outputs) = len(kernel), back.shape
    offsets = [(i, j) for i in range(size) for j in range(size)]
    patches = jnp.concatenate([x[:, i : i + height, j : j + width] for i, j in offsets], axis=-1)
    to_kernel = patches.reshape(-1, patches.shape[-1]).T @ back.reshape(-1, outputs)
    to_x = _plain(back, kernel[::-1, ::-1].swapaxes(2, 3), 1, padding=size - 1)
    return to_x, to_kernel.reshape(kernel.shape)


_unstrided.defvjp(lambda x, kernel: (_plain(x, kernel, 1), (x, kernel)), _unstrided_gradients)


def _fold(x: Array, stride: int) -> Array:
    """Move each stride-by-stride square into the channels, dropping what no square covers."""
    rows, height, width, channels = x.shape
    height, width = height // stride, width // stride
    squares = x[:, : height * stride, : width * stride].reshape(
        rows, height, stride, width, stride, channels
    )
    return squares.transpose(0, 1, 3, 2, 4, 5).reshape(rows, height, width, -1)


def _for_cpu(x: Images, kernel: Kernel, stride: int) -> Images:
    folded = _fold(kernel.transpose(3, 0, 1, 2), stride).transpose(1, 2, 3, 0)
    return _unstrided(_fold(x, stride), folded)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def convolve(x: Images, kernel: Kernel, stride: int) -> Images:
    """Convolve without padding. The kernel's size must be a multiple of the stride."""
    return _plain(x, kernel, stride)


def _gradients(stride: int, saved: tuple[Images, Kernel], back: Images) -> tuple[Images, Kernel]:
    def through(function: Callable[..., Images], x: Images, kernel: Kernel, back: Images) -> Any:
        return jax.vjp(partial(function, stride=stride), x, kernel)[1](back)

    cpu, default = partial(through, _for_cpu), partial(through, _plain)
    return jax.lax.platform_dependent(*saved, back, cpu=cpu, default=default)


convolve.defvjp(lambda x, kernel, stride: (_plain(x, kernel, stride), (x, kernel)), _gradients)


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
        rng: np.random.Generator,
        *,
        stride: int = 1,
        padding: int = 0,
        gain: float = HIDDEN_GAIN,
    ) -> None:
        flat = orthogonal(size * size * inputs, outputs, gain, rng)
        self.kernel, self.bias = flat.reshape(size, size, inputs, outputs), no_bias(outputs)
        self.stride, self.padding = stride, padding

    def __call__(self, x: Images) -> Images:
        if self.padding:
            x = jnp.pad(x, [(0, 0), *[(self.padding, self.padding)] * 2, (0, 0)])
        return convolve(x, self.kernel, self.stride) + self.bias[None, None, None]
