"""The settings of reward signals and of cloning."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar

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
    infer_types,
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
    """The learning rate of the signal's own Adam."""
    network: SignalNetwork = Field(default_factory=SignalNetwork)
    """The signal's own network."""

    @property
    def shape(self) -> dict[str, Any]:
        """The settings that decide the shapes of the signal's weights."""
        return self.model_dump(
            exclude={"strength", "gamma", "learning_rate", "demos", "two_sided_penalty"}
        )


class CuriosityConfig(SignalConfig):
    _SHORT_FORMS: ClassVar = (bool,)

    strength: NonNegative = 0.02


class RNDConfig(SignalConfig):
    _SHORT_FORMS: ClassVar = (bool,)

    strength: NonNegative = 0.01


class GAILConfig(SignalConfig):
    _SHORT_FORMS: ClassVar = (str,)

    demos: str
    """A recording, a `.demo` file or a folder of them."""
    learning_rate: Positive = 3e-4
    use_actions: bool = False
    """The discriminator also sees the action, and whether it ended the episode."""
    use_vail: bool = False
    """The discriminator sees only a noisy code, so that it cannot win too easily."""
    two_sided_penalty: bool = False
    """Penalise the discriminator's slope below 1 too, as ML-Agents does."""


class CloningConfig(Section):
    _SHORT_FORMS: ClassVar = (str,)

    demos: str
    """A recording, a `.demo` file or a folder of them."""
    strength: Scheduled = Schedule(start=1.0)
    """Cloning's learning rate, as a share of the initial `learning_rate`."""
    epochs: Annotated[int, Range(1, 1000, whole=True)] = 3
    """Passes over the demonstrations after each update."""
    minibatch_size: Count | None = None
    """Rows in a gradient step. By default it is the algorithm's `minibatch_size`, or 256."""
    samples_per_epoch: Count | None = None
    """The most rows that one pass uses."""


class RewardSignalsConfig(Section):
    """Mixed into the settings of an algorithm that takes reward signals."""

    curiosity: CuriosityConfig | None = None
    """Reward steps whose outcome was hard to predict. `on` takes the defaults."""
    rnd: RNDConfig | None = None
    """Reward reaching unfamiliar observations. `on` takes the defaults."""
    gail: GAILConfig | None = None
    """Reward behaviour that looks like the demonstrations. A path alone is its `demos`."""


class AuxiliaryConfig(RewardSignalsConfig):
    """Mixed into the settings of an algorithm that takes cloning too."""

    cloning: CloningConfig | None = None
    """Also train the policy to copy the demonstrations. A path alone is its `demos`."""


def expand_auxiliary_settings(algorithm: dict[str, Any], folder: Path) -> None:
    """Spell out `on`, `off` and a bare path, in place, and make demonstration paths absolute."""
    for name in algorithm.keys() & AuxiliaryConfig.model_fields.keys():
        section = _expand_shorthand(name, algorithm[name])
        if isinstance(section, Mapping) and isinstance(section.get("demos"), str | os.PathLike):
            section = {**section, "demos": _locate(section["demos"], folder)}
        algorithm[name] = section


def _expand_shorthand(name: str, value: Any) -> Any:
    switch = infer_types(value)
    if switch is True:
        return {}
    if switch is False or (isinstance(value, str) and value == "off"):
        return None
    if name in IMITATORS and isinstance(value, str | os.PathLike):
        return {"demos": value}
    return value


def _locate(path: str | os.PathLike[str], folder: Path) -> str:
    """Look in `folder`, and then in the working directory. If it is in neither, choose `folder`."""
    candidates = [base / Path(path).expanduser() for base in (folder, Path.cwd())]
    return str(next(filter(os.path.lexists, candidates), candidates[0]).absolute())
