"""A network that reads whole frames for almost no arithmetic, so that big batches are quick."""

import equinox as eqx
import jax


class Glance(eqx.Module):
    linear: eqx.nn.Linear

    def __init__(self, shapes: jax.ShapeDtypeStruct, *, key: jax.Array) -> None:
        self.linear = eqx.nn.Linear(shapes.shape[0], 8, key=key)

    def __call__(self, frames: jax.Array) -> jax.Array:
        return self.linear(frames[:, ::8, ::8].mean(axis=(1, 2)))
