"""The defaults that suit an env written in JAX, which can be known only after the probe.

They lie below the recipe and the user's settings. A run stores the result, so a resume keeps it.
"""

from typing import Any

from podrace.config.algorithms import ALGORITHMS, PPOConfig, traits_of
from podrace.config.layers import merge
from podrace.config.resolve import ResolvedConfig
from podrace.config.schema import Config
from podrace.config.values import Schedule
from podrace.envs.probe import Probe
from podrace.envs.source import EnvSource
from podrace.planning import sizing
from podrace.planning.env_defaults import with_defaults
from podrace.planning.layout import choose_devices
from podrace.planning.probe import ProbeResult, may_compile_env

_MOST_ENVS = 4096
_FEWEST_ENVS = 64
_FEWEST_ROUNDS = 100
_MOST_ROUND_BYTES = 1e9
_MINIBATCHES = 16


def with_jax_defaults(
    resolved: ResolvedConfig, source: EnvSource, probed: ProbeResult
) -> ResolvedConfig:
    """Add the defaults for the env's traits, and for the device that it will run on."""
    from podrace.nets.devices import learns_on_accelerator

    probe, config = probed.probe, resolved.config
    traits = probe.jax_traits
    if traits is None:
        return resolved
    if traits.critic_only and traits_of(config.algorithm).critic not in ("none", "unknown"):
        resolved = with_defaults(resolved, {"network": {"critic_only": list(traits.critic_only)}})
    if config.algorithm.name not in ALGORITHMS or _has_own_recipe(resolved):
        return resolved
    if may_compile_env(config.layout) and learns_on_accelerator(config.layout.devices):
        large = with_defaults(resolved, _for_accelerator(config, merge(resolved.layers), probe))
        size = sizing.rollout_size(large, source, probe)
        footprint = sizing.host_footprint(size.applied_to(large.config), size, probe)
        if not choose_devices(large, probed, size, footprint).use().learners_on_cpu:
            return large
    if traits.is_physics and isinstance(config.algorithm, PPOConfig):
        return with_defaults(resolved, _for_physics_on_cpu())
    return resolved


def _has_own_recipe(resolved: ResolvedConfig) -> bool:
    """Another algorithm's recipe lends only a network, and does not name an algorithm."""
    return any(
        layer.source == resolved.recipe and "name" in layer.data.get("algorithm", {})
        for layer in resolved.layers
    )


def _for_physics_on_cpu() -> dict[str, Any]:
    return {
        "rollout": {"envs": 64, "length": 32},
        "algorithm": {"entropy_coef": 0.0},
    }


def _for_accelerator(config: Config, chosen: dict[str, Any], probe: Probe) -> dict[str, Any]:
    """Fill the device with envs, as far as the budget leaves enough rounds to learn in.

    `chosen` holds the settings that the user has set, which the others follow.
    """
    replays = traits_of(config.algorithm).replays
    rollout = config.rollout
    steps = 10_000_000 if replays else 50_000_000
    if "steps" in (chosen.get("stop") or {}):
        steps = config.stop.last_step
    length = 8 if replays else min(32, rollout.length)
    if "length" in (chosen.get("rollout") or {}):
        length = rollout.length

    observation_bytes = max(spec.observation_bytes for spec in probe.roles.values())
    rounds = 10 * _FEWEST_ROUNDS if replays else _FEWEST_ROUNDS
    most = min(steps / rounds, _MOST_ROUND_BYTES / observation_bytes) // length
    envs = 1 << int(min(max(most, _FEWEST_ENVS), _MOST_ENVS)).bit_length() - 1
    if rollout.envs != "auto":
        envs = rollout.envs

    algorithm: dict[str, Any] = {}
    if replays:
        ratio = min(0.25, 2 / envs)
        algorithm = {
            "minibatch_size": max(256, 4 * envs),
            "updates_per_transition": ratio,
            "warmup": max(4000, 2 * envs * length),
            **_stretched_schedules(config, chosen, ratio),
        }
    elif isinstance(config.algorithm, PPOConfig):
        algorithm = {"epochs": 4, "minibatch_size": max(256, envs * length // _MINIBATCHES)}
    sizes = {"envs": envs, "length": length}
    if probe.jax_traits and probe.jax_traits.is_board_game:
        sizes["groups"] = min(2, envs)
    return {"rollout": sizes, "algorithm": algorithm, "stop": {"steps": steps}}


def _stretched_schedules(config: Config, chosen: dict[str, Any], ratio: float) -> dict[str, Any]:
    """Keep the default schedules as many gradient steps long, at `ratio` updates a transition."""
    users = chosen.get("algorithm")
    users = users if isinstance(users, dict) else {}
    if "updates_per_transition" in users:
        return {}
    factor = traits_of(config.algorithm).updates_per_transition / ratio
    return {
        name: dict(value) | {"steps": round(value.steps * factor)}
        for name, value in config.algorithm
        if isinstance(value, Schedule) and value.steps and name not in users
    }
