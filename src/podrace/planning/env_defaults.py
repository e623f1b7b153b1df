"""Defaults that follow from what the probe saw.

They lie below the recipe and the user's settings. A run stores the result, so a resume keeps it.
"""

from dataclasses import replace
from typing import Any

from podrace.config.algorithms import ALGORITHMS
from podrace.config.layers import Layer, merge
from podrace.config.resolve import ResolvedConfig, resolve
from podrace.config.schema import Config
from podrace.core.offsets import with_offsets
from podrace.envs.probe import Probe
from podrace.envs.source import EnvSource


def with_defaults(resolved: ResolvedConfig, defaults: dict[str, Any]) -> ResolvedConfig:
    layers = [Layer("the defaults for this env", defaults), *resolved.layers]
    return replace(resolve(layers, use_recipe=False), recipe=resolved.recipe)


def with_code_grids_flat(resolved: ResolvedConfig, probe: Probe) -> ResolvedConfig:
    """Read a grid of codes as a vector, which is standardised. A user's module gets an image."""
    for role in sorted(probe.code_grids):
        if resolved.config.network_of(role).custom:
            continue
        flat: dict[str, Any] = {"network": {"encoder": "flat"}}
        if len(probe.code_grids) < len(probe.roles):
            is_chosen = "encoder" in merge(resolved.layers).get("network", {})
            flat = {} if is_chosen else {"roles": {role: flat}}
        resolved = with_defaults(resolved, flat)
    return resolved


def with_harmless_offsets(probe: Probe, config: Config, source: EnvSource) -> Probe:
    """Keep a new offset only where a normaliser makes the networks blind to it."""
    roles = dict(probe.roles)
    for role in roles.keys() - source.offsets.keys():
        is_built_in = config.algorithm_of(role).name in ALGORITHMS
        if not (is_built_in and config.network_of(role).normalize_observations):
            roles[role] = with_offsets(roles[role], None)
    return probe._replace(roles=roles)
