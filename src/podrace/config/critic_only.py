"""Decides which parts of an observation the actor reads, and which only the critic does."""

from dataclasses import replace

from podrace.config.schema import NetworkConfig
from podrace.core.errors import InputError, suggest
from podrace.core.spaces import Leaf, RoleSpec, Space


def actor_spec(spec: RoleSpec, network: NetworkConfig) -> RoleSpec:
    """Return `spec` without the observations that `network.critic_only` names."""
    if not network.critic_only:
        return spec
    known = list(dict.fromkeys(key for leaf in spec.observation for key in _keys_of(leaf)))
    if not known:
        raise InputError(
            "network.critic_only names parts of a Dict or Tuple observation, and this one is "
            f"{spec.observation}."
        )
    for key in network.critic_only:
        if key not in known:
            raise InputError(
                f"network.critic_only: the observation has no {key!r}.{suggest(key, known)} "
                f"It has: {', '.join(known)}."
            )
    hidden = set(network.critic_only)
    visible = tuple(leaf for leaf in spec.observation if hidden.isdisjoint(_keys_of(leaf)))
    if not visible:
        raise InputError("network.critic_only names the whole observation, so the actor has none.")
    return replace(spec, observation=Space(visible))


def _keys_of(leaf: Leaf) -> list[str]:
    """Return the dotted names of the leaf and of each Dict or Tuple that holds it."""
    return [".".join(map(str, leaf.path[: depth + 1])) for depth in range(len(leaf.path))]
