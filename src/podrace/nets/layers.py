"""Dense layers, and a tree's weights as named arrays. Layers take batches and start in NumPy."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from podrace.core.errors import InputError
from podrace.core.spaces import Arrays
from podrace.nets.columns import dense_layers

_Tree = TypeVar("_Tree")

HIDDEN_GAIN = math.sqrt(2)
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "elu": jax.nn.elu,
}


def orthogonal(inputs: int, outputs: int, gain: float, rng: np.random.Generator) -> Any:
    """Initialise on the host (Saxe et al. 2013): JAX would compile a program for each shape."""
    q, r = np.linalg.qr(rng.standard_normal((max(inputs, outputs), min(inputs, outputs))))
    q *= gain * np.sign(np.diag(r))
    return np.ascontiguousarray(q if inputs >= outputs else q.T, np.float32)


def no_bias(size: int) -> Any:
    return np.zeros(size, np.float32)


class Initializer(NamedTuple):
    """How initial weights are drawn. A layer asks for one gain for each of the two styles."""

    rng: np.random.Generator
    style: str = "podrace"

    def weights(self, inputs: int, outputs: int, gain: float, mlagents: Any = 1.0) -> Any:
        if self.style == "podrace":
            return orthogonal(inputs, outputs, gain, self.rng)
        deviation = mlagents / math.sqrt(max(inputs, 1))
        return self.rng.normal(0, deviation, (inputs, outputs)).astype(np.float32)

    def dense(self, inputs: int, outputs: int, gain: float, mlagents: Any = 1.0) -> "Dense":
        return Dense(self.weights(inputs, outputs, gain, mlagents), no_bias(outputs))


def layer_norm(x: Float[Array, "B H"]) -> Float[Array, "B H"]:
    centred = x - x.mean(1, keepdims=True)
    return centred * jax.lax.rsqrt(jnp.mean(centred**2, 1, keepdims=True) + 1e-5)


class Dense(eqx.Module):
    weight: Float[Array, "in out"]
    bias: Float[Array, " out"]

    def __call__(self, x: Float[Array, "B in"]) -> Float[Array, "B out"]:
        return x @ self.weight + self.bias[None]

    def after_mlp(self, x: Float[Array, "B in"]) -> Float[Array, "B out"]:
        """The same, but the gradient keeps the layout that an MLP's has."""
        return dense_layers([self], lambda output: output, x)

    def values(self, x: Float[Array, "B in"]) -> Array:
        """As a critic's head: a number for each row, or with several outputs a row of them."""
        output = self.after_mlp(x)
        return output[:, 0] if len(self.bias) == 1 else output


class MLP(eqx.Module):
    layers: tuple[Dense, ...]
    activation: str = eqx.field(static=True)
    width: int = eqx.field(static=True)

    def __init__(self, widths: Sequence[int], activation: str, start: Initializer) -> None:
        self.layers = tuple(start.dense(a, b, HIDDEN_GAIN) for a, b in pairwise(widths))
        self.activation, self.width = activation, widths[-1]

    def __call__(self, x: Float[Array, "B F"]) -> Float[Array, "B H"]:
        return dense_layers(self.layers, ACTIVATIONS[self.activation], x)


def to_arrays(tree: Any, prefix: str) -> Arrays:
    """Name a tree's leaves by their paths, such as `acting.actor.head.weight`."""
    return {
        f"{prefix}.{jax.tree_util.keystr(path, simple=True, separator='.')}": np.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def from_arrays(like: _Tree, prefix: str, arrays: Arrays) -> _Tree:
    """Undo `to_arrays`, insisting on the same names and shapes as `like` has."""
    needed = to_arrays(like, prefix)
    stored = {name: arrays[name].shape for name in arrays if name.startswith(f"{prefix}.")}
    for name in sorted({*needed, *stored}):
        shape = needed[name].shape if name in needed else "absent"
        if stored.get(name, "absent") != shape:
            raise InputError(
                f"The saved weights do not fit these network settings: {name} is "
                f"{stored.get(name, 'absent')} there and {shape} here."
            )
    return jax.tree.unflatten(jax.tree.structure(like), [arrays[name] for name in needed])
