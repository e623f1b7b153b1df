"""The actor and the critic."""

import math
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from podrace.config.schema import MLAGENTS_REACH, NetworkConfig
from podrace.nets.distributions import LOG_STD_RANGE, ActionDistribution, Squashed
from podrace.nets.layers import MLP, Dense, Initializer
from podrace.nets.memory import Memory
from podrace.nets.observations import Features, ObsPreprocessor
from podrace.nets.torsos import CustomTorso, Torso, make_torso


class Actor(eqx.Module):
    torso: Torso | CustomTorso
    memory: Memory | None
    head: Dense
    log_std: Float[Array, " C"]
    choices: tuple[int, ...] = eqx.field(static=True)
    reach: float = eqx.field(static=True)
    """The output of the head that puts a continuous action at its bound."""
    squashed: int = eqx.field(static=True)
    """The continuous values that go through tanh: all or none. The head's last outputs are their
    log deviations, to which `log_std` is added."""

    def __init__(self, reader: ObsPreprocessor, config: NetworkConfig, start: Initializer) -> None:
        spec = reader.spec
        log_std: Any = np.full(spec.continuous, math.log(config.initial_std), np.float32)
        self.torso = make_torso(reader, config, config.hidden, start)
        self.memory = Memory(self.torso.width, config, start) if config.memory else None
        width = config.memory_size if config.memory else self.torso.width
        self.squashed = spec.continuous * config.squash
        gains = np.repeat([0.1, 0.2], [sum(spec.choices), spec.continuous + self.squashed])
        self.head = start.dense(width, len(gains), 0.01, mlagents=gains)
        self.log_std, self.choices = log_std, spec.choices
        self.reach = MLAGENTS_REACH if config.style == "mlagents" and not config.squash else 1.0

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
        output = self.head.after_mlp(hidden)
        if self.squashed:
            output, spread = jnp.split(output, [output.shape[1] - self.squashed], axis=1)
            log_std = jnp.clip(spread + self.log_std[None], *LOG_STD_RANGE)
            return Squashed.create(self.choices, output, log_std, mask)
        distribution = ActionDistribution.create(self.choices, output, self.log_std, mask)
        if self.reach == 1:
            return distribution
        return distribution._replace(mean=distribution.mean / self.reach)


class Critic(eqx.Module):
    """Predicts standardised returns.

    A shared critic is only a head on the actor's hidden units. Beside a recurrent actor, a separate
    one has layers of its own over the vector and that actor's memory, so it needs no state.
    """

    torso: Torso | CustomTorso | MLP | None
    head: Dense

    def __init__(
        self, reader: ObsPreprocessor, config: NetworkConfig, actors_width: int, start: Initializer
    ) -> None:
        hidden = config.hidden if config.critic_hidden is None else config.critic_hidden
        if config.shared_critic:
            self.torso = None
        elif config.memory:
            self.torso = MLP((reader.width + actors_width, *hidden), config.activation, start)
        else:
            self.torso = make_torso(reader, config, hidden, start)
        # Starting at zero makes learning independent of the unit in which rewards are given.
        self.head = start.dense(self.torso.width if self.torso else actors_width, 1, 0.0)

    def estimates(self, features: Features, actors: Float[Array, "B H"]) -> tuple[Array, ...]:
        """Return the value alone. A team's critic may have more."""
        if isinstance(self.torso, MLP):
            hidden = self.torso(jnp.concatenate([features.vector, actors], axis=1))
        else:
            hidden = actors if self.torso is None else self.torso(features)
        return (self.head.values(hidden),)
