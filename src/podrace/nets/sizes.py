"""Measures a role's networks by building them with weights that take no memory.

So the size of a network that is far too big for the machine is known before it is allocated.
"""

import math
from typing import Any

import jax
import numpy as np

from podrace.config.schema import NetworkConfig
from podrace.core.spaces import RoleSpec
from podrace.diagnosis.footprint import NetworkSize
from podrace.nets.attention import EntityEncoder
from podrace.nets.convolution import Conv
from podrace.nets.layers import Dense, Initializer
from podrace.nets.networks import Actor, Critic
from podrace.nets.observations import ObsPreprocessor


class _PlaceholderInitializer(Initializer):
    """Makes arrays of the right shapes, whose elements all share one zero in memory."""

    def weights(self, inputs: int, outputs: int, gain: float, mlagents_gain: Any = 1.0) -> Any:
        return self.normal((inputs, outputs), 0)

    def square_blocks(self, size: int, count: int) -> Any:
        return self.normal((size, count * size), 0)

    def normal(self, shape: tuple[int, ...], deviation: Any) -> Any:
        return np.broadcast_to(np.float32(0), shape)


def network_size(network: NetworkConfig, spec: RoleSpec, observed_agents: int) -> NetworkSize:
    """Measure the actor and one value critic, which reads that many agents' observations.

    These two are the unit in which every algorithm's traits state its cost. Planning does not run
    a user's own network, so the built-in one stands in for it.
    """
    network = network.model_copy(update={"custom": None})
    preprocessor = ObsPreprocessor(spec, network)
    initializer = _PlaceholderInitializer(np.random.default_rng(0))
    actor = Actor(preprocessor, network, initializer)
    critic = Critic(preprocessor, network, actor.width, initializer)

    actor_widths = _dense_widths((actor.torso, actor.memory))
    critic_widths = _dense_widths(critic.torso)
    critic_layers = None if network.shared_critic else critic
    actor_flops = 2 * _multiplies(actor)
    critic_flops = 2 * _multiplies(critic_layers) * observed_agents

    # Images are learned from a few at a time, so their activations do not grow with the batch.
    widest = 0 if preprocessor.images else max([0, *actor_widths, *critic_widths])
    inputs = preprocessor.width + sum(leaf.width for leaf in preprocessor.sets)
    outputs = sum(spec.choices) + spec.continuous
    return NetworkSize(
        hidden=network.hidden,
        critic_hidden=network.critic_hidden,
        weights=_matrix_weights((actor, critic_layers)),
        units=sum(actor_widths) + sum(critic_widths) * observed_agents,
        acting_flops=actor_flops,
        judging_flops=actor_flops + critic_flops,
        working_bytes=4 * (4 * inputs + 2 * widest + 2 * outputs),
    )


def _matrix_weights(tree: Any) -> int:
    """Count the weights in matrices and kernels. Biases are too few to matter."""
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(tree) if leaf.ndim > 1)


def _multiplies(tree: Any) -> int:
    """Count the multiplications by weights for one observation.

    A weight is used once, unless its layer is applied to every pixel or to every entity.
    """
    count = 0
    for part in jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Conv | EntityEncoder)):
        if isinstance(part, Conv):
            height, width, _ = part.output_shape
            count += height * width * _matrix_weights(part)
        elif isinstance(part, EntityEncoder):
            count += _matrix_weights(part.observer)
            for entities, embedding in zip(part.set_sizes, part.embeddings, strict=True):
                count += entities * _matrix_weights((embedding, part.attention))
        else:
            count += _matrix_weights(part)
    return count


def _dense_widths(tree: Any) -> list[int]:
    parts = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Dense))
    return [len(part.bias) for part in parts if isinstance(part, Dense)]
