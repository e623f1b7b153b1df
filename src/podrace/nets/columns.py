"""Faster gradients of dense layers on the CPU, with each sample in a column instead of a row.

XLA gives a matrix product its fastest CPU kernel only if the left operand is summed along its last
axis. With samples in rows, the product for a weight's gradient does not have that form. With
samples in columns, all three products do. The barriers keep XLA from folding the transposes back
into the products.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.lax import optimization_barrier
from jaxtyping import Array, Float

from podrace.nets import backends

_MIN_SAMPLES = 128
"""With fewer samples, transposing the weights costs more than it saves."""


def dense_layers(
    layers: Sequence[Any], activation: Callable[[Array], Array], x: Float[Array, "B F"]
) -> Float[Array, "B H"]:
    """Apply each dense layer and then `activation`. Columns are used only for gradients."""

    def by_rows(layers: Sequence[Any], x: Array) -> Array:
        for layer in layers:
            x = activation(layer(x))
        return x

    def by_columns(layers: Sequence[Any], x: Array) -> Array:
        x = optimization_barrier(x.T)
        for layer in layers:
            x = activation(layer.finish_columns(_product(layer.weight, x)))
        return x.T

    if not layers or len(x) < _MIN_SAMPLES or not backends.traces_for_cpu():
        return by_rows(layers, x)
    apply = jax.custom_vjp(by_rows)
    apply.defvjp(
        fwd=lambda layers, x: jax.vjp(by_columns, layers, x),
        bwd=lambda backward, cotangent: backward(cotangent),
    )
    return apply(layers, x)


@jax.custom_vjp
def _product(weight: Float[Array, "F H"], x: Float[Array, "F B"]) -> Float[Array, "H B"]:
    return optimization_barrier(weight.T) @ x


def _product_forward(weight: Array, x: Array) -> tuple[Array, tuple[Array, Array]]:
    return _product(weight, x), (weight, x)


def _product_backward(
    operands: tuple[Array, Array], cotangent: Float[Array, "H B"]
) -> tuple[Array, Array]:
    weight, x = operands
    return x @ cotangent.T, weight @ cotangent


_product.defvjp(_product_forward, _product_backward)
