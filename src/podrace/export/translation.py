"""Translates a JAX function into ONNX operators, by tracing it and walking its jaxpr.

The function is traced on a batch of one row. Every value that depends on that row becomes a
`Tensor`, which has the model's own batch axis in front. All other values are computed at once, and
become constants.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Literal

from podrace.core.errors import InputError
from podrace.export.operators import OPERATOR_RULES
from podrace.export.primitives import UnsupportedError, as_operand, as_tensor, translate_primitive
from podrace.export.tensor import Tensor
from podrace.nets.operators import OPERATOR, operators_kept_whole

_CALLS = {"jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2"}


def translate(function: Callable[..., Any], *inputs: Any) -> Any:
    """Add the operators that compute `function(*inputs)` to the inputs' graph.

    The inputs and the result are trees of Tensors. The function sees each as a float32 array with
    a batch axis, and it must treat the rows of a batch independently.
    """
    rows = jax.tree.map(lambda x: x.reshape(1, *x.shape), inputs)
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, np.float32), rows)
    with operators_kept_whole():
        traced, result_shapes = jax.make_jaxpr(function, return_shape=True)(*shapes)
    arguments = jax.tree.leaves(rows)
    results = [as_tensor(as_operand(x), like=arguments[0]) for x in _run(traced, arguments)]
    results = [x.reshape(*x.shape[1:]) for x in results]
    return jax.tree.unflatten(jax.tree.structure(result_shapes), results)


def _run(program: Any, arguments: Sequence[Any]) -> list[Any]:
    """Evaluate a jaxpr, with or without constants of its own, on Tensors and arrays."""
    jaxpr = getattr(program, "jaxpr", program)
    values = dict(zip(jaxpr.constvars, getattr(program, "consts", ()), strict=True))
    values.update(zip(jaxpr.invars, arguments, strict=True))

    def read(variables: Sequence[Any]) -> list[Any]:
        return [var.val if isinstance(var, Literal) else values[var] for var in variables]

    for equation in _needed_equations(jaxpr):
        results = _evaluate(equation, read(equation.invars))
        if not isinstance(results, list | tuple):
            results = [results]
        values.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)


def _needed_equations(jaxpr: Jaxpr) -> list[JaxprEqn]:
    """Return, in order, the equations on which the results depend."""
    needed = {var for var in jaxpr.outvars if not isinstance(var, Literal)}
    equations = []
    for equation in reversed(jaxpr.eqns):
        if needed.intersection(equation.outvars):
            needed.update(var for var in equation.invars if not isinstance(var, Literal))
            equations.append(equation)
    return equations[::-1]


def _evaluate(equation: JaxprEqn, operands: Sequence[Any]) -> Any:
    name = equation.primitive.name
    params = dict(equation.params)
    result: Any = equation.outvars[0].aval
    if name in _CALLS:
        return _run(params.get("jaxpr") or params["call_jaxpr"], operands)
    if len(equation.outvars) == 1 and not result.size:
        return np.zeros(result.shape, result.dtype)
    if equation.primitive is OPERATOR:
        rule = OPERATOR_RULES[params.pop("function")]
        return rule(result.shape, *map(as_operand, operands), **params)
    if not any(isinstance(x, Tensor) for x in operands):
        return _compute_constant(equation, operands)
    try:
        return translate_primitive(equation, operands)
    except UnsupportedError as error:
        raise InputError(
            f"network.custom uses the JAX primitive {f'{name} {error}'.strip()}, which "
            "cannot be exported. docs/export.md lists what can."
        ) from None


def _compute_constant(equation: JaxprEqn, operands: Sequence[Any]) -> Any:
    """Use NumPy for the primitives of built-in networks, because JAX compiles each one it runs."""
    params = equation.params
    result: Any = equation.outvars[0].aval
    match equation.primitive.name:
        case "convert_element_type":
            return np.asarray(operands[0]).astype(result.dtype)
        case "exp":
            return np.exp(np.asarray(operands[0]))
        case "reshape" if params["dimensions"] is None and isinstance(result.dtype, np.dtype):
            return np.asarray(operands[0]).reshape(result.shape)
        case "broadcast_in_dim" if isinstance(result.dtype, np.dtype):
            kept = params["broadcast_dimensions"]
            new_axes = [axis for axis in range(result.ndim) if axis not in kept]
            return np.broadcast_to(np.expand_dims(np.asarray(operands[0]), new_axes), result.shape)
    return equation.primitive.bind(*operands, **params)
