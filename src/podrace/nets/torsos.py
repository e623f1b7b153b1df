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
from podrace.nets.encoders import image_encoder
from podrace.nets.layers import MLP
from podrace.nets.observations import Features, Reader, pixels


class Torso(eqx.Module):
    """An encoder for each image, and then an MLP over their features and the vector."""

    encoders: tuple[Any, ...]
    mlp: MLP
    reader: Reader = eqx.field(static=True)

    def __init__(
        self, reader: Reader, hidden: Sequence[int], activation: str, rng: np.random.Generator
    ) -> None:
        self.encoders = tuple(image_encoder(image, rng) for image in reader.images)
        inputs = reader.width + sum(len(encoder.dense.bias) for encoder in self.encoders)
        self.mlp, self.reader = MLP((inputs, *hidden), activation, rng), reader

    @property
    def width(self) -> int:
        return self.mlp.width

    def __call__(self, features: Features) -> Float[Array, "B H"]:
        parts = zip(self.encoders, self.reader.images, features.images, strict=True)
        encoded = [encoder(pixels(image, stored)) for encoder, image, stored in parts]
        return self.mlp(jnp.concatenate([features.vector, *encoded], axis=1))


class CustomTorso(eqx.Module):
    """A user's Equinox module, which maps one observation to one row of features."""

    weights: Any
    apply: Callable[[Any, Features], Array] = eqx.field(static=True)
    width: int = eqx.field(static=True)

    def __init__(self, reader: Reader, custom: Call, rng: np.random.Generator) -> None:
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

        def apply(weights: Any, features: Features) -> Array:
            return jax.vmap(eqx.combine(weights, rest))(reader.nested(features))

        self.weights, self.apply = jax.tree.map(np.asarray, weights), apply
        self.width = output.shape[0]  # type: ignore[union-attr]

    def __call__(self, features: Features) -> Float[Array, "B H"]:
        return self.apply(self.weights, features)


def make_torso(
    reader: Reader, config: NetworkConfig, hidden: Sequence[int], rng: np.random.Generator
) -> Torso | CustomTorso:
    if config.custom is not None:
        return CustomTorso(reader, config.custom, rng)
    return Torso(reader, hidden, config.activation, rng)
