"""Recurrent cells. A state is one row of floats, which are zero at the start of an episode."""

from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from podrace.config.schema import NetworkConfig
from podrace.nets.layers import Dense, Initializer


class RecurrentCell(eqx.Module):
    """A GRU (Cho et al. 2014) or an LSTM. An LSTM's state is its output followed by its cell."""

    from_input: Dense
    from_output: Float[Array, "H gates"]
    kind: Literal["gru", "lstm"] = eqx.field(static=True)
    forget_bias: float = eqx.field(static=True)

    def __init__(self, inputs: int, config: NetworkConfig, initializer: Initializer) -> None:
        assert config.memory is not None
        gates = 4 if config.memory == "lstm" else 3
        self.from_input = initializer.dense(inputs, gates * config.memory_size, 1.0)
        self.from_output = initializer.square_blocks(config.memory_size, gates)
        self.kind = config.memory
        self.forget_bias = 2.0 if initializer.style == "mlagents" else 1.0

    def __call__(self, x: Float[Array, "B F"], state: Float[Array, "B M"]) -> tuple[Array, Array]:
        """Return the output and the next state."""
        return self._step(self.from_input(x), state)

    def unroll(
        self,
        x: Float[Array, "T F"],
        stored: Float[Array, "T M"],
        restart: Bool[Array, " T"],
        length: int,
    ) -> Float[Array, "T H"]:
        """Return the outputs for packed rows, which are run as parallel windows of `length` rows.

        `stored` holds the state that each row had during the rollout. A window's first row starts
        from that state. So does each row marked `restart`, which does not continue the row before
        it. Therefore no padding is needed, and no state leaks from one trajectory into the next.
        """

        def windows(rows: Array) -> Array:
            return rows.reshape(-1, length, *rows.shape[1:]).swapaxes(0, 1)

        def step(state: Array, inputs: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            gates, stored, restart = inputs
            output, state = self._step(gates, jnp.where(restart[:, None], stored, state))
            return state, output

        gates = windows(self.from_input(x))
        stored = windows(stored)
        restart = windows(restart)
        _, outputs = jax.lax.scan(step, stored[0], (gates, stored, restart))
        return outputs.swapaxes(0, 1).reshape(len(x), -1)

    def _step(self, gates: Array, state: Array) -> tuple[Array, Array]:
        """`gates` is the input's part of the gates, which is computed for all steps at once."""
        size = len(self.from_output)
        recurrent = state[:, :size] @ self.from_output
        if self.kind == "lstm":
            input_gate, forget_gate, candidate, output_gate = jnp.split(gates + recurrent, 4, 1)
            kept = jax.nn.sigmoid(forget_gate + self.forget_bias) * state[:, size:]
            cell = kept + jax.nn.sigmoid(input_gate) * jnp.tanh(candidate)
            output = jax.nn.sigmoid(output_gate) * jnp.tanh(cell)
            return output, jnp.concatenate([output, cell], axis=1)
        reset, update = jnp.split(jax.nn.sigmoid((gates + recurrent)[:, : 2 * size]), 2, axis=1)
        candidate = jnp.tanh(gates[:, 2 * size :] + reset * recurrent[:, 2 * size :])
        output = candidate + update * (state - candidate)
        return output, output
