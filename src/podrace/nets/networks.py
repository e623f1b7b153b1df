"""The actor, and the critic that estimates the value of one agent's state."""

import math
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from podrace.config.schema import NetworkConfig
from podrace.nets.distributions import ActionDistribution
from podrace.nets.heads import PolicyHead, make_policy_head
from podrace.nets.layers import Body, Dense, Initializer, make_mlp
from podrace.nets.memory import RecurrentCell
from podrace.nets.observations import Features, ObsPreprocessor
from podrace.nets.torsos import CustomTorso, Torso, make_torso


class Actor(eqx.Module):
    """The policy network: a torso, an optional recurrent cell, and a last dense layer."""

    torso: Torso | CustomTorso
    memory: RecurrentCell | None
    head: Dense
    log_std: Float[Array, " C"]
    policy_head: PolicyHead
    """Says what the outputs of `head` mean."""

    def __init__(
        self, preprocessor: ObsPreprocessor, config: NetworkConfig, initializer: Initializer
    ) -> None:
        spec = preprocessor.spec
        self.torso = make_torso(preprocessor.actor, config, config.hidden, initializer)
        if config.memory:
            self.memory = RecurrentCell(self.torso.width, config, initializer)
            width = config.memory_size
        else:
            self.memory = None
            width = self.torso.width
        self.policy_head = make_policy_head(config, spec)
        gains = self.policy_head.output_gains()
        self.head = initializer.dense(width, len(gains), 0.01, mlagents=gains)
        log_std: Any = np.full(spec.continuous, math.log(config.initial_std), np.float32)
        self.log_std = log_std

    @property
    def width(self) -> int:
        """The number of hidden units that the head reads."""
        return len(self.head.weight)

    def step(
        self, features: Features, state: Array | None
    ) -> tuple[Float[Array, "B H"], Array | None]:
        """Return the hidden units, and the next recurrent state if there is a memory."""
        hidden = self.torso(features.for_actor())
        if self.memory is None or state is None:
            return hidden, None
        return self.memory(hidden, state)

    def unroll(
        self, features: Features, stored: Array | None, restart: Bool[Array, " T"], length: int
    ) -> Float[Array, "T H"]:
        """Return the hidden units for packed rows. See `RecurrentCell.unroll`."""
        hidden = self.torso(features.for_actor())
        if self.memory is None or stored is None:
            return hidden
        return self.memory.unroll(hidden, stored, restart, length)

    def distribution(
        self, hidden: Float[Array, "B H"], mask: Bool[Array, "B _"] | None
    ) -> ActionDistribution:
        return self.policy_head.distribution(self.head.after_mlp(hidden), self.log_std, mask)


class Critic(eqx.Module):
    """A value network, which predicts standardised returns.

    A shared critic is only a head on the actor's hidden units. A separate critic of a recurrent
    actor reads the observation vector and the actor's hidden units, so it needs no state.
    """

    torso: Torso | CustomTorso | Body | None
    head: Dense

    def __init__(
        self,
        preprocessor: ObsPreprocessor,
        config: NetworkConfig,
        actor_width: int,
        initializer: Initializer,
    ) -> None:
        hidden = critic_widths(config)
        if config.shared_critic:
            self.torso = None
        elif config.memory:
            self.torso = make_mlp(config, preprocessor.width + actor_width, hidden, initializer)
        else:
            self.torso = make_torso(preprocessor, config, hidden, initializer)
        # Starting at zero makes learning independent of the unit in which rewards are given.
        self.head = initializer.dense(self.torso.width if self.torso else actor_width, 1, 0.0)

    def estimates(self, features: Features, actor_hidden: Float[Array, "B H"]) -> tuple[Array, ...]:
        """Return a tuple of the value alone. A `TeamCritic` may also return a baseline."""
        if self.torso is None:
            hidden = actor_hidden
        elif isinstance(self.torso, Torso | CustomTorso):
            hidden = self.torso(features)
        else:
            hidden = self.torso(jnp.concatenate([features.vector, actor_hidden], axis=1))
        return (self.head.values(hidden),)


def critic_widths(config: NetworkConfig) -> tuple[int, ...]:
    """Return the widths of a critic's hidden layers."""
    return config.hidden if config.critic_hidden is None else config.critic_hidden
