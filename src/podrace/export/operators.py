"""ONNX operators for the few functions that `podrace.nets` marks with `standard_operator`.

Everything else in a network is translated from its JAX primitives. These functions cannot be,
because a built-in network must keep to the operators that ML-Agents' own models use, which are the
only ones known to run in every Unity runtime:

- `elu`, `leaky_relu` and `masked_softmax` would need Where, and the softmax also ReduceMax;
- `softmax` would need ReduceMax, and `highest` Equal;
- the poolings would need ReduceMax, Max and Gather;
- `convolve` would not become a Conv with its own padding.

`one_hot` is here because the translator computes in float32, which cannot hold every integer.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from podrace.core.spaces import Leaf
from podrace.export.graph import Shape
from podrace.export.primitives import convolution
from podrace.export.tensor import Tensor
from podrace.nets import attention, choice_values, encoders, layers, observations
from podrace.nets.convolution import convolve

_CHANNELS_LAST = (0, 3, 1, 2)
"""Where the batch, channel, height and width axes are in podrace's images."""
_KERNEL_AXES = (3, 2, 0, 1)
"""Where the filter, channel, height and width axes are in podrace's kernels."""


def _elu(shape: Shape, x: Tensor) -> Tensor:
    if x.graph.for_unity:
        return x.map("Relu") + (x.clip(high=0).map("Exp") - 1)
    return x.map("Elu")


def _leaky_relu(shape: Shape, x: Tensor, *, slope: float) -> Tensor:
    return x.map("LeakyRelu", alpha=slope)


def _masked_softmax(shape: Shape, logits: Tensor, mask: Tensor) -> Tensor:
    return logits.where(mask, attention.MASKED_LOGIT).softmax()


def _softmax(shape: Shape, logits: Tensor) -> Tensor:
    return logits.softmax()


def _highest(shape: Shape, values: Tensor) -> Tensor:
    _, count = shape
    index = values.reshape(count).op("ArgMax", shape=(1,), axis=1, keepdims=1).cast(np.float32)
    distance = index - np.arange(count, dtype=np.float32)
    return (1 - distance * distance).map("Relu").reshape(*shape)


def _convolve(shape: Shape, x: Tensor, kernel: Any, *, stride: int, padding: int) -> Tensor:
    return convolution(
        x,
        kernel.transpose(_KERNEL_AXES),
        shape,
        input_axes=_CHANNELS_LAST,
        output_axes=_CHANNELS_LAST,
        strides=[stride] * 2,
        pads=[padding] * 4,
        dilations=[1, 1],
        group=1,
    )


def _max_pool_2x2(shape: Shape, x: Tensor) -> Tensor:
    _, height, width, _ = x.shape
    return _max_pool(shape, x, size=2, pads=[0, 0, height % 2, width % 2])


def _max_pool_3x3(shape: Shape, x: Tensor) -> Tensor:
    return _max_pool(shape, x, size=3, pads=[0, 0, 0, 0])


def _max_pool(shape: Shape, x: Tensor, size: int, pads: Sequence[int]) -> Tensor:
    rows, height, width, channels = shape
    planes = x.transpose(*_CHANNELS_LAST)
    pooled = planes.reshape(*planes.shape[1:]).op(
        "MaxPool",
        shape=(channels, height, width),
        kernel_shape=[size, size],
        strides=[2, 2],
        pads=pads,
    )
    return pooled.reshape(rows, channels, height, width).transpose(0, 2, 3, 1)


def _one_hot(shape: Shape, values: Tensor, *, leaf: Leaf) -> Tensor:
    elements, meanings = leaf.one_hot_columns
    matches = values.cast(np.int64).take(elements).map("Equal", meanings)
    return matches.cast(np.float32).reshape(*shape)


OPERATOR_RULES: dict[Callable[..., Any], Callable[..., Tensor]] = {
    layers.elu: _elu,
    encoders.leaky_relu: _leaky_relu,
    attention.masked_softmax: _masked_softmax,
    choice_values.softmax: _softmax,
    choice_values.highest: _highest,
    convolve: _convolve,
    encoders.max_pool_2x2: _max_pool_2x2,
    encoders.max_pool_3x3: _max_pool_3x3,
    observations.one_hot: _one_hot,
}
"""Each rule takes the shape of the result, and then the function's own arguments."""
