"""Estimates the arithmetic and the memory that a run will need, before anything is allocated."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from podrace.config.algorithms import traits_of
from podrace.config.policy_state import state_size
from podrace.config.schema import Config, NetworkConfig
from podrace.core.spaces import RoleSpec

_BOOKKEEPING_BYTES = 200
"""For each transition: its reward, flags and origin, in every copy, and its place in each epoch."""
_BYTES_PER_WEIGHT = 40
"""For the weight itself, its gradient, the optimiser's state, and their copies."""


class Footprint(NamedTuple):
    """What a run needs. The arithmetic is for one env step."""

    inference_flops: float
    learning_flops: float
    rollout_bytes: float
    network_bytes: float
    replay_bytes: float = 0


class NetworkSize(NamedTuple):
    """The size of a role's actor and value critic together. Costs are for one observation."""

    hidden: tuple[int, ...]
    critic_hidden: tuple[int, ...] | None
    weights: int
    units: int
    """The hidden units whose activations are computed."""
    acting_flops: int
    """For a forward pass through the actor."""
    judging_flops: int
    """For a forward pass through the actor and the critic."""
    working_bytes: int
    """The memory that an update needs for each row of its batch."""


NetworkSizer = Callable[[NetworkConfig, RoleSpec, int], NetworkSize]
"""The type of `podrace.nets.sizes.network_size`, which needs JAX and so is passed in."""


def minimum_footprint(config: Config, envs: int) -> Footprint:
    """Return a lower bound, for use before the env's roles are known."""
    return Footprint(
        inference_flops=0,
        learning_flops=0.0,
        rollout_bytes=envs * config.rollout.length * _BOOKKEEPING_BYTES,
        network_bytes=0,
    )


def estimate_footprint(
    config: Config,
    envs: int,
    specs: Mapping[str, RoleSpec],
    agents_per_env: Mapping[str, int],
    network_size: NetworkSizer,
) -> Footprint:
    """Return an estimate which assumes that every agent decides in every env step."""
    if not specs:
        return minimum_footprint(config, envs)
    rounds_in_flight = config.rollout.most_lag + 1
    round_steps = envs * config.rollout.length
    weights = inference_flops = rollout_bytes = replay_bytes = 0
    learning_flops = 0.0
    for role, spec in specs.items():
        network = config.network_of(role)
        traits = traits_of(config.algorithm_of(role))
        agents = agents_per_env.get(role, 1)
        observed_agents = sum(agents_per_env.values()) if traits.team else 1
        size = network_size(network, spec, observed_agents)
        inference_flops += agents * size.acting_flops
        if config.role(role).fixed:
            weights += size.weights
            continue
        weights += traits.network_copies * size.weights
        learning_flops += agents * size.judging_flops * traits.passes_per_transition
        replay_bytes += traits.replay_rows * _replay_row_bytes(network, spec)
        input_bytes = observed_agents * spec.observation_bytes + 4 * state_size(network, spec)
        transition_bytes = rounds_in_flight * input_bytes + _BOOKKEEPING_BYTES + size.working_bytes
        rollout_bytes += max(agents * round_steps, traits.batch_size or 0) * transition_bytes
    return Footprint(
        inference_flops=inference_flops,
        learning_flops=learning_flops,
        rollout_bytes=rollout_bytes,
        network_bytes=_BYTES_PER_WEIGHT * weights,
        replay_bytes=replay_bytes,
    )


def _replay_row_bytes(network: NetworkConfig, spec: RoleSpec) -> int:
    """Count an observation, its recurrent state and action, a reward, a link and two flags."""
    return spec.observation_bytes + 4 * (state_size(network, spec) + spec.action_dims) + 10
