"""The actor and the critic."""

import math
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from podrace.config.schema import NetworkConfig
from podrace.nets.distributions import ActionDistribution
from podrace.nets.layers import MLP, Dense
from podrace.nets.memory import Memory
from podrace.nets.observations import Features, Reader
from podrace.nets.torsos import CustomTorso, Torso, make_torso


class Actor(eqx.Module):
    torso: Torso | CustomTorso
    memory: Memory | None
    head: Dense
    log_std: Float[Array, " C"]
    choices: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, reader: Reader, config: NetworkConfig, rng: np.random.Generator) -> None:
        spec = reader.spec
        log_std: Any = np.full(spec.continuous, math.log(config.initial_std), np.float32)
        self.torso = make_torso(reader, config, config.hidden, rng)
        self.memory = Memory(self.torso.width, config, rng) if config.memory else None
        width = config.memory_size if config.memory else self.torso.width
        self.head = Dense.create(width, sum(spec.choices) + spec.continuous, 0.01, rng)
        self.log_std, self.choices = log_std, spec.choices

    def step(self, features: Features, state: Array | None) -> tuple[Float[Array, "B H"], Any]:
        """Return the hidden units, and the memory's next state if there is a memory."""
        hidden = self.torso(features)
        return (
            (hidden, None) if self.memory is None or state is None else self.memory(hidden, state)
        )

    def unroll(
        self, features: Features, stored: Array | None, restart: Bool[Array, " T"], length: int
    ) -> Float[Array, "T H"]:
        """Return the hidden units for packed rows. See `Memory.unroll`."""
        hidden = self.torso(features)
        if self.memory is None or stored is None:
            return hidden
        return self.memory.unroll(hidden, stored, restart, length)

    def distribution(
        self, hidden: Float[Array, "B H"], mask: Bool[Array, "B _"] | None
    ) -> ActionDistribution:
        return ActionDistribution.create(
            self.choices, self.head.after_mlp(hidden), self.log_std, mask
        )


class Critic(eqx.Module):
    """Predicts standardised returns.

    A shared critic is only a head on the actor's hidden units. Beside a recurrent actor, a separate
    one has layers of its own over the vector and that actor's memory, so it needs no state.
    """

    torso: Torso | CustomTorso | MLP | None
    head: Dense

    def __init__(
        self, reader: Reader, config: NetworkConfig, actors_width: int, rng: np.random.Generator
    ) -> None:
        hidden = config.hidden if config.critic_hidden is None else config.critic_hidden
        if config.shared_critic:
            self.torso = None
        elif config.memory:
            self.torso = MLP((reader.width + actors_width, *hidden), config.activation, rng)
        else:
            self.torso = make_torso(reader, config, hidden, rng)
        # Starting at zero makes learning independent of the unit in which rewards are given.
        self.head = Dense.create(self.torso.width if self.torso else actors_width, 1, 0.0, rng)

    def estimates(self, features: Features, actors: Float[Array, "B H"]) -> tuple[Array, ...]:
        """Return the value alone. A team's critic may have more."""
        if isinstance(self.torso, MLP):
            hidden = self.torso(jnp.concatenate([features.vector, actors], axis=1))
        else:
            hidden = actors if self.torso is None else self.torso(features)
        return (self.head.after_mlp(hidden)[:, 0],)
