"""Dense layers, and a tree's weights as named arrays. Layers take batches and start in NumPy."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, TypeVar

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


class Dense(eqx.Module):
    weight: Float[Array, "in out"]
    bias: Float[Array, " out"]

    @classmethod
    def create(cls, inputs: int, outputs: int, gain: float, rng: np.random.Generator) -> "Dense":
        return cls(orthogonal(inputs, outputs, gain, rng), no_bias(outputs))

    def __call__(self, x: Float[Array, "B in"]) -> Float[Array, "B out"]:
        return x @ self.weight + self.bias[None]

    def after_mlp(self, x: Float[Array, "B in"]) -> Float[Array, "B out"]:
        """The same, but the gradient keeps the layout that an MLP's has."""
        return dense_layers([self], lambda output: output, x)


class MLP(eqx.Module):
    layers: tuple[Dense, ...]
    activation: str = eqx.field(static=True)
    width: int = eqx.field(static=True)

    def __init__(self, widths: Sequence[int], activation: str, rng: np.random.Generator) -> None:
        self.layers = tuple(Dense.create(a, b, HIDDEN_GAIN, rng) for a, b in pairwise(widths))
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
