"""Gradients of dense layers on the CPU, with a column for each sample in place of a row.

XLA gives a matrix product its fastest CPU kernel only if the left operand is summed along its last
axis. With rows, a weight's gradient is not. With columns all three products are, provided that
barriers keep XLA from folding the transposes back into them.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.lax import optimization_barrier
from jaxtyping import Array, Float

_FEWEST_SAMPLES = 128
"""Fewer do not repay transposing the weights."""


def dense_layers(
    layers: Sequence[Any], activation: Callable[[Array], Array], x: Float[Array, "B F"]
) -> Float[Array, "B H"]:
    """Apply each layer and then `activation`. Only under differentiation does it use columns."""

    def by_rows(layers: Sequence[Any], x: Array) -> Array:
        for layer in layers:
            x = activation(layer(x))
        return x

    def by_columns(layers: Sequence[Any], x: Array) -> Array:
        x = optimization_barrier(x.T)
        for layer in layers:
            x = activation(_product(layer.weight, x) + layer.bias[:, None])
        return x.T

    if not layers or len(x) < _FEWEST_SAMPLES or jax.default_backend() != "cpu":
        return by_rows(layers, x)
    either = jax.custom_vjp(by_rows)
    either.defvjp(lambda *args: jax.vjp(by_columns, *args), lambda pull, output: pull(output))
    return either(layers, x)


@jax.custom_vjp
def _product(weight: Float[Array, "F H"], x: Float[Array, "F B"]) -> Float[Array, "H B"]:
    return optimization_barrier(weight.T) @ x


def _pull_back(operands: tuple[Array, Array], output: Float[Array, "H B"]) -> tuple[Array, Array]:
    weight, x = operands
    return x @ output.T, weight @ output


_product.defvjp(lambda *operands: (_product(*operands), operands), _pull_back)
