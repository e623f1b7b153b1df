"""The arithmetic and the memory that a config asks for, known before any network exists."""

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

from podrace.config.algorithms import SACConfig
from podrace.config.images import find_images
from podrace.config.schema import Config, NetworkConfig
from podrace.core.spaces import RoleSpec

_BOOKKEEPING_BYTES = 200
"""For each transition: its reward, flags and origin, in every copy, and its place in each epoch."""
_ENCODED_IMAGE = 512
"""The most features that an image becomes."""


_ENTITY_MULTIPLIES = 5 * 128**2


class Footprint(NamedTuple):
    inference_flops: float
    learning_flops: float
    rollout_bytes: float
    network_bytes: float
    replay_bytes: float = 0


class NetworkSize(NamedTuple):
    """Costs are for one row."""

    hidden: tuple[int, ...]
    critic_hidden: tuple[int, ...] | None
    weights: int
    units: int
    acting_flops: int
    judging_flops: int
    """A forward pass through the actor and the critic."""
    working_bytes: int


def network_size(network: NetworkConfig, spec: RoleSpec, seen: int) -> NetworkSize:
    """The critic reads the observations of `seen` agents."""
    critic_hidden = network.hidden if network.critic_hidden is None else network.critic_hidden
    images = find_images(spec, network)
    vector = sum(leaf.width for leaf in spec.observation) - sum(i.leaf.width for i in images)
    inputs, outputs = vector + _ENCODED_IMAGE * len(images), sum(spec.choices) + spec.continuous
    entities = sum(leaf.shape[0] for leaf in spec.observation if leaf.form == "entities")
    memory = [4 * network.memory_size, network.memory_size] if network.memory else []
    own_actor = _weights(inputs, *network.hidden, *memory, outputs)
    own_critic = 0 if network.shared_critic else _weights(inputs, *critic_hidden, 1)
    convolutions = sum(image.multiplies for image in images) + entities * _ENTITY_MULTIPLIES
    actor, critic = own_actor + convolutions, own_critic and (own_critic + convolutions) * seen
    widest = 0 if images else max([0, *network.hidden, *critic_hidden, *memory])
    return NetworkSize(
        network.hidden,
        network.critic_hidden,
        weights=own_actor + own_critic,
        units=sum(network.hidden) + sum(memory) + sum(critic_hidden) * bool(own_critic) * seen,
        acting_flops=2 * actor,
        judging_flops=2 * (actor + critic),
        working_bytes=4 * (4 * vector + 2 * widest + 2 * outputs),
    )


def footprint(
    config: Config, envs: int, specs: Mapping[str, RoleSpec], crowds: Mapping[str, int]
) -> Footprint:
    """Estimate for each role's crowd deciding in each env step. No roles give a lower bound."""
    in_flight, round_steps = config.rollout.most_lag + 1, envs * config.rollout.length
    weights = inference = replay_bytes = 0
    learning = 0.0
    rollout_bytes = 0 if specs else round_steps * _BOOKKEEPING_BYTES
    for role, spec in specs.items():
        network, algorithm = config.network_of(role), config.algorithm_of(role)
        crowd = crowds.get(role, 1)
        seen = sum(crowds.values()) if algorithm.TEAM else 1
        size = network_size(network, spec, seen)
        weights += size.weights
        inference += crowd * size.acting_flops
        if config.role(role).fixed:
            continue
        passes: float = 1 + 3 * getattr(algorithm, "epochs", 1)
        if isinstance(algorithm, SACConfig):
            rows = algorithm.updates_per_transition * algorithm.minibatch_size
            passes = rows * replayed_passes(algorithm.actor_every)
            replay_bytes += algorithm.replay_size * replay_row_bytes(network, spec)
            weights += size.weights
        learning += crowd * size.judging_flops * passes
        transition_bytes = in_flight * (seen * spec.observation_bytes + 4 * network.state_size)
        transition_bytes += _BOOKKEEPING_BYTES + size.working_bytes
        batch_size = getattr(algorithm, "batch_size", None) or 0
        rollout_bytes += max(crowd * round_steps, batch_size) * transition_bytes
    return Footprint(inference, learning, rollout_bytes, 40 * weights, replay_bytes)


def replayed_passes(actor_every: int) -> float:
    """Return SAC's arithmetic on one row, in forward passes through the actor and one critic."""
    return (9 + 7 / actor_every) / 2


def replay_row_bytes(network: NetworkConfig, spec: RoleSpec) -> int:
    """An observation, its memory and action, a reward, a link and two flags."""
    return spec.observation_bytes + 4 * (network.state_size + spec.action_dims) + 10


def _weights(*widths: int) -> int:
    return sum(a * b for a, b in pairwise(widths))
