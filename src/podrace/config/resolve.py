"""Turns layers of settings into one valid Config, or into a message that names the line."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from pydantic import BaseModel

from podrace.config.algorithms import BUILT_IN, AlgorithmConfig
from podrace.config.layers import Layer, merge, recipe_layer
from podrace.config.schema import FORMAT_VERSION, Config, RoleConfig
from podrace.config.validation import place_of, validate
from podrace.config.values import untyped
from podrace.core.errors import InputError, suggest
from podrace.core.references import load_reference
from podrace.unity.mlagents.translation import translated

_Model = TypeVar("_Model", bound=BaseModel)


@dataclass(frozen=True)
class ResolvedConfig:
    config: Config
    layers: Sequence[Layer]
    recipe: str | None

    def error(self, setting: str, problem: str) -> InputError:
        """Complain about a setting that only turned out wrong later, still naming its line."""
        key = tuple(setting.split("."))
        return InputError(f"{place_of(self.layers, key)}: {problem}")

    def section(self, model: type[_Model], *key: str) -> _Model:
        """Check a part of the config that only its user knows the schema of."""
        data: Any = merge(self.layers)
        for part in key:
            data = data.get(part) or {}
        return validate(model, data, self.layers, *key)


def resolve(layers: Sequence[Layer], *, use_recipe: bool = True) -> ResolvedConfig:
    """Validate layers, lowest first, over the env's recipe and the defaults."""
    for layer in layers:
        _refuse_later_format(layer)
    layers = translated(layers)
    config = _validate_all(layers)
    wanted = use_recipe and config.recipe
    recipe = recipe_layer(config.env.id, config.algorithm.name) if wanted else None
    if recipe is None:
        return ResolvedConfig(config, layers, None)
    if recipe.data["algorithm"]["name"] != config.algorithm.name:
        recipe = _for_any_algorithm(recipe)
        if not recipe.data:
            return ResolvedConfig(config, layers, None)
    return ResolvedConfig(_validate_all([recipe, *layers]), [recipe, *layers], recipe.source)


def _refuse_later_format(layer: Layer) -> None:
    """This comes first, as a later format's other keys would be taken for mistakes."""
    version = untyped(layer.data.get("format_version"))
    if isinstance(version, int | float) and version > FORMAT_VERSION:
        raise InputError(
            f"{layer.place(('format_version',))}: it has format version {version:g}, and this "
            f"podrace reads {FORMAT_VERSION}. Upgrade podrace."
        )


def _for_any_algorithm(recipe: Layer) -> Layer:
    """Keep only what describes the env, such as its network and the clipping of its rewards."""
    clipping = {k: v for k, v in recipe.data["algorithm"].items() if k == "clip_rewards"}
    kept = {"network": recipe.data.get("network"), "algorithm": clipping}
    return replace(recipe, data={name: section for name, section in kept.items() if section})


def _validate_all(layers: Sequence[Layer]) -> Config:
    data = merge(layers)
    settings = {"name": "ppo"} | data.get("algorithm", {})
    algorithm = _validate_algorithm(settings, {}, layers, "algorithm")
    suited = {"rollout": algorithm.ROLLOUT, "network": algorithm.NETWORK}
    data = merge([Layer("the algorithm", suited), *layers])
    roles = data.pop("roles") if isinstance(data.get("roles"), dict) else {}
    config = validate(Config, data | {"algorithm": algorithm}, layers)
    whole = {str(name): _validate_role(name, role, config, layers) for name, role in roles.items()}
    return config.model_copy(update={"roles": whole})


def _validate_role(name: str, data: Any, config: Config, layers: Sequence[Layer]) -> RoleConfig:
    """A role inherits the top level's settings, but not the defaults of another algorithm."""
    if isinstance(data, dict):
        data, inherited = dict(data), dict(config.algorithm)
        if isinstance(own := data.get("algorithm"), dict):
            key = "roles", name, "algorithm"
            if own.get("name", config.algorithm.name) != config.algorithm.name:
                chosen = merge(layers).get("algorithm", {})
                inherited = {it: value for it, value in inherited.items() if it in chosen}
            data["algorithm"] = _validate_algorithm(own, inherited, layers, *key)
        network, suited = dict(config.network), getattr(data.get("algorithm"), "NETWORK", None)
        if suited not in (None, config.algorithm.NETWORK):
            given = merge(layers).get("network", {})
            network = suited | {key: value for key, value in network.items() if key in given}
            data["network"] = {} if data.get("network") is None else data["network"]
        if isinstance(own := data.get("network"), dict):
            data["network"] = network | own
        if isinstance(own := data.setdefault("ghosts", config.ghosts), dict):
            data["ghosts"] = dict(config.ghosts or {}) | own
    return validate(RoleConfig, data, layers, "roles", name)


def _validate_algorithm(
    own: dict[str, Any], inherited: dict[str, Any], layers: Sequence[Layer], *key: str
) -> AlgorithmConfig:
    model = _settings_type((inherited | own)["name"], place_of(layers, (*key, "name")))
    known = {name: value for name, value in inherited.items() if name in model.model_fields}
    return validate(model, known | own, layers, *key)


def _settings_type(name: Any, place: str) -> type[AlgorithmConfig]:
    if isinstance(name, str) and name in BUILT_IN:
        return BUILT_IN[name]
    if not isinstance(name, str) or ":" not in name:
        raise InputError(
            f"{place}: algorithm.name must be {', '.join(BUILT_IN)} or your own "
            f"module:Class, not {name!r}.{suggest(str(name), BUILT_IN)}"
        )
    settings = getattr(load_reference(name), "Settings", AlgorithmConfig)
    if not (isinstance(settings, type) and issubclass(settings, AlgorithmConfig)):
        raise InputError(f"{place}: {name}.Settings must subclass AlgorithmConfig.")
    return settings
