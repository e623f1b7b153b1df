"""Dense layers, how their weights start, and `make_mlp`, which builds every network's body.

Every layer takes a batch. Initial weights are NumPy arrays.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Protocol, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from podrace.config.torso import TorsoConfig
from podrace.nets.columns import dense_layers
from podrace.nets.operators import standard_operator
from podrace.nets.precision import call_in_precision

HIDDEN_GAIN = math.sqrt(2)

_Tree = TypeVar("_Tree")


@standard_operator
def elu(x: Array) -> Array:
    return jax.nn.elu(x)


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "elu": elu,
}


def layer_norm(x: Float[Array, "B H"]) -> Float[Array, "B H"]:
    centred = x - x.mean(1, keepdims=True)
    return centred * jax.lax.rsqrt(jnp.mean(centred**2, 1, keepdims=True) + 1e-5)


class Dense(eqx.Module):
    """A linear layer with a bias."""

    weight: Float[Array, "in out"]
    bias: Float[Array, " out"]

    def __call__(self, x: Float[Array, "B in"]) -> Float[Array, "B out"]:
        return x @ self.weight + self.bias[None]

    def finish_columns(self, product: Float[Array, "out B"]) -> Float[Array, "out B"]:
        """Do the rest of the layer, given the product with `weight` of samples in columns."""
        return product + self.bias[:, None]

    def after_mlp(self, x: Float[Array, "B in"]) -> Float[Array, "B out"]:
        """Apply the layer to an MLP's output, so that its gradient uses the MLP's fast layout."""
        return dense_layers([self], lambda output: output, x)

    def values(self, x: Float[Array, "B in"]) -> Array:
        """Apply the layer as a critic's head. With a single output, the last axis is dropped."""
        output = self.after_mlp(x)
        return output[:, 0] if len(self.bias) == 1 else output


class NormalizedDense(Dense):
    """A linear layer, then RMS normalisation (Zhang and Sennrich 2019, arXiv:1910.07467)."""

    gain: Float[Array, " out"]
    offset: Float[Array, " out"]

    def __call__(self, x: Float[Array, "B in"]) -> Float[Array, "B out"]:
        return _rms_norm(super().__call__(x), axis=1) * self.gain[None] + self.offset[None]

    def finish_columns(self, product: Float[Array, "out B"]) -> Float[Array, "out B"]:
        normalized = _rms_norm(super().finish_columns(product), axis=0)
        return normalized * self.gain[:, None] + self.offset[:, None]


def _rms_norm(x: Array, axis: int) -> Array:
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis, keepdims=True) + 1e-6)


def with_unit_weights(networks: _Tree) -> _Tree:
    """Scale the incoming weights of each unit of every `NormalizedDense` to a length of 1.

    Such a layer ignores the size of its weights. Left alone they grow, which acts as an ever
    smaller learning rate (Lyle et al. 2024, arXiv:2407.01800).
    """

    def rescale(layer: Any) -> Any:
        if not isinstance(layer, NormalizedDense):
            return layer
        squared_length = jnp.sum(layer.weight**2, axis=0, keepdims=True)
        return replace(layer, weight=layer.weight * jax.lax.rsqrt(squared_length + 1e-12))

    return jax.tree.map(rescale, networks, is_leaf=lambda node: isinstance(node, NormalizedDense))


@dataclass(frozen=True)
class Initializer:
    """Draws initial weights on the host, because JAX would compile a program for each shape.

    The `podrace` style is orthogonal (Saxe et al. 2013), and the `mlagents` style is Gaussian. So
    a layer gives two gains: `gain` for the first style, and `mlagents_gain` for the second.
    """

    rng: np.random.Generator
    style: str = "podrace"

    def dense(self, inputs: int, outputs: int, gain: float, mlagents: Any = 1.0) -> Dense:
        return Dense(self.weights(inputs, outputs, gain, mlagents), zero_bias(outputs))

    def normalized_dense(self, inputs: int, outputs: int) -> NormalizedDense:
        """The bias is not zero, because the normalisation would then hide the input's length."""
        ones: Any = np.ones(outputs, np.float32)
        weight = self.normal((inputs, outputs), 1 / math.sqrt(max(inputs, 1)))
        return NormalizedDense(weight, self.normal((outputs,), 0.5), ones, zero_bias(outputs))

    def weights(self, inputs: int, outputs: int, gain: float, mlagents_gain: Any = 1.0) -> Any:
        """Return a matrix. `mlagents_gain` is one number, or an array with one for each output."""
        if self.style == "mlagents":
            return self.normal((inputs, outputs), mlagents_gain / math.sqrt(max(inputs, 1)))
        gaussian = self.rng.standard_normal((max(inputs, outputs), min(inputs, outputs)))
        q, r = np.linalg.qr(gaussian)
        q *= gain * np.sign(np.diag(r))
        return np.ascontiguousarray(q if inputs >= outputs else q.T, np.float32)

    def square_blocks(self, size: int, count: int) -> Any:
        """Return `count` square matrices side by side. Each is drawn on its own."""
        return np.hstack([self.weights(size, size, 1.0) for _ in range(count)])

    def normal(self, shape: tuple[int, ...], deviation: Any) -> Any:
        return self.rng.normal(0, deviation, shape).astype(np.float32)


def zero_bias(size: int) -> Any:
    return np.zeros(size, np.float32)


class Body(Protocol):
    """A network's hidden layers: an Equinox module that maps rows of features to hidden units."""

    @property
    def width(self) -> int:
        """The number of outputs."""

    def __call__(self, x: Float[Array, "B F"]) -> Float[Array, "B H"]: ...


class MLP(eqx.Module):
    """Dense layers, each followed by the activation. `widths` starts with that of the input."""

    layers: tuple[Dense, ...]
    activation: str = eqx.field(static=True)
    width: int = eqx.field(static=True)
    precision: str = eqx.field(static=True)

    def __init__(
        self,
        widths: Sequence[int],
        activation: str,
        initializer: Initializer,
        *,
        rms_norm: bool = False,
        precision: str = "float32",
    ) -> None:
        self.layers = tuple(
            initializer.normalized_dense(inputs, outputs)
            if rms_norm
            else initializer.dense(inputs, outputs, HIDDEN_GAIN)
            for inputs, outputs in pairwise(widths)
        )
        self.activation = activation
        self.width = widths[-1]
        self.precision = precision if self.layers else "float32"

    def __call__(self, x: Float[Array, "B F"]) -> Float[Array, "B H"]:
        def apply(layers: Sequence[Dense], x: Array) -> Array:
            return dense_layers(layers, ACTIVATIONS[self.activation], x)

        return call_in_precision(self.precision, apply, self.layers, x)


def make_mlp(
    config: TorsoConfig, inputs: int, hidden: Sequence[int], initializer: Initializer
) -> Body:
    """Build the hidden layers of an actor, a critic or a reward signal's network.

    This is the one place to choose a new kind of body. Its size and its ONNX export follow from
    the module itself, provided that it gets its weight matrices from `initializer`. With no
    `hidden` layers, a body must return its input.
    """
    return MLP(
        (inputs, *hidden),
        config.activation,
        initializer,
        rms_norm=config.rms_norm,
        precision=config.precision,
    )
