"""A network that takes full frames but does almost no arithmetic, so large batches are quick."""

import equinox as eqx
import jax


class CheapEncoder(eqx.Module):
    linear: eqx.nn.Linear

    def __init__(self, shapes: jax.ShapeDtypeStruct, *, key: jax.Array) -> None:
        self.linear = eqx.nn.Linear(shapes.shape[0], 8, key=key)

    def __call__(self, frames: jax.Array) -> jax.Array:
        return self.linear(frames[:, ::8, ::8].mean(axis=(1, 2)))
