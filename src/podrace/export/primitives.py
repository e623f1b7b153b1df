"""The ONNX operators for each JAX primitive that can be exported.

An operand is a `Tensor` or a constant array. Every value is a float32: booleans are 0.0 and 1.0.
Where there is a choice, a rule uses operators that ML-Agents' own models use.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn

from podrace.export.graph import Shape
from podrace.export.tensor import Tensor, concatenate, elementwise

Params = dict[str, Any]


class UnsupportedError(Exception):
    """A primitive cannot be exported. If only this form of it cannot, the message says which."""


def translate_primitive(equation: JaxprEqn, operands: Sequence[Any]) -> Tensor | list[Tensor]:
    """Add the operators for one equation of a jaxpr. At least one operand must be a Tensor."""
    name = equation.primitive.name
    params = equation.params
    source: Any = equation.invars[0].aval
    result: Any = equation.outvars[0].aval
    is_strided_slice = name == "slice" and set(params["strides"] or ()) - {1}
    if name in _REARRANGEMENTS or is_strided_slice:
        return _rearrange(equation, *operands)
    if name in _IDENTITIES:
        return list(operands)
    if name == "convert_element_type":
        return _convert(operands[0], source.dtype, result.dtype)
    if name in _ELEMENTWISE:
        if result.dtype.kind in "iu" and name in ("div", "pow", "and", "or", "not"):
            raise UnsupportedError("on integers")
        return _ELEMENTWISE[name](*map(as_operand, operands))
    if name in _RULES:
        return _RULES[name](result.shape, params, *map(as_operand, operands))
    raise UnsupportedError


def as_operand(value: Any) -> Any:
    return value if isinstance(value, Tensor) else np.asarray(value, np.float32)


def as_tensor(x: Any, like: Tensor) -> Tensor:
    """Return `x` as a Tensor. A constant is repeated for each row of the batch that `like` has."""
    if isinstance(x, Tensor):
        return x
    element = like.flatten().slice(0, 1)
    zero = _less(element, element)
    return zero.reshape() + x


# Elementwise primitives


def _less(a: Any, b: Any) -> Tensor:
    return elementwise("Less", a, b).cast(np.float32)


def _tanh(x: Tensor) -> Tensor:
    return (x * 2).map("Sigmoid") * 2 - 1 if x.graph.for_unity else x.map("Tanh")


def _tensor_and_scalar(a: Any, b: Any) -> tuple[Tensor, float] | None:
    """Match the operands of a symmetric primitive, if one of them is a constant scalar."""
    tensor, other = (a, b) if isinstance(a, Tensor) else (b, a)
    return None if isinstance(other, Tensor) or other.ndim else (tensor, float(other))


def _multiply(a: Any, b: Any) -> Tensor:
    match _tensor_and_scalar(a, b):
        case x, 1.0:
            return x
    return elementwise("Mul", a, b)


def _maximum(a: Any, b: Any) -> Tensor:
    match _tensor_and_scalar(a, b):
        case x, 0.0:
            return x.map("Relu")
        case x, low if math.isfinite(low):
            return x.clip(low=low)
    return elementwise("Max", a, b)


def _minimum(a: Any, b: Any) -> Tensor:
    match _tensor_and_scalar(a, b):
        case x, high if math.isfinite(high):
            return x.clip(high=high)
    return elementwise("Min", a, b)


def _select(which: Any, *cases: Any) -> Tensor:
    if len(cases) != 2:
        raise UnsupportedError("with more than two cases")
    flags = which.cast(bool) if isinstance(which, Tensor) else which.astype(bool)
    return elementwise("Where", flags, cases[1], cases[0])


def _power(shape: Shape, params: Params, x: Tensor) -> Tensor:
    return x * x if params["y"] == 2 else x.map("Pow", float(params["y"]))


def _convert(x: Tensor, source: Any, target: Any) -> Tensor:
    if target == np.bool_:
        return x.cast(bool).cast(np.float32)
    if target != np.float32 and not (target.kind == "i" and source.kind in "bi"):
        raise UnsupportedError(f"to {target}")
    return x


# Primitives that move elements


def _rearrange(equation: JaxprEqn, x: Any, *indices: Any) -> Tensor:
    """Run the primitive on the elements' positions to see where each goes, and gather them."""
    if any(isinstance(index, Tensor) for index in indices):
        raise UnsupportedError("with indices that depend on the observation")
    positions = np.arange(math.prod(x.shape), dtype=np.int32).reshape(x.shape)
    params = equation.params | ({"fill_value": -1} if "fill_value" in equation.params else {})
    moved = np.asarray(equation.primitive.bind(positions, *indices, **params))
    if (moved < 0).any():
        raise UnsupportedError("with indices out of range")
    return x.take(moved)


def _reshape(shape: Shape, params: Params, x: Tensor) -> Tensor:
    if params["dimensions"] is not None:
        x = x.transpose(*params["dimensions"])
    return x.reshape(*shape)


def _broadcast(shape: Shape, params: Params, x: Tensor) -> Tensor:
    sizes = dict(zip(params["broadcast_dimensions"], x.shape, strict=True))
    x = x.reshape(*(sizes.get(axis, 1) for axis in range(len(shape))))
    if x.shape == shape:
        return x
    repeats = [new // old for new, old in zip(shape, x.shape, strict=True)]
    return x + np.zeros(repeats, np.float32)


def _slice(shape: Shape, params: Params, x: Tensor) -> Tensor:
    for axis, start in enumerate(params["start_indices"]):
        x = x.slice(start, start + shape[axis], axis)
    return x


def _split(shape: Shape, params: Params, x: Tensor) -> list[Tensor]:
    return x.split([int(size) for size in params["sizes"]], params["axis"])


def _concatenate(parts: Sequence[Any], axis: int) -> Tensor:
    like = next(part for part in parts if isinstance(part, Tensor))
    return concatenate([as_tensor(part, like) for part in parts if part.shape[axis]], axis)


def _stack(shape: Shape, params: Params, *parts: Any) -> Tensor:
    axis = params["axis"]
    part_shape = (*shape[:axis], 1, *shape[axis + 1 :])
    return _concatenate([part.reshape(*part_shape) for part in parts], axis)


def _unstack(shape: Shape, params: Params, x: Tensor) -> list[Tensor]:
    axis = params["axis"]
    return [part.reshape(*shape) for part in x.split([1] * x.shape[axis], axis)]


def _pad(x: Tensor, widths: Sequence[Sequence[int]], value: Any) -> Tensor:
    """Each axis has widths for before and after, and perhaps for between the elements."""
    if isinstance(value, Tensor) or any(min(width) < 0 or any(width[2:]) for width in widths):
        raise UnsupportedError("with padding that is not a constant border")
    for axis, width in enumerate(widths):
        before, after = (
            np.full((*x.shape[:axis], size, *x.shape[axis + 1 :]), value, np.float32)
            for size in width[:2]
        )
        x = _concatenate([before, x, after], axis)
    return x


# Products, convolutions and reductions


def _dot(shape: Shape, params: Params, a: Any, b: Any) -> Tensor:
    (a_summed, b_summed), (a_shared, b_shared) = params["dimension_numbers"]
    a = _as_matrices(a, a_shared, a_summed)
    b = _as_matrices(b, b_shared, b_summed)
    if isinstance(a, Tensor):
        return _matmul(a, b.transpose(0, 2, 1)).reshape(*shape)
    return _matmul(b, a.transpose(0, 2, 1)).transpose(0, 2, 1).reshape(*shape)


def _as_matrices(x: Any, shared: Sequence[int], summed: Sequence[int]) -> Any:
    """Merge a product's operand into three axes: the shared ones, its own, and the summed ones."""
    own = [axis for axis in range(len(x.shape)) if axis not in (*shared, *summed)]
    sizes = [math.prod(x.shape[axis] for axis in group) for group in (shared, own, summed)]
    return x.transpose(*shared, *own, *summed).reshape(*sizes)


def _matmul(left: Tensor, right: Any) -> Tensor:
    """Multiply two stacks of matrices."""
    count, rows, inner = left.shape
    columns = right.shape[2]
    if count > 1 or isinstance(right, Tensor):
        return left.op("MatMul", right, shape=(count, rows, columns))
    # A dense layer. In two dimensions, runtimes fuse it with the addition of its bias.
    product = left.reshape(inner).op("MatMul", right[0], shape=(columns,))
    return product.reshape(count, rows, columns)


def _convolve(shape: Shape, params: Params, x: Any, kernel: Any) -> Tensor:
    if isinstance(kernel, Tensor):
        raise UnsupportedError("with a kernel that depends on the observation")
    if set(params["lhs_dilation"]) - {1} or params["batch_group_count"] != 1:
        raise UnsupportedError("as a transposed convolution")
    pads = [int(pair[side]) for side in (0, 1) for pair in params["padding"]]
    if min(pads) < 0:
        raise UnsupportedError("with negative padding")
    input_axes, kernel_axes, output_axes = params["dimension_numbers"]
    return convolution(
        x,
        kernel.transpose(kernel_axes),
        shape,
        input_axes=input_axes,
        output_axes=output_axes,
        strides=params["window_strides"],
        pads=pads,
        dilations=params["rhs_dilation"],
        group=params["feature_group_count"],
    )


def convolution(
    x: Tensor,
    kernel: Any,
    shape: Shape,
    *,
    input_axes: Sequence[int],
    output_axes: Sequence[int],
    **attributes: Any,
) -> Tensor:
    """Add a Conv operator, whose result has `shape`. The kernel must be in ONNX's layout.

    `input_axes` and `output_axes` say where the batch, the channels and the sides are, in turn.
    """
    x = x.transpose(*input_axes)
    onnx_shape = tuple(shape[axis] for axis in output_axes)
    convolved = x.reshape(*x.shape[1:]).op(
        "Conv", kernel, shape=onnx_shape[1:], kernel_shape=kernel.shape[2:], **attributes
    )
    return convolved.reshape(*onnx_shape).transpose(*np.argsort(output_axes).tolist())


def _reduce(operator: str, shape: Shape, params: Params, x: Tensor) -> Tensor:
    return x.reduce(operator, params["axes"]).reshape(*shape)


def _pool(operator: str, shape: Shape, params: Params, x: Tensor) -> Tensor:
    if {*params["base_dilation"], *params["window_dilation"]} != {1}:
        raise UnsupportedError("with dilation")
    window = params["window_dimensions"]
    strides = params["window_strides"]
    x = _pad(x, params["padding"], -math.inf if operator == "MaxPool" else 0.0)
    pooled = [axis for axis in range(len(shape)) if window[axis] * strides[axis] > 1]
    if not pooled:
        return x
    if len(pooled) > 3:
        raise UnsupportedError("over more than three axes")
    order = [axis for axis in range(len(shape)) if axis not in pooled] + pooled
    planes = x.transpose(*order).reshape(1, *(x.shape[axis] for axis in pooled))
    planes = planes.op(
        operator,
        shape=(1, *(shape[axis] for axis in pooled)),
        kernel_shape=[window[axis] for axis in pooled],
        strides=[strides[axis] for axis in pooled],
    )
    if operator == "AveragePool":  # The primitive is a sum.
        planes *= math.prod(window)
    return planes.reshape(*(shape[axis] for axis in order)).transpose(*np.argsort(order).tolist())


_IDENTITIES = {"copy", "copy_p", "stop_gradient", "name", "device_put"}
_REARRANGEMENTS = {"gather", "dynamic_slice", "rev", "tile"}
_SAME_NAME = "Abs Add Ceil Cos Div Erf Exp Floor Log Neg Pow Sign Sin Sqrt Sub"

_ELEMENTWISE: dict[str, Callable[..., Tensor]] = {
    **{operator.lower(): partial(elementwise, operator) for operator in _SAME_NAME.split()},
    "add_any": partial(elementwise, "Add"),
    "logistic": partial(elementwise, "Sigmoid"),
    "mul": _multiply,
    "max": _maximum,
    "min": _minimum,
    "tanh": _tanh,
    "square": lambda x: x * x,
    "rsqrt": lambda x: elementwise("Div", 1, x.map("Sqrt")),
    "erfc": lambda x: 1 - x.map("Erf"),
    "expm1": lambda x: x.map("Exp") - 1,
    "log1p": lambda x: (x + 1).map("Log"),
    "log2": lambda x: x.map("Log") * math.log2(math.e),
    "is_finite": lambda x: _less(x.map("Abs"), math.inf),
    "lt": _less,
    "gt": lambda a, b: _less(b, a),
    "le": lambda a, b: 1 - _less(b, a),
    "ge": lambda a, b: 1 - _less(a, b),
    "ne": lambda a, b: _less(a, b) + _less(b, a),
    "eq": lambda a, b: 1 - _less(a, b) - _less(b, a),
    "not": lambda x: 1 - x,
    "and": partial(elementwise, "Min"),
    "or": partial(elementwise, "Max"),
    "select_n": _select,
}
"""Each rule takes the operands."""

_RULES: dict[str, Callable[..., Any]] = {
    "integer_pow": _power,
    "reshape": _reshape,
    "squeeze": lambda shape, params, x: x.reshape(*shape),
    "broadcast_in_dim": _broadcast,
    "transpose": lambda shape, params, x: x.transpose(*params["permutation"]),
    "slice": _slice,
    "split": _split,
    "concatenate": lambda shape, params, *parts: _concatenate(parts, params["dimension"]),
    "stack": _stack,
    "unstack": _unstack,
    "pad": lambda shape, params, x, value: _pad(x, params["padding_config"], value),
    "dot_general": _dot,
    "conv_general_dilated": _convolve,
    "reduce_sum": partial(_reduce, "ReduceSum"),
    "reduce_max": partial(_reduce, "ReduceMax"),
    "reduce_min": partial(_reduce, "ReduceMin"),
    "reduce_window_max": partial(_pool, "MaxPool"),
    "reduce_window_sum": partial(_pool, "AveragePool"),
}
"""Each rule takes the shape of the result, the primitive's parameters, and the operands."""
