"""The settings of reward signals and of cloning."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from podrace.config.torso import TorsoConfig
from podrace.config.values import (
    Activation,
    Count,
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


class SignalNetwork(TorsoConfig):
    hidden: Annotated[Widths, Field(min_length=1)] = (64, 64)
    activation: Activation = "silu"


class SignalConfig(Section):
    strength: NonNegative = 1.0
    """Multiplies the signal's reward."""
    gamma: Fraction = 0.99
    """The signal's own discount."""
    learning_rate: Positive = 1e-3
    """The step of the signal's own Adam."""
    network: SignalNetwork = Field(default_factory=SignalNetwork)
    """The signal's own network."""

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
    """A recording, a `.demo` file or a folder of them."""
    learning_rate: Positive = 3e-4
    use_actions: bool = False
    """The discriminator also sees the action, and whether it ended the episode."""
    use_vail: bool = False
    """It sees through a noisy code, so that it cannot win too easily."""
    two_sided_penalty: bool = False
    """Penalise the discriminator's slope below 1 too, as ML-Agents does."""


class CloningConfig(Section):
    demos: str
    """A recording, a `.demo` file or a folder of them."""
    strength: Scheduled = Schedule(start=1.0)
    """Cloning's step, as a share of the first `learning_rate`."""
    epochs: Annotated[int, Range(1, 1000, whole=True)] = 3
    """Passes over the demonstrations after each update."""
    minibatch_size: Count | None = None
    """By default the algorithm's, or 256."""
    samples_per_epoch: Count | None = None
    """Caps a pass."""


class AuxiliaryConfig(Section):
    """Mixed into the settings of an algorithm that takes reward signals and cloning."""

    curiosity: CuriosityConfig | None = None
    """Pay for steps whose outcome was hard to predict. `on` takes the defaults."""
    rnd: RNDConfig | None = None
    """Pay for reaching unfamiliar observations. `on` takes the defaults."""
    gail: GAILConfig | None = None
    """Pay for looking like the demonstrations. A path alone is its `demos`."""
    cloning: CloningConfig | None = None
    """Also train the policy to copy the demonstrations. A path alone is its `demos`."""


def expand_auxiliary_settings(algorithm: dict[str, Any], folder: Path) -> None:
    """Spell out `on`, `off` and a bare path, and anchor demonstrations to `folder`."""
    for name in algorithm.keys() & AuxiliaryConfig.model_fields.keys():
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


def signals_of(algorithm: Section) -> dict[str, SignalConfig]:  # SHIM
    """Return the reward signals that are on, beside the env's own."""
    return {name: it for name in SIGNALS if (it := getattr(algorithm, name, None))}


def demo_paths(algorithm: Section) -> dict[str, str]:  # SHIM
    """Return the demonstrations that each section names."""
    return {name: it.demos for name in IMITATORS if (it := getattr(algorithm, name, None))}


anchor_guidance = expand_auxiliary_settings  # SHIM
