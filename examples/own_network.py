"""Trains with an Equinox network of your own.

The command line does the same with:
    podrace train CartPole-v1 --target-return 475 --set network.custom=examples/own_network.py:Gated
"""

import equinox as eqx
import jax
import jax.numpy as jnp

import podrace


class Gated(eqx.Module):
    """Maps one observation to features. podrace adds the heads, the masks and the batching."""

    content: eqx.nn.MLP
    gate: eqx.nn.Linear

    def __init__(self, shapes: jax.ShapeDtypeStruct, *, key: jax.Array, width: int = 64) -> None:
        content_key, gate_key = jax.random.split(key)
        self.content = eqx.nn.MLP(shapes.size, width, width, 1, jnp.tanh, jnp.tanh, key=content_key)
        self.gate = eqx.nn.Linear(shapes.size, width, key=gate_key)

    def __call__(self, obs: jax.Array) -> jax.Array:
        return self.content(obs.ravel()) * jax.nn.sigmoid(self.gate(obs.ravel()))


if __name__ == "__main__":
    podrace.train("CartPole-v1", network={"custom": Gated}, stop={"mean_return": 475})
