"""The actor's and the critic's networks. They take batches, and start as NumPy arrays."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from podrace.config.schema import NetworkConfig
from podrace.core.errors import InputError
from podrace.core.spaces import Arrays, RoleSpec
from podrace.nets.distributions import ActionDistribution

_Tree = TypeVar("_Tree")

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "elu": jax.nn.elu,
}


class Dense(eqx.Module):
    weight: Float[Array, "in out"]
    bias: Float[Array, " out"]

    def __call__(self, x: Float[Array, "B in"]) -> Float[Array, "B out"]:
        return x @ self.weight + self.bias[None]


def orthogonal_dense(inputs: int, outputs: int, gain: float, rng: np.random.Generator) -> Dense:
    """Initialise on the host (Saxe et al. 2013): JAX would compile a program for each shape."""
    q, r = np.linalg.qr(rng.standard_normal((max(inputs, outputs), min(inputs, outputs))))
    q *= gain * np.sign(np.diag(r))
    weight: Any = np.ascontiguousarray(q if inputs >= outputs else q.T, np.float32)
    bias: Any = np.zeros(outputs, np.float32)
    return Dense(weight, bias)


class Torso(eqx.Module):
    layers: tuple[Dense, ...]
    activation: str = eqx.field(static=True)

    def __init__(self, widths: Sequence[int], activation: str, rng: np.random.Generator) -> None:
        sizes = pairwise(widths)
        self.layers = tuple(orthogonal_dense(a, b, math.sqrt(2), rng) for a, b in sizes)
        self.activation = activation

    def __call__(self, x: Float[Array, "B F"]) -> Float[Array, "B H"]:
        for layer in self.layers:
            x = ACTIVATIONS[self.activation](layer(x))
        return x


class Actor(eqx.Module):
    torso: Torso
    head: Dense
    log_std: Float[Array, " C"]
    choices: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, spec: RoleSpec, config: NetworkConfig, rng: np.random.Generator) -> None:
        widths = (spec.features, *config.hidden)
        log_std: Any = np.full(spec.continuous, math.log(config.initial_std), np.float32)
        self.torso = Torso(widths, config.activation, rng)
        self.head = orthogonal_dense(widths[-1], sum(spec.choices) + spec.continuous, 0.01, rng)
        self.log_std = log_std
        self.choices = spec.choices

    def distribution(
        self, hidden: Float[Array, "B H"], mask: Bool[Array, "B _"] | None
    ) -> ActionDistribution:
        return ActionDistribution.create(self.choices, self.head(hidden), self.log_std, mask)


class Critic(eqx.Module):
    """Predicts standardised returns. Without a torso of its own, it reads the actor's."""

    torso: Torso | None
    head: Dense

    def __init__(self, spec: RoleSpec, config: NetworkConfig, rng: np.random.Generator) -> None:
        hidden = config.hidden if config.critic_hidden is None else config.critic_hidden
        widths = (spec.features, *hidden)
        self.torso = None if config.shared_critic else Torso(widths, config.activation, rng)
        # Starting at zero makes learning independent of the unit in which rewards are given.
        self.head = orthogonal_dense(widths[-1], 1, 0.0, rng)

    def __call__(
        self, features: Float[Array, "B F"], actors_hidden: Float[Array, "B H"]
    ) -> Float[Array, " B"]:
        return self.head(actors_hidden if self.torso is None else self.torso(features))[:, 0]


def to_arrays(tree: Any, prefix: str) -> Arrays:
    """Name a tree's leaves by their paths, such as `actor.torso.layers.0.weight`."""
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
