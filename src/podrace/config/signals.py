"""The settings of reward signals and of cloning. docs/imitation.md describes them for users."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from podrace.config.values import (
    Activation,
    Count,
    Encoder,
    Fraction,
    NonNegative,
    Positive,
    Range,
    Schedule,
    Scheduled,
    Section,
    Widths,
    untyped,
)

SIGNALS = "curiosity", "rnd", "gail"
IMITATORS = "gail", "cloning"
"""The sections that name demonstrations."""


class SignalNetwork(Section):
    """The keys of the `network` section that a signal has a use for."""

    hidden: Annotated[Widths, Field(min_length=1)] = (64, 64)
    activation: Activation = "silu"
    normalize_observations: bool = True
    encoder: Literal["auto", "flat", Encoder] = "auto"
    style: Literal["podrace", "mlagents"] = "podrace"
    hypernetwork: bool = False


class SignalConfig(Section):
    strength: NonNegative = 1.0
    gamma: Fraction = 0.99
    learning_rate: Positive = 1e-3
    network: SignalNetwork = Field(default_factory=SignalNetwork)

    @property
    def shape(self) -> dict[str, Any]:
        """The settings that its weights depend on."""
        return self.model_dump(
            exclude={"strength", "gamma", "learning_rate", "demos", "two_sided_penalty"}
        )


class CuriosityConfig(SignalConfig):
    strength: NonNegative = 0.02


class RNDConfig(SignalConfig):
    strength: NonNegative = 0.01


class GAILConfig(SignalConfig):
    demos: str
    learning_rate: Positive = 3e-4
    use_actions: bool = False
    use_vail: bool = False
    two_sided_penalty: bool = False


class CloningConfig(Section):
    demos: str
    strength: Scheduled = Schedule(start=1.0)
    epochs: Annotated[int, Range(1, 1000, whole=True)] = 3
    minibatch_size: Count | None = None
    samples_per_epoch: Count | None = None


class Guided(Section):
    """Mixed into the settings of an algorithm that takes reward signals and cloning."""

    curiosity: CuriosityConfig | None = None
    rnd: RNDConfig | None = None
    gail: GAILConfig | None = None
    cloning: CloningConfig | None = None


def anchor_guidance(algorithm: dict[str, Any], folder: Path) -> None:
    """Spell out `on`, `off` and a bare path, and anchor demonstrations to `folder`."""
    for name in algorithm.keys() & Guided.model_fields.keys():
        given = algorithm[name]
        if isinstance(switch := untyped(given), bool) or (
            isinstance(given, str) and given == "off"
        ):
            given = {} if switch is True else None
        elif name in IMITATORS and isinstance(given, str | os.PathLike):
            given = {"demos": given}
        if isinstance(given, Mapping) and isinstance(given.get("demos"), str | os.PathLike):
            places = [base / Path(given["demos"]).expanduser() for base in (folder, Path.cwd())]
            found = next(filter(os.path.lexists, places), places[0])
            given = {**given, "demos": str(found.absolute())}
        algorithm[name] = given


def signals_of(algorithm: Section) -> dict[str, SignalConfig]:
    """Return the reward signals that are on, beside the env's own."""
    return {name: it for name in SIGNALS if (it := getattr(algorithm, name, None))}


def demo_paths(algorithm: Section) -> dict[str, str]:
    """Return the demonstrations that each section names."""
    return {name: it.demos for name in IMITATORS if (it := getattr(algorithm, name, None))}
