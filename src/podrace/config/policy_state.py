"""What a policy carries from one step to the next: an RNN's state, or earlier observations."""

from podrace.config.critic_only import actor_spec
from podrace.config.schema import NetworkConfig
from podrace.core.goals import DESIRED
from podrace.core.spaces import Leaf, RoleSpec


def stacked_leaves(network: NetworkConfig, spec: RoleSpec) -> list[Leaf]:
    """Return the leaves whose earlier values a frame stack keeps.

    A desired goal is not kept, because hindsight replay changes it. Nor is a set of entities.
    """
    if network.frame_stack == 1:
        return []
    visible = actor_spec(spec, network) if network.critic_only else spec
    return [
        leaf
        for leaf in visible.observation
        if leaf.size and leaf.form != "entities" and leaf.path[:1] != (DESIRED,)
    ]


def state_size(network: NetworkConfig, spec: RoleSpec) -> int:
    """Return the number of floats in one agent's state."""
    frame_size = sum(leaf.size for leaf in stacked_leaves(network, spec))
    return network.state_size + (network.frame_stack - 1) * frame_size
