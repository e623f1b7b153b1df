"""The settings of reward signals and of cloning. docs/imitation.md describes them for users."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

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
    learning_rate: Positive = 3e-4
    network: SignalNetwork = Field(default_factory=SignalNetwork)

    @model_validator(mode="before")
    @classmethod
    def _on(cls, given: Any) -> Any:
        return {} if untyped(given) is True else given


class CuriosityConfig(SignalConfig):
    strength: NonNegative = 0.02


class RNDConfig(SignalConfig):
    strength: NonNegative = 0.01
    learning_rate: Positive = 1e-4


class GAILConfig(SignalConfig):
    demos: str
    use_actions: bool = False
    use_vail: bool = False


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


def signals_of(algorithm: Section) -> dict[str, SignalConfig]:
    """Return the reward signals that are on, beside the env's own."""
    return {name: it for name in SIGNALS if (it := getattr(algorithm, name, None))}


def demo_paths(algorithm: Section) -> dict[str, str]:
    """Return the demonstrations that each section names."""
    return {name: it.demos for name in IMITATORS if (it := getattr(algorithm, name, None))}
