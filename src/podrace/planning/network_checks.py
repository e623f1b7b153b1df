"""Checks each role's network settings against its algorithm and its spaces, before a run starts."""

from collections.abc import Iterator, Mapping

from podrace.config.algorithms import traits_of
from podrace.config.critic_only import actor_spec
from podrace.config.images import find_images
from podrace.config.layers import merge
from podrace.config.resolve import ResolvedConfig
from podrace.config.schema import Config, NetworkConfig
from podrace.config.traits import Traits
from podrace.core.actions import known_bounds
from podrace.core.errors import InputError
from podrace.core.spaces import RoleSpec

_Problem = tuple[str, str]
"""The setting at fault, and what is wrong."""


def check_networks(resolved: ResolvedConfig, specs: Mapping[str, RoleSpec]) -> None:
    """Refuse a network that cannot work. `specs` has the roles that learn."""
    config = resolved.config
    for role, spec in specs.items():
        network = config.network_of(role)
        traits = traits_of(config.algorithm_of(role))
        for find in (_squash_problems, _q_value_problems, _critic_only_problems):
            for setting, problem in find(network, traits, spec):
                prefix = f"for role {role!r}, " if len(specs) > 1 else ""
                raise resolved.error(setting, prefix + problem)


def _squash_problems(network: NetworkConfig, traits: Traits, spec: RoleSpec) -> Iterator[_Problem]:
    for leaf in spec.action if network.squash else ():
        if not all(is_known.all() for is_known in known_bounds(leaf)):
            yield (
                "algorithm.name",
                f"action{leaf.name} lacks a bound, and network.squash keeps actions "
                "between two. Give its space both, or set network.squash to false.",
            )


def _q_value_problems(network: NetworkConfig, traits: Traits, spec: RoleSpec) -> Iterator[_Problem]:
    if traits.q_values and spec.continuous:
        yield (
            "algorithm.name",
            f"dqn needs discrete actions, and this env's are {spec.action}. Use fast_sac.",
        )
    if network.q_values != traits.q_values:
        yield (
            "network.q_values",
            "network.q_values must be true for dqn, and false for every other algorithm. For that "
            "reason, dqn and the others cannot start from each other's weights.",
        )


def _critic_only_problems(
    network: NetworkConfig, traits: Traits, spec: RoleSpec
) -> Iterator[_Problem]:
    setting = "network.critic_only"
    if not network.critic_only:
        return
    if traits.critic == "none":
        yield setting, f"{setting} needs a critic, and this algorithm has none."
    try:
        visible = actor_spec(spec, network).observation.leaves
    except InputError as error:
        yield setting, str(error)
        return
    if network.memory and not traits.team:
        encoded = [image.leaf for image in find_images(spec, network)]
        encoded += [leaf for leaf in spec.observation if leaf.form == "entities"]
        for leaf in encoded:
            if leaf not in visible:
                yield (
                    setting,
                    "with network.memory, the critic has no encoders for images or entities, so it "
                    f"cannot read observation{leaf.name}.",
                )


def idle_setting_warnings(config: Config, specs: Mapping[str, RoleSpec]) -> list[tuple[str, str]]:
    """Warn of settings that change nothing.

    ML-Agents' own defaults include some, so its style of network gets no warning.
    """
    warnings = []
    for role, spec in specs.items():
        network = config.network_of(role)
        if network.style == "mlagents" or config.role(role).fixed:
            continue
        prefix = f"Role {role!r}: " if len(specs) > 1 else ""
        messages = _idle_settings(config, role, spec)
        warnings += [("idle_setting", prefix + message) for message in messages]
    return warnings


def _idle_settings(config: Config, role: str, spec: RoleSpec) -> Iterator[str]:
    network, default = config.network_of(role), NetworkConfig()
    algorithm = config.algorithm_of(role)
    traits = traits_of(algorithm)
    needs_memory = "does nothing unless network.memory is gru or lstm."
    if not network.memory and network.memory_size != default.memory_size:
        yield f"network.memory_size {needs_memory}"
    if not network.memory and network.sequence_length != default.sequence_length:
        yield f"network.sequence_length {needs_memory}"
    if network.hypernetwork and not any(leaf.goal for leaf in spec.observation):
        yield "network.hypernetwork does nothing with no goal observation."
    if network.atoms and traits.critic not in ("action_value", "unknown"):
        yield f"network.atoms does nothing for {algorithm.name}."
    if traits.held_noise_steps > 1 and not traits.holds_noise(spec.continuous):
        yield f"{algorithm.name} holds only continuous noise, so held_noise_steps does nothing."
    if traits.sums_rewards(network.atoms):
        for name, signal in traits.signals.items():
            if signal.gamma != type(signal).model_fields["gamma"].default:
                yield f"algorithm.{name}.gamma does nothing, as that reward is added to the env's."


def unsquashed_roles(config: Config, specs: Mapping[str, RoleSpec]) -> list[str]:
    """Return the roles that do not squash their actions, although their algorithm usually does."""
    return [
        role
        for role, spec in specs.items()
        if spec.continuous
        and config.algorithm_of(role).NETWORK.get("squash")
        and not config.network_of(role).squash
    ]


def custom_network_warnings(
    resolved: ResolvedConfig, specs: Mapping[str, RoleSpec]
) -> list[tuple[str, str]]:
    """Warn of settings that the user has changed, and that their own network replaces."""
    config, warnings = resolved.config, []
    own_settings = merge([layer for layer in resolved.layers if layer.source != resolved.recipe])
    for role in specs:
        network, algorithm = config.network_of(role), config.algorithm_of(role)
        if not network.custom:
            continue
        role_settings = own_settings.get("roles", {}).get(role) or {}
        given = {*own_settings.get("network", ()), *(role_settings.get("network") or ())}
        default = NetworkConfig.model_validate(algorithm.NETWORK)
        critic_has_layers = network.memory or traits_of(algorithm).critic != "state_value"
        for name in ("hidden", "activation", "rms_norm", "critic_hidden"):
            is_changed = name in given and getattr(network, name) != getattr(default, name)
            if is_changed and not (critic_has_layers and name == "critic_hidden"):
                effect = "shapes only the critic" if critic_has_layers else "does nothing"
                message = f"network.{name} {effect}, as network.custom replaces the dense layers."
                warnings.append(("idle_setting", message))
    return list(dict.fromkeys(warnings))
