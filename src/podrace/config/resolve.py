"""Turns layers of settings into one valid Config, or into an error that names the faulty line."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import resources
from typing import Any, TypeVar

from pydantic import BaseModel

from podrace.config import targets, yaml_reader
from podrace.config.algorithms import ALGORITHMS, AlgorithmConfig, traits_of
from podrace.config.auto import AUTO, CHOSEN_ALGORITHMS, LEARNER_SECTIONS
from podrace.config.layers import Layer, location_of, merge
from podrace.config.sb3_names import translate_algorithm
from podrace.config.schema import DEFAULT_ALGORITHM, FORMAT_VERSION, Config, RoleConfig
from podrace.config.validation import validate
from podrace.config.values import infer_types
from podrace.core.errors import InputError, suggest
from podrace.core.references import load_reference

_Model = TypeVar("_Model", bound=BaseModel)
DEFAULT_AUTO = Layer("the default algorithm", {"algorithm": {"name": AUTO}})
_REPLACED_BY_AUTO = (
    "Acrobot-v1",
    "CartPole-v1",
    "HalfCheetah-v5",
    "Hopper-v5",
    "LunarLander-v3",
    "Pendulum-v1",
    "Walker2d-v5",
)
"""The recipes that apply only if the user has chosen something about the learner."""


@dataclass(frozen=True)
class ResolvedConfig:
    """A valid Config, with the layers that it was made from."""

    config: Config
    layers: Sequence[Layer]
    recipe: str | None
    """The source of the recipe's layer, if a recipe was used."""

    @property
    def awaits_choice(self) -> bool:
        """Whether podrace has yet to choose the learner. Until then, `config` names PPO."""
        return _names_auto(self.layers)

    def error(self, setting: str, problem: str) -> InputError:
        """Return an error that names the line of a setting which is found to be wrong later."""
        key = tuple(setting.split("."))
        return InputError(f"{location_of(self.layers, key)}: {problem}")

    def section(self, model: type[_Model], *key: str) -> _Model:
        """Validate a part whose model only the caller knows, such as a simulator's `env.kwargs`."""
        data: Any = merge(self.layers)
        for part in key:
            data = data.get(part) or {}
        return validate(model, data, self.layers, *key)


def resolve(layers: Sequence[Layer], *, use_recipe: bool = True) -> ResolvedConfig:
    """Merge and validate `layers`, lowest first, on top of the env's recipe and the defaults."""
    for layer in layers:
        _refuse_later_format(layer)
    layers = translate_formats(layers)
    config = _validate_config(layers)
    use_recipe = use_recipe and config.recipe and not _names_auto(layers)
    recipe = _recipe_layer(config) if use_recipe else None
    if recipe is None:
        return ResolvedConfig(config, layers, recipe=None)
    layers = [recipe, *layers]
    return ResolvedConfig(_validate_config(layers), layers, recipe=recipe.source)


def with_auto_by_default(layers: Sequence[Layer]) -> Sequence[Layer]:
    """Leave the learner to podrace, unless the settings have something to say about it."""
    data = merge(translate_formats(layers))
    if any(data.get(section) for section in (*LEARNER_SECTIONS, "roles")):
        return layers
    config = resolve(layers, use_recipe=False).config
    statistics = (*config.stop.when, *config.checkpoint.when, config.checkpoint.best)
    if any("learn/" in text for text in statistics) or config.layout.learners > 1:
        return layers
    if config.recipe and config.env.label not in _REPLACED_BY_AUTO and _recipe_layer(config):
        return layers
    return [*layers, DEFAULT_AUTO]


def _names_auto(layers: Sequence[Layer]) -> bool:
    return bool(merge(layers).get("algorithm", {}).get("name") == AUTO)


def translate_formats(layers: Sequence[Layer]) -> Sequence[Layer]:
    """Replace other trainers' settings by podrace's. If there are none, return `layers` itself."""
    for config_format in targets.CONFIG_FORMATS:
        if any(layer.data.keys() & config_format.keys for layer in layers):
            layers = config_format.translate.load()(layers)
        elif any(layer.data.keys() - Config.model_fields.keys() for layer in layers):
            config_format.refuse_outdated.load()(layers)
    return layers


def _refuse_later_format(layer: Layer) -> None:
    """Check the version before the rest, as a later format's new keys would look like mistakes."""
    version = infer_types(layer.data.get("format_version"))
    if isinstance(version, int | float) and version > FORMAT_VERSION:
        raise InputError(
            f"{layer.location(('format_version',))}: it has format version {version:g}, and this "
            f"podrace reads {FORMAT_VERSION}. Upgrade podrace."
        )


def _recipe_layer(config: Config) -> Layer | None:
    """Return the tuned settings that apply to a config's env and algorithm, if there are any.

    From another algorithm's recipe, only what describes the env applies: the clipping of its
    rewards, and its network, unless the algorithm is made for a network of its own.
    """
    if not isinstance(config.env.id, str):
        return None
    recipe = _read_recipe(targets.recipe_name(config.env.id), config.algorithm.name)
    if recipe is None or recipe.data["algorithm"]["name"] == config.algorithm.name:
        return recipe
    data = {}
    if "network" in recipe.data and traits_of(config.algorithm).borrows_network:
        data["network"] = recipe.data["network"]
    if "clip_rewards" in recipe.data["algorithm"]:
        data["algorithm"] = {"clip_rewards": recipe.data["algorithm"]["clip_rewards"]}
    return replace(recipe, data=data) if data else None


def _read_recipe(name: str, algorithm: str) -> Layer | None:
    """Look in the algorithm's own folder of recipes first. `name` may leave out the version."""
    general = list((resources.files("podrace.config") / "recipes").iterdir())
    specific = [file for folder in general if folder.name == algorithm for file in folder.iterdir()]
    for file in (*specific, *general):
        stem = file.name.removesuffix(".yaml")
        if file.is_file() and name in (stem, re.sub(r"-v\d+$", "", stem)):
            source = f"the recipe for {stem}"
            data, lines = yaml_reader.read_text(file.read_text("utf-8"), source)
            return Layer(source, data, lines)
    return None


def _validate_config(layers: Sequence[Layer]) -> Config:
    """Validate the algorithm, whose defaults the rest needs, then the top level, then the roles."""
    settings = {"name": DEFAULT_ALGORITHM} | merge(layers).get("algorithm", {})
    if settings["name"] == AUTO:
        settings["name"] = DEFAULT_ALGORITHM
    algorithm = _validate_algorithm(settings, {}, layers, "algorithm")
    defaults = Layer("the algorithm", {"rollout": algorithm.ROLLOUT, "network": algorithm.NETWORK})
    data = merge([defaults, *layers])
    role_data = data.pop("roles") if isinstance(data.get("roles"), dict) else {}
    config = validate(Config, data | {"algorithm": algorithm}, layers)
    if config.auto and algorithm.name not in CHOSEN_ALGORITHMS:
        raise InputError(
            f"{location_of(layers, ('auto',))}: podrace never chooses {algorithm.name}, so "
            "it cannot judge or change it. Set auto to null, or algorithm.name to auto."
        )
    roles = {
        str(name): _validate_role(name, role, config, layers) for name, role in role_data.items()
    }
    return config.model_copy(update={"roles": roles})


def _validate_role(name: str, data: Any, config: Config, layers: Sequence[Layer]) -> RoleConfig:
    """Validate a role's settings, completed with those of the top level.

    A role that has another algorithm inherits only what the layers set, and otherwise has its own
    algorithm's defaults.
    """
    if not isinstance(data, dict):
        return validate(RoleConfig, data, layers, "roles", name)
    data = dict(data)
    inherited_network = dict(config.network)
    if isinstance(overrides := data.get("algorithm"), dict):
        inherited = dict(config.algorithm)
        if overrides.get("name", config.algorithm.name) != config.algorithm.name:
            inherited = _without_defaults(inherited, layers, "algorithm")
        algorithm = _validate_algorithm(overrides, inherited, layers, "roles", name, "algorithm")
        data["algorithm"] = algorithm
        if algorithm.NETWORK != config.algorithm.NETWORK:
            explicit = _without_defaults(inherited_network, layers, "network")
            inherited_network = algorithm.NETWORK | explicit
            if data.get("network") is None:
                data["network"] = {}
    if isinstance(overrides := data.get("network"), dict):
        data["network"] = inherited_network | overrides
    if isinstance(overrides := data.setdefault("ghosts", config.ghosts), dict):
        data["ghosts"] = dict(config.ghosts or {}) | overrides
    return validate(RoleConfig, data, layers, "roles", name)


def _without_defaults(
    settings: dict[str, Any], layers: Sequence[Layer], section: str
) -> dict[str, Any]:
    """Keep only the settings of a top-level section that some layer sets."""
    explicit = merge(layers).get(section, {})
    return {key: value for key, value in settings.items() if key in explicit}


def _validate_algorithm(
    overrides: dict[str, Any], inherited: dict[str, Any], layers: Sequence[Layer], *key: str
) -> AlgorithmConfig:
    """Validate an `algorithm` section. An inherited setting that it does not have is dropped."""
    model = _algorithm_model((inherited | overrides)["name"], location_of(layers, (*key, "name")))
    known = {name: value for name, value in inherited.items() if name in model.model_fields}
    return validate(model, known | overrides, layers, *key)


def _algorithm_model(name: Any, location: str) -> type[AlgorithmConfig]:
    """Return the settings class of a built-in algorithm, or of a user's `module:Class`."""
    if isinstance(name, str) and name in ALGORITHMS:
        return ALGORITHMS[name].settings
    if name == AUTO:
        raise InputError(f"{location}: auto chooses for all roles, so it belongs at the top level.")
    if not isinstance(name, str) or ":" not in name:
        hint = translate_algorithm(name) or suggest(str(name), [AUTO, *ALGORITHMS])
        raise InputError(
            f"{location}: algorithm.name must be auto, {', '.join(ALGORITHMS)} or your own "
            f"module:Class, not {name!r}.{hint}"
        )
    # A user's learner need not declare any settings.
    settings = getattr(load_reference(name), "Settings", AlgorithmConfig)
    if not (isinstance(settings, type) and issubclass(settings, AlgorithmConfig)):
        raise InputError(f"{location}: {name}.Settings must subclass AlgorithmConfig.")
    return settings
