"""A role's networks: how they are built, and how they are named in a checkpoint."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from podrace.config.policy_state import state_size
from podrace.config.schema import NetworkConfig
from podrace.config.traits import CriticKind
from podrace.core import spaces
from podrace.core.running_moments import FIXED_FLOOR, LEAST_VARIANCE_NAME, RunningMoments
from podrace.core.seeding import RandomStreams
from podrace.core.spaces import HELD_NOISE, MEMORY, Arrays, RoleSpec
from podrace.core.teammates import TeamView
from podrace.nets.choice_values import output_count
from podrace.nets.distributions import ActionDistribution
from podrace.nets.layers import Initializer
from podrace.nets.named_arrays import from_arrays, name_leaves, to_arrays
from podrace.nets.networks import Actor, Critic
from podrace.nets.observations import Features, ObsPreprocessor
from podrace.nets.q_critic import QCritic
from podrace.nets.team_critic import TeamCritic

# The prefixes of the arrays' names in a checkpoint.
ACTOR = "acting"
CRITIC = "valuing"
Q_CRITIC = "q_critic"
RETURN_SCALE = "return_scale"
"""The array that turns a replay learner's values into reward units, if it scales its rewards."""

_Q_OUTPUT_BIAS = f"{Q_CRITIC}.twins.0.1.bias"


class ActorParams(NamedTuple):
    """All that is needed to choose actions: the actor, and its observation normaliser."""

    actor: Actor
    observations: RunningMoments | None

    def scaling(self) -> spaces.Array | None:
        return None if self.observations is None else self.observations.scaling()

    def to_arrays(self) -> Arrays:
        return to_arrays(self, ACTOR)

    def to_device_arrays(self) -> Arrays:
        """Name the arrays in the same way, and leave them where they are."""
        return name_leaves(self, ACTOR)

    def with_arrays(self, arrays: Arrays) -> "ActorParams":
        if self.observations is not None:
            arrays = {LEAST_VARIANCE_NAME: np.array(FIXED_FLOOR)} | arrays
        return from_arrays(self, ACTOR, arrays)


class CriticParams(NamedTuple):
    """All that is needed to estimate returns: a value critic, and the scale of its outputs."""

    critic: Critic | TeamCritic
    returns: Float[Array, "2"] | spaces.Array
    """The mean and deviation that turn the critic's output into the env's reward units."""

    def estimates(self, features: Features, hidden: Float[Array, "B H"]) -> list[Array]:
        """Return the critic's estimates in reward units. `hidden` holds the actor's units."""
        mean = self.returns[0]
        deviation = self.returns[1]
        return [output * deviation + mean for output in self.critic.estimates(features, hidden)]

    def value(self, features: Features, hidden: Float[Array, "B H"]) -> Float[Array, " B"]:
        return self.estimates(features, hidden)[0]

    def state_value(
        self, features: Features, hidden: Array, policy: ActionDistribution
    ) -> Float[Array, " B"]:
        """Return `value`, given the arguments that `QCritic.state_value` needs."""
        return self.value(features, hidden)

    def to_arrays(self) -> Arrays:
        return to_arrays(self, CRITIC)

    def with_arrays(self, arrays: Arrays) -> "CriticParams":
        return from_arrays(self, CRITIC, arrays)


@dataclass(frozen=True)
class ModelSpec:
    """The description of a role's networks. Any process builds the same initial weights from it."""

    role: str
    spec: RoleSpec
    network: NetworkConfig
    seed: int
    team: TeamView | None = None
    """What the critic observes of the agent's teammates, if anything."""
    held_noise: bool = False
    """Whether each recorded observation comes with the noise that was held when the agent acted."""

    @cached_property
    def reader(self) -> ObsPreprocessor:
        """The preprocessor of this role's observations."""
        return ObsPreprocessor(self.spec, self.network, self.team)

    @cached_property
    def acting(self) -> ActorParams:
        """The initial actor."""
        normalises = self.network.normalize_observations
        moments = RunningMoments.initial(self.reader.boxes) if normalises else None
        return ActorParams(Actor(self.reader, self.network, self._initializer("actor")), moments)

    @cached_property
    def valuing(self) -> CriticParams:
        """The initial value critic."""
        critic_class = Critic if self.team is None else TeamCritic
        actor_width = self.acting.actor.width
        critic = critic_class(self.reader, self.network, actor_width, self._initializer("critic"))
        return CriticParams(critic, returns=np.array([0, 1], np.float32))

    def in_float32(self) -> "ModelSpec":
        """Return the same networks as they are deployed, whatever precision they trained in."""
        if self.network.precision == "float32":
            return self
        return replace(self, network=self.network.model_copy(update={"precision": "float32"}))

    def q_critic(self, rewards: int) -> QCritic:
        """Build the initial Q critic, with a value for each of that many rewards."""
        actor_width = self.acting.actor.width
        return QCritic(self.reader, self.network, actor_width, rewards, self._initializer("critic"))

    def load_critic(self, arrays: Arrays) -> CriticParams | QCritic:
        """Rebuild the critic from a checkpoint's arrays, which must include one."""
        if saved_critic_kind(arrays) != "action_value":
            return self.valuing.with_arrays(arrays)
        rewards = len(arrays[_Q_OUTPUT_BIAS]) // output_count(self.spec.choices, self.network.atoms)
        return from_arrays(self.q_critic(rewards), Q_CRITIC, arrays)

    def empty(self, rows: int) -> Arrays:
        """Return a blank batch of all that the networks read: observations, masks, memory, team."""
        batch = self.spec.empty(rows) | (self.team.empty(rows) if self.team else {})
        if size := state_size(self.network, self.spec):
            batch[MEMORY] = np.zeros((rows, size), np.float32)
        if self.held_noise:
            batch[HELD_NOISE] = np.zeros((rows, self.spec.continuous), np.float32)
        return batch

    def _initializer(self, purpose: str) -> Initializer:
        rng = RandomStreams(self.seed).generator(purpose, self.role)
        return Initializer(rng, self.network.style)


def describe_program(name: str, model: ModelSpec) -> str | None:
    """Describe a program of these networks for `Compiled`, unless it would run a user's code."""
    if model.network.custom:
        return None
    teammates = model.team.roles if model.team else ()
    team = [{**role._asdict(), "spec": role.spec.to_json()} for role in teammates]
    pooled = model.team and model.team.pooled
    return repr((name, model.spec.to_json(), model.network, team, pooled, model.held_noise))


def saved_critic_kind(arrays: Arrays) -> CriticKind:
    """Work out which kind of critic a checkpoint holds, from the names of its arrays.

    A checkpoint does not record its algorithm, and a policy must load from that file alone. Code
    that has the algorithm's settings should ask their traits instead.
    """
    if any(name.startswith(f"{CRITIC}.critic.attention.") for name in arrays):
        return "team_value"
    if _Q_OUTPUT_BIAS in arrays:
        return "action_value"
    if any(name.startswith(f"{CRITIC}.") for name in arrays):
        return "state_value"
    return "none"
