"""Turns a user's network into ONNX operators, one JAX primitive at a time.

The network is traced on one observation. Whatever depends on that becomes Rows, and gains the batch
axis. The rest is computed now. Flags are carried as floats, 0.0 and 1.0.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from podrace.core.errors import InputError
from podrace.export.graph import Rows, Shape, join

_CALLS = {"jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2"}
_UNCHANGED = {"copy", "copy_p", "stop_gradient", "name", "device_put"}
_ARITHMETIC = "Abs", "Add", "Ceil", "Div", "Floor", "Max", "Min", "Mul", "Neg", "Pow", "Sign", "Sub"
_SAME = {"logistic": "Sigmoid", "add_any": "Add"} | {
    kind.lower(): kind for kind in (*_ARITHMETIC, "Cos", "Erf", "Exp", "Log", "Sin", "Sqrt", "Tanh")
}


def _op(kind: str, *operands: Any) -> Rows:
    return next(it for it in operands if isinstance(it, Rows)).graph.op(kind, *operands)


def _less(a: Any, b: Any) -> Rows:
    return _op("Less", a, b).cast(np.float32)


def _select(which: Any, *cases: Any) -> Rows:
    if len(cases) != 2:
        raise _Unsupported("with more than two cases")
    flags = which.cast(bool) if isinstance(which, Rows) else which.astype(bool)
    return _op("Where", flags, cases[1], cases[0])


_ELEMENTWISE: dict[str, Callable[..., Rows]] = {
    "square": lambda x: x * x,
    "rsqrt": lambda x: x.op("Sqrt").op("Reciprocal"),
    "erfc": lambda x: 1 - x.op("Erf"),
    "expm1": lambda x: x.op("Exp") - 1,
    "log1p": lambda x: (x + 1).op("Log"),
    "log2": lambda x: x.op("Log") * math.log2(math.e),
    "is_finite": lambda x: _less(x.op("Abs"), math.inf),
    "lt": _less,
    "gt": lambda a, b: _less(b, a),
    "le": lambda a, b: 1 - _less(b, a),
    "ge": lambda a, b: 1 - _less(a, b),
    "ne": lambda a, b: _less(a, b) + _less(b, a),
    "eq": lambda a, b: 1 - _less(a, b) - _less(b, a),
    "not": lambda x: 1 - x,
    "and": lambda a, b: _op("Min", a, b),
    "or": lambda a, b: _op("Max", a, b),
    "select_n": _select,
}
_REDUCTIONS = {"reduce_sum": "Sum", "reduce_max": "Max", "reduce_min": "Min"}
_REARRANGEMENTS = {"gather", "dynamic_slice", "rev", "slice", "tile"}


class _Unsupported(Exception):
    """A primitive is known, but not in this form."""


def translate(function: Callable[[dict[str, Any]], Any], inputs: Mapping[str, Rows]) -> Rows:
    """`function` maps one row of each float32 input to one array."""
    shapes = {name: jax.ShapeDtypeStruct(it.shape, np.float32) for name, it in inputs.items()}
    arguments = jax.tree.leaves(dict(inputs))
    (output,) = _run(jax.make_jaxpr(function)(shapes), arguments)
    return _batched(_operand(output), arguments[0])


def _run(program: Any, arguments: Sequence[Any]) -> list[Any]:
    jaxpr = getattr(program, "jaxpr", program)
    given = (*getattr(program, "consts", ()), *arguments)
    known = dict(zip((*jaxpr.constvars, *jaxpr.invars), given, strict=True))

    def read(variables: Sequence[Any]) -> list[Any]:
        return [it.val if isinstance(it, Literal) else known[it] for it in variables]

    for step in jaxpr.eqns:
        name, operands = step.primitive.name, read(step.invars)
        if name in _CALLS:
            results: Any = _run(step.params.get("jaxpr") or step.params["call_jaxpr"], operands)
        elif not any(isinstance(it, Rows) for it in operands):
            results = step.primitive.bind(*operands, **step.params)
        else:
            try:
                results = _apply(step, operands)
            except _Unsupported as form:
                raise InputError(
                    f"network.custom uses the JAX primitive {f'{name} {form}'.strip()}, which "
                    "cannot be exported. docs/export.md lists what can."
                ) from None
        results = results if isinstance(results, list | tuple) else [results]
        known.update(zip(step.outvars, results, strict=True))
    return read(jaxpr.outvars)


def _operand(value: Any) -> Any:
    return value if isinstance(value, Rows) else np.asarray(value, np.float32)


def _apply(step: Any, given: Sequence[Any]) -> Rows | list[Rows]:
    name, params, result = step.primitive.name, step.params, step.outvars[0].aval
    if name in _REARRANGEMENTS and (name != "slice" or set(params["strides"] or ()) - {1}):
        return _rearrange(step, *given)
    if name in _SAME or name in _ELEMENTWISE:
        if result.dtype.kind in "iu" and name in ("div", "pow", "and", "or", "not"):
            raise _Unsupported("on integers")
        aligned = [_with_rank(_operand(it), result.ndim) for it in given]
        return _op(_SAME[name], *aligned) if name in _SAME else _ELEMENTWISE[name](*aligned)
    if name in _UNCHANGED:
        return list(given)
    if name == "convert_element_type":
        return _convert(given[0], step.invars[0].aval.dtype, result.dtype)
    if name not in _RULES and name not in _REDUCTIONS:
        raise _Unsupported
    operands = map(_operand, given)
    if name in _REDUCTIONS:
        x = next(operands)
        reduced = x.reduce(_REDUCTIONS[name], *params["axes"]) if params["axes"] else x
        return reduced.reshape(*result.shape)
    return _RULES[name](result.shape, params, *operands)


def _with_rank(x: Any, rank: int) -> Any:
    """A primitive's operands have one rank, or are scalars."""
    return x.reshape(*[1] * rank) if isinstance(x, Rows) and not x.shape else x


def _batched(x: Any, like: Rows) -> Rows:
    """Give a constant a row for each of the batch's."""
    if isinstance(x, Rows):
        return x
    one = like.flatten().slice(0, 1)
    return _less(one, one).reshape(*[1] * x.ndim) + x


def _convert(x: Rows, source: Any, target: Any) -> Rows:
    if target == np.bool_:
        return x.cast(bool).cast(np.float32)
    if target != np.float32 and not (target.kind == "i" and source.kind in "bi"):
        raise _Unsupported(f"to {target}")
    return x


def _rearrange(step: Any, x: Any, *indices: Any) -> Rows:
    """Run a primitive that only moves elements on their positions, to see where each goes."""
    if any(isinstance(it, Rows) for it in indices):
        raise _Unsupported("with indices that depend on the observation")
    positions = np.arange(math.prod(x.shape), dtype=np.int32).reshape(x.shape)
    params = step.params | ({"fill_value": -1} if "fill_value" in step.params else {})
    moved = np.asarray(step.primitive.bind(positions, *indices, **params))
    if (moved < 0).any():
        raise _Unsupported("with indices out of range")
    return x.flatten().take(moved)


def _broadcast(shape: Shape, params: Any, x: Rows) -> Rows:
    sizes = dict(zip(params["broadcast_dimensions"], x.shape, strict=True))
    x = x.reshape(*(sizes.get(axis, 1) for axis in range(len(shape))))
    return x if x.shape == shape else x + np.zeros(shape, np.float32)


def _slice(shape: Shape, params: Any, x: Rows) -> Rows:
    for axis, start in enumerate(params["start_indices"]):
        x = x.slice(start, start + shape[axis], axis)
    return x


def _concatenate(parts: Sequence[Any], axis: int) -> Rows:
    like = next(it for it in parts if isinstance(it, Rows))
    return join([_batched(it, like) for it in parts if it.shape[axis]], axis)


def _stack(shape: Shape, params: Any, *parts: Any) -> Rows:
    axis = params["axis"]
    return _concatenate([it.reshape(*shape[:axis], 1, *shape[axis + 1 :]) for it in parts], axis)


def _unstack(shape: Shape, params: Any, x: Rows) -> list[Rows]:
    axis = params["axis"]
    return [part.reshape(*shape) for part in x.split([1] * x.shape[axis], axis)]


def _pad(x: Rows, widths: Sequence[Sequence[int]], value: Any) -> Rows:
    if isinstance(value, Rows) or any(min(width) < 0 or any(width[2:]) for width in widths):
        raise _Unsupported("with padding that is not a constant border")
    for axis, width in enumerate(widths):
        before, after = (
            np.full((*x.shape[:axis], n, *x.shape[axis + 1 :]), value, np.float32)
            for n in width[:2]
        )
        x = _concatenate([before, x, after], axis)
    return x


def _dot(shape: Shape, params: Any, a: Any, b: Any) -> Rows:
    """Each operand is brought to three axes: those shared, its own, and those summed over."""
    summed, shared = params["dimension_numbers"]
    blocks = []
    for x, inner, outer in zip((a, b), summed, shared, strict=True):
        groups = outer, [n for n in range(len(x.shape)) if n not in (*inner, *outer)], inner
        ordered = x.transpose(*(axis for group in groups for axis in group)) if x.shape else x
        blocks.append(ordered.reshape(*(math.prod(x.shape[n] for n in it) for it in groups)))
    swapped = not isinstance(a, Rows)
    left, right = blocks[::-1] if swapped else blocks
    sizes = (*left.shape[:2], right.shape[1])
    right = right.transpose(0, 2, 1)
    weights = right[0] if sizes[0] == 1 and not isinstance(right, Rows) else right
    product = left.op("MatMul", weights, shape=sizes)
    return (product.transpose(0, 2, 1) if swapped else product).reshape(*shape)


def _convolve(shape: Shape, params: Any, x: Any, kernel: Any) -> Rows:
    if isinstance(kernel, Rows):
        raise _Unsupported("with a kernel that depends on the observation")
    if set(params["lhs_dilation"]) - {1} or params["batch_group_count"] != 1:
        raise _Unsupported("as a transposed convolution")
    inputs, weights, outputs = params["dimension_numbers"]
    x, ordered = x.transpose(*inputs), [shape[axis] for axis in outputs]
    kernel = kernel.transpose(weights)
    convolved = x.reshape(*x.shape[1:]).op(
        "Conv",
        kernel,
        shape=tuple(ordered[1:]),
        kernel_shape=kernel.shape[2:],
        strides=params["window_strides"],
        pads=_borders(params["padding"]),
        dilations=params["rhs_dilation"],
        group=params["feature_group_count"],
    )
    return convolved.reshape(*ordered).transpose(*np.argsort(outputs).tolist())


def _borders(padding: Sequence[Sequence[int]]) -> list[int]:
    borders = [int(pair[side]) for side in (0, 1) for pair in padding]
    if min(borders) < 0:
        raise _Unsupported("with negative padding")
    return borders


def _pool(kind: str, shape: Shape, params: Any, x: Rows) -> Rows:
    if {*params["base_dilation"], *params["window_dilation"]} != {1}:
        raise _Unsupported("with dilation")
    window, strides = params["window_dimensions"], params["window_strides"]
    x = _pad(x, params["padding"], -math.inf if kind == "MaxPool" else 0.0)
    pooled = [axis for axis in range(len(shape)) if window[axis] * strides[axis] > 1]
    if not pooled:
        return x
    if len(pooled) > 3:
        raise _Unsupported("over more than three axes")
    order = [axis for axis in range(len(shape)) if axis not in pooled] + pooled
    planes = x.transpose(*order).reshape(1, *(x.shape[axis] for axis in pooled))
    planes = planes.op(
        kind,
        shape=(1, *(shape[axis] for axis in pooled)),
        kernel_shape=[window[axis] for axis in pooled],
        strides=[strides[axis] for axis in pooled],
    )
    planes = planes if kind == "MaxPool" else planes * math.prod(window)
    return planes.reshape(*(shape[axis] for axis in order)).transpose(*np.argsort(order).tolist())


_RULES: dict[str, Callable[..., Any]] = {
    "reshape": lambda shape, p, x: x.transpose(*p["dimensions"] or ()).reshape(*shape),
    "squeeze": lambda shape, p, x: x.reshape(*shape),
    "broadcast_in_dim": _broadcast,
    "transpose": lambda shape, p, x: x.transpose(*p["permutation"]),
    "slice": _slice,
    "split": lambda shape, p, x: x.split([int(n) for n in p["sizes"]], p["axis"]),
    "concatenate": lambda shape, p, *parts: _concatenate(parts, p["dimension"]),
    "stack": _stack,
    "unstack": _unstack,
    "pad": lambda shape, p, x, value: _pad(x, p["padding_config"], value),
    "integer_pow": lambda shape, p, x: x.op("Pow", float(p["y"])),
    "dot_general": _dot,
    "conv_general_dilated": _convolve,
    "reduce_window_max": lambda *args: _pool("MaxPool", *args),
    "reduce_window_sum": lambda *args: _pool("AveragePool", *args),
}
"""Each takes the result's shape, the primitive's parameters, and its operands."""
