"""The registry of targets: the kinds of env that `env.id` can name, and what each contributes.

To add a simulator, write its package and add one entry to `KINDS`. An entry names its code as
"module:attribute", so nothing is imported until it is needed, and the packages that use the
registry do not depend on any simulator.
"""

import importlib
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from podrace.core.errors import import_extra


@dataclass(frozen=True)
class EntryPoint:
    """A class or a function of podrace's that is imported on first use."""

    reference: str
    """Written as "module:attribute"."""
    extra: str | None = None
    """The optional extra that the module needs. If it is missing, the error says to install it."""

    def load(self) -> Any:
        name, attribute = self.reference.split(":")
        module = import_extra(name, self.extra) if self.extra else importlib.import_module(name)
        return getattr(module, attribute)


@dataclass(frozen=True)
class ConfigFormat:
    """Another trainer's config files, which podrace translates into its own settings."""

    name: str
    keys: frozenset[str]
    """The top-level keys of such a file. Any layer may have them, beside podrace's own."""
    translate: EntryPoint
    """`(layers) -> layers`. It replaces those keys by podrace's settings."""
    refuse_outdated: EntryPoint
    """`(layers) -> None`. It raises InputError for that trainer's former formats."""


@dataclass(frozen=True)
class DemoFormat:
    """A simulator's own demonstration files. A run on any env may use them."""

    suffix: str
    read: EntryPoint
    """`(data: bytes, like: RoleSpec | None, env_kwargs) -> Demonstrations`. It raises
    ContractError if the file is damaged."""


@dataclass(frozen=True, kw_only=True)
class TargetKind:
    """One kind of target: how its ids are recognised, and where its code is."""

    name: str
    """As messages spell it. In lower case, it is also the key of its advisor's stored facts."""
    prefix: str = ""
    other_ids: str | None = None
    """A regular expression for the ids of this kind that have no prefix."""
    factory: EntryPoint
    """`(resolved: ResolvedConfig) -> EnvFactory`."""
    options: EntryPoint | None = None
    """The model of `env.kwargs`, if podrace defines them."""
    anchor: EntryPoint | None = None
    """`(env: dict, folder: Path) -> None`. See `anchor_env`."""
    recipe_name: Callable[[str], str] | None = None
    """Turns an id without its prefix into the name of a recipe, if the two differ."""
    survey: EntryPoint | None = None
    """`(resolved: ResolvedConfig) -> CheckReport | None`. If it returns a report, `podrace check`
    shows that and does not run the env."""
    advisor: EntryPoint | None = None
    """A `SimulatorAdvisor` for `podrace explain`. It must need neither JAX nor an extra."""
    onnx_graph: EntryPoint | None = None
    """Builds a policy's ONNX graph in the form that the simulator's own runtime reads."""
    config_format: ConfigFormat | None = None
    demo_format: DemoFormat | None = None
    multi_host: bool = True
    """Whether a run may have learners on several hosts."""

    @property
    def pattern(self) -> str:
        """The regular expression that finds its ids, in Python and in the JSON Schema."""
        return "|".join(filter(None, (self.prefix and f"^{self.prefix}", self.other_ids)))

    def matches(self, env_id: object) -> bool:
        return isinstance(env_id, str) and re.search(self.pattern, env_id) is not None

    def without_prefix(self, env_id: object) -> str:
        return str(env_id).removeprefix(self.prefix)


def _pettingzoo_recipe_name(name: str) -> str:
    """`classic/tictactoe_v3` becomes `tictactoe-v3`."""
    return re.sub(r"_v(\d+)$", r"-v\1", re.split("[:/]", name)[-1])


MLAGENTS_CONFIG = ConfigFormat(
    name="ML-Agents",
    keys=frozenset(
        ["behaviors", "default_settings", "environment_parameters", "debug"]
        + [f"{section}_settings" for section in ("env", "engine", "checkpoint", "torch")]
    ),
    translate=EntryPoint("podrace.unity.mlagents.translation:translate_layers"),
    refuse_outdated=EntryPoint("podrace.unity.mlagents.old_formats:refuse_old_format"),
)
UNITY = TargetKind(
    name="Unity",
    prefix="unity:",
    factory=EntryPoint("podrace.unity.factory:UnityFactory"),
    options=EntryPoint("podrace.unity.options:UnityOptions"),
    anchor=EntryPoint("podrace.unity.builds:anchor_build"),
    advisor=EntryPoint("podrace.unity.advice:UnityAdvisor"),
    onnx_graph=EntryPoint("podrace.unity.export:unity_graph"),
    config_format=MLAGENTS_CONFIG,
    demo_format=DemoFormat(".demo", EntryPoint("podrace.unity.demos:read_demo_file", "unity")),
    multi_host=False,
)
GODOT = TargetKind(
    name="Godot",
    prefix="godot:",
    factory=EntryPoint("podrace.godot.factory:GodotFactory"),
    options=EntryPoint("podrace.godot.options:GodotOptions"),
    anchor=EntryPoint("podrace.godot.programs:anchor_game"),
    advisor=EntryPoint("podrace.godot.advice:GodotAdvisor"),
    onnx_graph=EntryPoint("podrace.godot.export:godot_graph"),
    multi_host=False,
)
FMU = TargetKind(
    name="FMU",
    prefix="fmu:",
    other_ids=r"\.[fF][mM][uU]$",
    factory=EntryPoint("podrace.fmu.factory:FmuFactory", "fmu"),
    options=EntryPoint("podrace.fmu.options:FmuOptions"),
    anchor=EntryPoint("podrace.fmu.anchoring:anchor_fmu"),
    survey=EntryPoint("podrace.fmu.survey:survey_report", "fmu"),
)
PETTINGZOO = TargetKind(
    name="PettingZoo",
    prefix="pettingzoo:",
    factory=EntryPoint("podrace.envs.factories.games:PettingZooFactory"),
    recipe_name=_pettingzoo_recipe_name,
)
OPENSPIEL = TargetKind(
    name="OpenSpiel",
    prefix="openspiel:",
    factory=EntryPoint("podrace.envs.factories.games:OpenSpielFactory"),
)
ENVPOOL = TargetKind(
    name="EnvPool",
    prefix="envpool:",
    factory=EntryPoint("podrace.envs.factories.native:EnvPoolFactory"),
)
JAX = TargetKind(
    name="JAX",
    prefix="jax:",
    factory=EntryPoint("podrace.envs.factories.native:JaxFactory"),
)
BRAX = TargetKind(
    name="Brax",
    prefix="brax:",
    factory=EntryPoint("podrace.envs.factories.jax_libraries:BraxFactory"),
)
PLAYGROUND = TargetKind(
    name="Playground",
    prefix="playground:",
    factory=EntryPoint("podrace.envs.factories.jax_libraries:PlaygroundFactory"),
)
PGX = TargetKind(
    name="Pgx",
    prefix="pgx:",
    factory=EntryPoint("podrace.envs.factories.jax_libraries:PgxFactory"),
)
ATARI = TargetKind(
    name="Atari",
    other_ids=r"^(ale_py:)?(ALE/\w+|\w+NoFrameskip)(-v\d+)?$",
    factory=EntryPoint("podrace.envs.factories.gym:AtariFactory"),
)
GYMNASIUM = TargetKind(
    name="Gymnasium",
    factory=EntryPoint("podrace.envs.factories.gym:function_or_registered_factory"),
)
"""Whatever no other kind matches: a Gymnasium id, a function, or a reference to a function."""

KINDS = (UNITY, GODOT, FMU, PETTINGZOO, OPENSPIEL, ENVPOOL, JAX, BRAX, PLAYGROUND, PGX, ATARI)
"""An id belongs to the first kind that matches it."""

CONFIG_FORMATS = tuple(kind.config_format for kind in KINDS if kind.config_format)
DEMO_FORMATS = tuple(kind.demo_format for kind in KINDS if kind.demo_format)


def kind_of(env_id: object) -> TargetKind:
    return next((kind for kind in KINDS if kind.matches(env_id)), GYMNASIUM)


def anchor_env(env: dict[str, Any], folder: Path) -> None:
    """Make the paths in one layer's `env` section absolute, in place.

    A layer without an `id` may override the arguments of any kind of env, so every kind sees it.
    """
    env_id = env.get("id")
    if isinstance(env_id, os.PathLike):
        env_id = os.fspath(env_id)
    for kind in KINDS if env_id is None else [kind_of(env_id)]:
        if kind.anchor:
            kind.anchor.load()(env, folder)


def recipe_name(env_id: str) -> str:
    """Return the name of the recipe for an id. All Atari games share one, however they are run."""
    kind = kind_of(env_id)
    name = kind.without_prefix(env_id)
    if kind.recipe_name:
        name = kind.recipe_name(name)
    return ATARI.name if ATARI.matches(name) else name


def demo_format_of(file: Path) -> DemoFormat:
    """Return the format with the file's suffix, or else the first, whose reader may refuse it."""
    matching = (demos for demos in DEMO_FORMATS if demos.suffix == file.suffix.lower())
    return next(matching, DEMO_FORMATS[0])
