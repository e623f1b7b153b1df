"""Torsos: from features to the hidden units that a head reads."""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from podrace.config.schema import Call, NetworkConfig
from podrace.core.errors import InputError
from podrace.core.references import in_running_script, load_reference
from podrace.nets.attention import ENTITY_WIDTH, EntityEncoder
from podrace.nets.encoders import image_encoder
from podrace.nets.layers import MLP, Dense, Initializer, layer_norm
from podrace.nets.observations import Features, ObsPreprocessor, pixels

_USUAL_WIDTH = 128


class Hypernetwork(eqx.Module):
    """A linear layer whose weights are computed from a goal (Ha et al. 2016, arXiv:1609.09106)."""

    mlp: MLP
    weights: Float[Array, "G in out"]
    shared: Dense

    def __init__(self, inputs: int, outputs: int, goal: int, start: Initializer) -> None:
        self.mlp = MLP((goal, outputs, outputs), "silu", start)
        flat = start.rng.normal(0, (3 * outputs * inputs) ** -0.5, (outputs, inputs, outputs))
        weights: Any = flat.astype(np.float32)
        self.weights, self.shared = weights, start.dense(inputs, outputs, 0.0, mlagents=0.0)

    def __call__(self, x: Float[Array, "B in"], goal: Float[Array, "B _"]) -> Array:
        pairs = layer_norm(self.mlp(goal))[:, :, None] * x[:, None]
        return pairs.reshape(len(x), -1) @ jax.lax.collapse(self.weights, 0, 2) + self.shared(x)


class Torso(eqx.Module):
    """Encoders for the images and the entities, and then an MLP over those and the vector.

    With a hypernetwork, that takes the place of the last layer.
    """

    encoders: tuple[Any, ...]
    entities: EntityEncoder | None
    mlp: MLP
    hyper: Hypernetwork | None
    reader: ObsPreprocessor = eqx.field(static=True)
    width: int = eqx.field(static=True)

    def __init__(
        self,
        reader: ObsPreprocessor,
        config: NetworkConfig,
        hidden: Sequence[int],
        start: Initializer,
    ) -> None:
        usual = (config.hidden or [_USUAL_WIDTH])[0]
        self.encoders = tuple(image_encoder(image, usual, start) for image in reader.images)
        widths = [len(encoder.dense.bias) for encoder in self.encoders]
        inputs, features = reader.width + sum(widths), [leaf.shape[1] for leaf in reader.sets]
        self.entities = EntityEncoder(inputs, features, start) if features else None
        inputs += ENTITY_WIDTH * bool(features)
        goal = len(reader.goal_columns)
        goal += sum(n for n, image in zip(widths, reader.images, strict=True) if image.leaf.goal)
        hyper = bool(config.hypernetwork and goal and hidden)
        self.mlp = MLP((inputs, *hidden[: len(hidden) - hyper]), config.activation, start)
        self.hyper = Hypernetwork(self.mlp.width, hidden[-1], goal, start) if hyper else None
        self.reader, self.width = reader, (inputs, *hidden)[-1]

    def __call__(self, features: Features) -> Float[Array, "B H"]:
        reader = self.reader
        parts = zip(self.encoders, reader.images, features.images, strict=True)
        encoded = [encoder(pixels(image, stored)) for encoder, image, stored in parts]
        x = jnp.concatenate([features.vector, *encoded], axis=1)
        if self.entities is not None:
            x = jnp.concatenate([x, self.entities(x, features.sets)], axis=1)
        if self.hyper is None:
            return self.mlp(x)
        seen = [it for it, image in zip(encoded, reader.images, strict=True) if image.leaf.goal]
        goal = jnp.concatenate([features.vector[:, reader.goal_columns], *seen], axis=1)
        return self.hyper(self.mlp(x), goal)


class CustomTorso(eqx.Module):
    """A user's Equinox module, which maps one observation to one row of features."""

    weights: Any
    module: Callable[[Any], Any] = eqx.field(static=True)
    """Puts the module together again from weights."""
    reader: ObsPreprocessor = eqx.field(static=True)
    width: int = eqx.field(static=True)

    def __init__(self, reader: ObsPreprocessor, custom: Call, rng: np.random.Generator) -> None:
        example = jax.eval_shape(
            lambda obs: reader.nested(reader.encode(obs, None)), reader.spec.empty(1)
        )
        shapes = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), example
        )
        make = in_running_script(custom.id) if isinstance(custom.id, str) else custom.id
        make = load_reference(make) if isinstance(make, str) else make
        module = make(shapes, key=jax.random.key(int(rng.integers(2**31))), **custom.kwargs)
        module = eqx.nn.inference_mode(module)
        weights, rest = eqx.partition(module, eqx.is_inexact_array)
        output = eqx.filter_eval_shape(module, shapes) if callable(module) else None
        if getattr(output, "ndim", None) != 1 or not jax.tree.leaves(weights):
            raise InputError(
                f"network.custom: {custom.label} must make an Equinox module with weights, which "
                f"maps one observation to a 1-D array of features. It gave {output}."
            )
        self.weights, self.reader = jax.tree.map(np.asarray, weights), reader
        self.module = lambda weights: eqx.combine(weights, rest)
        self.width = output.shape[0]  # type: ignore[union-attr]

    def __call__(self, features: Features) -> Float[Array, "B H"]:
        return jax.vmap(self.module(self.weights))(self.reader.nested(features))


def make_torso(
    reader: ObsPreprocessor, config: NetworkConfig, hidden: Sequence[int], start: Initializer
) -> Torso | CustomTorso:
    if config.custom is not None:
        return CustomTorso(reader, config.custom, start.rng)
    return Torso(reader, config, hidden, start)
