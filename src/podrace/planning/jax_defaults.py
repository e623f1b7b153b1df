"""The defaults that suit an env written in JAX, which can be known only after the probe.

They lie below the recipe and the user's settings. A run stores the result, so a resume keeps it.
"""

from dataclasses import replace
from typing import Any

from podrace.config.algorithms import ALGORITHMS, PPOConfig, traits_of
from podrace.config.layers import Layer, merge
from podrace.config.resolve import ResolvedConfig, resolve
from podrace.config.schema import Config
from podrace.envs.probe import Probe
from podrace.planning.probe import may_compile_env

_MOST_ENVS = 4096
_FEWEST_ENVS = 64
_FEWEST_ROUNDS = 100
_MOST_ROUND_BYTES = 1e9
_MINIBATCHES = 16


def with_jax_defaults(resolved: ResolvedConfig, probe: Probe) -> ResolvedConfig:
    """Add the defaults for the env's traits, and for the device that it will run on."""
    from podrace.nets.devices import learns_on_accelerator

    traits, config = probe.jax_traits, resolved.config
    if traits is None:
        return resolved
    defaults: dict[str, Any] = {}
    if config.algorithm.name in ALGORITHMS and not resolved.recipe:
        if may_compile_env(config.layout) and learns_on_accelerator(config.layout.devices):
            defaults = _for_accelerator(config, merge(resolved.layers), probe)
        elif traits.is_physics and isinstance(config.algorithm, PPOConfig):
            defaults = _for_physics_on_cpu()
    if traits.critic_only and traits_of(config.algorithm).critic not in ("none", "unknown"):
        defaults["network"] = {"critic_only": list(traits.critic_only)}
    if not defaults:
        return resolved
    layers = [Layer("the defaults for this env", defaults), *resolved.layers]
    return replace(resolve(layers, use_recipe=False), recipe=resolved.recipe)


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
        algorithm = {
            "minibatch_size": max(256, 4 * envs),
            "updates_per_transition": min(0.25, 2 / envs),
            "warmup": max(4000, 2 * envs * length),
        }
    elif isinstance(config.algorithm, PPOConfig):
        algorithm = {"epochs": 4, "minibatch_size": max(256, envs * length // _MINIBATCHES)}
    sizes = {"envs": envs, "length": length}
    if probe.jax_traits and probe.jax_traits.is_board_game:
        sizes["groups"] = min(2, envs)
    return {"rollout": sizes, "algorithm": algorithm, "stop": {"steps": steps}}
