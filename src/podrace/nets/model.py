"""All of a role's weights, and their form as named arrays."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from podrace.config.schema import NetworkConfig
from podrace.core import spaces
from podrace.core.seeding import RandomStreams
from podrace.core.spaces import MEMORY, Arrays, RoleSpec
from podrace.core.teammates import TeamView
from podrace.nets.layers import Initializer, from_arrays, to_arrays
from podrace.nets.networks import Actor, Critic
from podrace.nets.observations import Features, ObsPreprocessor, RunningMoments
from podrace.nets.q_critic import QCritic
from podrace.nets.team_critic import TeamCritic

Q_CRITIC = "q_critic"
"""The prefix of its arrays."""


class ActorParams(NamedTuple):
    """The weights that choose actions."""

    actor: Actor
    observations: RunningMoments | None

    def scaling(self) -> spaces.Array | None:
        return None if self.observations is None else self.observations.scaling()

    def to_arrays(self) -> Arrays:
        return to_arrays(self, "acting")

    def with_arrays(self, arrays: Arrays) -> "ActorParams":
        return from_arrays(self, "acting", arrays)


class CriticParams(NamedTuple):
    """The weights that estimate returns."""

    critic: Critic | TeamCritic
    returns: Float[Array, "2"] | spaces.Array
    """The mean and deviation that turn the critic's output into the env's reward units."""

    def estimates(self, features: Features, hidden: Float[Array, "B H"]) -> list[Array]:
        mean, deviation = self.returns[0], self.returns[1]
        return [each * deviation + mean for each in self.critic.estimates(features, hidden)]

    def value(self, features: Features, hidden: Float[Array, "B H"]) -> Float[Array, " B"]:
        return self.estimates(features, hidden)[0]

    def to_arrays(self) -> Arrays:
        return to_arrays(self, "valuing")

    def with_arrays(self, arrays: Arrays) -> "CriticParams":
        return from_arrays(self, "valuing", arrays)


@dataclass(frozen=True)
class ModelSpec:
    """What decides a role's initial weights. Any process can build the same ones from it."""

    role: str
    spec: RoleSpec
    network: NetworkConfig
    seed: int
    team: TeamView | None = None
    """What the critic is told of teammates, if anything."""

    @cached_property
    def reader(self) -> ObsPreprocessor:
        return ObsPreprocessor(self.spec, self.network, self.team)

    @cached_property
    def acting(self) -> ActorParams:
        rng = RandomStreams(self.seed).generator("actor", self.role)
        moments = (
            RunningMoments.initial(self.reader) if self.network.normalize_observations else None
        )
        return ActorParams(
            Actor(self.reader, self.network, Initializer(rng, self.network.style)), moments
        )

    @cached_property
    def valuing(self) -> CriticParams:
        rng = RandomStreams(self.seed).generator("critic", self.role)
        kind = Critic if self.team is None else TeamCritic
        start = Initializer(rng, self.network.style)
        critic = kind(self.reader, self.network, len(self.acting.actor.head.weight), start)
        return CriticParams(critic, np.array([0, 1], np.float32))

    def q_critic(self, rewards: int) -> QCritic:
        start = Initializer(
            RandomStreams(self.seed).generator("critic", self.role), self.network.style
        )
        width = len(self.acting.actor.head.weight)
        return QCritic(self.reader, self.network, width, rewards, start)

    def saved_critic(self, arrays: Arrays) -> CriticParams | QCritic | None:
        if (outputs := arrays.get(f"{Q_CRITIC}.twins.0.1.bias")) is not None:
            like = self.q_critic(len(outputs) // (1 + sum(self.spec.choices)))
            return from_arrays(like, Q_CRITIC, arrays)
        saved = any(name.startswith("valuing.") for name in arrays)
        return self.valuing.with_arrays(arrays) if saved else None

    def empty(self, rows: int) -> Arrays:
        """Return a batch of all that the network reads: observations, masks, memory, team."""
        batch = self.spec.empty(rows) | (self.team.empty(rows) if self.team else {})
        if self.network.state_size:
            batch[MEMORY] = np.zeros((rows, self.network.state_size), np.float32)
        return batch
