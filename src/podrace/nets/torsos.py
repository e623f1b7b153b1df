"""Torsos, which map an observation's features to the hidden units that a head reads."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from podrace.config.sb3_names import comes_from
from podrace.config.schema import Call, NetworkConfig
from podrace.core.errors import InputError
from podrace.core.references import in_running_script, load_reference
from podrace.core.spaces import MEMORY
from podrace.nets.attention import ENTITY_WIDTH, EntityEncoder
from podrace.nets.encoders import ImageEncoder, make_image_encoder
from podrace.nets.layers import MLP, Body, Dense, Initializer, layer_norm, make_mlp
from podrace.nets.observations import Features, ObsPreprocessor, pixels
from podrace.nets.precision import call_in_precision

_DEFAULT_IMAGE_WIDTH = 128
"""The width of an ML-Agents image encoder, if the network has no hidden layers."""


class Hypernetwork(eqx.Module):
    """A linear layer whose weights are computed from a goal (Ha et al. 2016, arXiv:1609.09106)."""

    mlp: MLP
    weights: Float[Array, "G in out"]
    shared: Dense
    """The part of the layer that does not depend on the goal."""

    def __init__(
        self, inputs: int, outputs: int, goal_width: int, initializer: Initializer
    ) -> None:
        self.mlp = MLP((goal_width, outputs, outputs), "silu", initializer)
        deviation = (3 * outputs * inputs) ** -0.5
        self.weights = initializer.normal((outputs, inputs, outputs), deviation)
        self.shared = initializer.dense(inputs, outputs, 0.0, mlagents=0.0)

    def __call__(self, x: Float[Array, "B in"], goal: Float[Array, "B _"]) -> Array:
        pairs = layer_norm(self.mlp(goal))[:, :, None] * x[:, None]
        return pairs.reshape(len(x), -1) @ jax.lax.collapse(self.weights, 0, 2) + self.shared(x)


class Torso(eqx.Module):
    """The built-in torso: encoders for images and entities, then an MLP over them and the vector.

    A hypernetwork, if there is one, takes the place of the MLP's last layer.
    """

    encoders: tuple[ImageEncoder, ...]
    entities: EntityEncoder | None
    mlp: Body
    hyper: Hypernetwork | None
    preprocessor: ObsPreprocessor = eqx.field(static=True)
    precision: str = eqx.field(static=True)
    width: int = eqx.field(static=True)

    def __init__(
        self,
        preprocessor: ObsPreprocessor,
        config: NetworkConfig,
        hidden: Sequence[int],
        initializer: Initializer,
    ) -> None:
        self.preprocessor = preprocessor
        self.precision = config.precision
        image_width = config.hidden[0] if config.hidden else _DEFAULT_IMAGE_WIDTH
        self.encoders = tuple(
            make_image_encoder(image, image_width, initializer) for image in preprocessor.images
        )
        inputs = preprocessor.width
        goal_width = sum(leaf.width for leaf in preprocessor.columns if leaf.goal)
        for image, encoder in zip(preprocessor.images, self.encoders, strict=True):
            inputs += len(encoder.dense.bias)
            if image.leaf.goal:
                goal_width += len(encoder.dense.bias)

        if preprocessor.sets:
            set_shapes = [leaf.shape for leaf in preprocessor.sets]
            self.entities = EntityEncoder(inputs, set_shapes, initializer)
            inputs += ENTITY_WIDTH
        else:
            self.entities = None

        if config.hypernetwork and goal_width and hidden:
            self.mlp = make_mlp(config, inputs, hidden[:-1], initializer)
            self.hyper = Hypernetwork(self.mlp.width, hidden[-1], goal_width, initializer)
            self.width = hidden[-1]
        else:
            self.mlp = make_mlp(config, inputs, hidden, initializer)
            self.hyper = None
            self.width = self.mlp.width

    def __call__(self, features: Features) -> Float[Array, "B H"]:
        images = zip(self.encoders, self.preprocessor.images, features.images, strict=True)
        encoded = {
            image.leaf: call_in_precision(
                self.precision, operator.call, encoder, pixels(image, stored)
            )
            for encoder, image, stored in images
        }
        x = jnp.concatenate([features.vector, *encoded.values()], axis=1)
        if self.entities is not None:
            x = jnp.concatenate([x, self.entities(x, features.sets)], axis=1)
        if self.hyper is None:
            return self.mlp(x)
        columns = self.preprocessor.columns
        goals = [features.vector[:, columns[leaf]] for leaf in columns if leaf.goal]
        goals += [encoded[leaf] for leaf in encoded if leaf.goal]
        goal = jnp.concatenate(goals, axis=1)
        return self.hyper(self.mlp(x), goal)


class CustomTorso(eqx.Module):
    """A user's Equinox module, which maps one observation to one row of features."""

    weights: Any
    assemble: Callable[[Any], Any] = eqx.field(static=True)
    """Returns the module with the given weights in it."""
    preprocessor: ObsPreprocessor = eqx.field(static=True)
    precision: str = eqx.field(static=True)
    width: int = eqx.field(static=True)

    def __init__(
        self, preprocessor: ObsPreprocessor, custom: Call, precision: str, rng: np.random.Generator
    ) -> None:
        shapes = _observation_shapes(preprocessor)
        make = in_running_script(custom.id) if isinstance(custom.id, str) else custom.id
        make = load_reference(make) if isinstance(make, str) else make
        if comes_from(make, "torch"):
            raise InputError(
                f"network.custom: {custom.label} is a PyTorch module, and podrace's networks run "
                "in JAX. Write it as an Equinox module (see docs/extending.md), or use "
                "network.hidden and network.encoder."
            )
        module = make(shapes, key=jax.random.key(int(rng.integers(2**31))), **custom.kwargs)
        module = eqx.nn.inference_mode(module)
        weights, structure = eqx.partition(module, eqx.is_inexact_array)
        output: Any = eqx.filter_eval_shape(module, shapes) if callable(module) else None
        if getattr(output, "ndim", None) != 1 or not jax.tree.leaves(weights):
            raise InputError(
                f"network.custom: {custom.label} must make an Equinox module with weights, which "
                f"maps one observation to a 1-D array of features. It gave {output}."
            )
        self.weights = jax.tree.map(np.asarray, weights)
        self.assemble = lambda weights: eqx.combine(weights, structure)
        self.preprocessor = preprocessor
        self.precision = precision
        self.width = output.shape[0]

    def __call__(self, features: Features) -> Float[Array, "B H"]:
        def apply(weights: Any, obs: Any) -> Array:
            return jax.vmap(self.assemble(weights))(obs)

        obs = self.preprocessor.nested(features)
        return call_in_precision(self.precision, apply, self.weights, obs)


def _observation_shapes(preprocessor: ObsPreprocessor) -> Any:
    """Return the shape and type of each part of one observation, as a user's module gets it."""
    obs = preprocessor.spec.empty(1)
    if stack := preprocessor.frame_stack:
        obs[MEMORY] = stack.states_of_episodes(obs, last=np.ones(1, bool))
    batch = jax.eval_shape(lambda obs: preprocessor.nested(preprocessor.encode(obs, None)), obs)
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), batch)


def make_torso(
    preprocessor: ObsPreprocessor,
    config: NetworkConfig,
    hidden: Sequence[int],
    initializer: Initializer,
) -> Torso | CustomTorso:
    """Build the user's own torso if the config names one, and otherwise the built-in one."""
    if config.custom is not None:
        return CustomTorso(preprocessor, config.custom, config.precision, initializer.rng)
    return Torso(preprocessor, config, hidden, initializer)
