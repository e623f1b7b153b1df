"""All of a role's weights, and their form as named arrays."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from podrace.config.schema import NetworkConfig
from podrace.core import spaces
from podrace.core.seeding import Streams
from podrace.core.spaces import Arrays, RoleSpec
from podrace.nets.networks import Actor, Critic, from_arrays, to_arrays
from podrace.nets.observations import Moments


class Blueprint(NamedTuple):
    """What decides a role's initial weights. Any process can build the same ones from it."""

    role: str
    spec: RoleSpec
    network: NetworkConfig
    seed: int

    def acting(self) -> "Acting":
        rng = Streams(self.seed).generator("actor", self.role)
        moments = Moments.initial(self.spec) if self.network.normalize_observations else None
        return Acting(Actor(self.spec, self.network, rng), moments)

    def valuing(self) -> "Valuing":
        rng = Streams(self.seed).generator("critic", self.role)
        return Valuing(Critic(self.spec, self.network, rng), np.array([0, 1], np.float32))


class Acting(NamedTuple):
    """The weights that choose actions."""

    actor: Actor
    observations: Moments | None

    def scaling(self) -> spaces.Array | None:
        return None if self.observations is None else self.observations.scaling()

    def to_arrays(self) -> Arrays:
        return to_arrays(self, "acting")

    def with_arrays(self, arrays: Arrays) -> "Acting":
        return from_arrays(self, "acting", arrays)


class Valuing(NamedTuple):
    """The weights that estimate returns."""

    critic: Critic
    returns: Float[Array, "2"] | spaces.Array
    """The mean and deviation that turn the critic's output into the env's reward units."""

    def value(self, features: Float[Array, "B F"], hidden: Float[Array, "B H"]) -> Array:
        return self.critic(features, hidden) * self.returns[1] + self.returns[0]

    def to_arrays(self) -> Arrays:
        return to_arrays(self, "valuing")

    def with_arrays(self, arrays: Arrays) -> "Valuing":
        return from_arrays(self, "valuing", arrays)
