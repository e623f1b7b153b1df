"""Recurrent cells. A state is one row of floats, zero at the start of an episode."""

from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from podrace.config.schema import NetworkConfig
from podrace.nets.layers import Dense, Initializer


class Memory(eqx.Module):
    """A GRU (Cho et al. 2014), or an LSTM whose state is its output followed by its cell."""

    from_input: Dense
    from_output: Float[Array, "H gates"]
    kind: Literal["gru", "lstm"] = eqx.field(static=True)
    forget_bias: float = eqx.field(static=True)

    def __init__(self, inputs: int, config: NetworkConfig, start: Initializer) -> None:
        assert config.memory is not None
        size, gates = config.memory_size, 4 if config.memory == "lstm" else 3
        self.from_input = start.dense(inputs, gates * size, 1.0)
        blocks: Any = np.hstack([start.weights(size, size, 1.0) for _ in range(gates)])
        self.from_output = blocks
        self.kind, self.forget_bias = config.memory, 2.0 if start.style == "mlagents" else 1.0

    def __call__(self, x: Float[Array, "B F"], state: Float[Array, "B M"]) -> tuple[Array, Array]:
        """Return the output and the next state."""
        return self._advance(self.from_input(x), state)

    def unroll(
        self,
        x: Float[Array, "T F"],
        stored: Float[Array, "T M"],
        restart: Bool[Array, " T"],
        length: int,
    ) -> Float[Array, "T H"]:
        """Run over packed rows, in windows of `length` side by side.

        A window's first row, and each row that does not continue the one before it, starts from
        the state that the actor had `stored`. So no row is padding, and no state crosses a cut.
        """

        def windows(rows: Array) -> Array:
            return rows.reshape(-1, length, *rows.shape[1:]).swapaxes(0, 1)

        def advance(state: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            gates, stored, restart = row
            output, state = self._advance(gates, jnp.where(restart[:, None], stored, state))
            return state, output

        rows = windows(self.from_input(x)), windows(stored), windows(restart)
        outputs = jax.lax.scan(advance, rows[1][0], rows)[1]
        return outputs.swapaxes(0, 1).reshape(len(x), -1)

    def _advance(self, gates: Array, state: Array) -> tuple[Array, Array]:
        """The input's part of the `gates` is computed beforehand, for all steps at once."""
        size = len(self.from_output)
        recurrent = state[:, :size] @ self.from_output
        if self.kind == "lstm":
            admit, forget, candidate, show = jnp.split(gates + recurrent, 4, axis=1)
            kept = jax.nn.sigmoid(forget + self.forget_bias) * state[:, size:]
            cell = kept + jax.nn.sigmoid(admit) * jnp.tanh(candidate)
            output = jax.nn.sigmoid(show) * jnp.tanh(cell)
            return output, jnp.concatenate([output, cell], axis=1)
        reset, keep = jnp.split(jax.nn.sigmoid((gates + recurrent)[:, : 2 * size]), 2, axis=1)
        candidate = jnp.tanh(gates[:, 2 * size :] + reset * recurrent[:, 2 * size :])
        output = candidate + keep * (state - candidate)
        return output, output
