"""Every setting of a run. docs/config.md describes them for users."""

import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator

from podrace.config.values import (
    AutoCount,
    Count,
    Fraction,
    Keywords,
    Natural,
    NonNegative,
    OneOrMore,
    Positive,
    Range,
    Real,
    Rule,
    RuleText,
    Schedule,
    Scheduled,
    Section,
)

FORMAT_VERSION = 1
DEFAULT_ENVS = 16


def _code(value: Any) -> Any:
    if isinstance(value, str) or callable(value):
        return value
    if hasattr(value, "step"):
        raise ValueError("must be a function that makes an env, as podrace needs many of them")
    raise ValueError("must be a name, or a function")


Code = Annotated[str | Callable[..., Any], BeforeValidator(_code)]
Widths = Annotated[tuple[Annotated[int, Range(1, 65_536, whole=True)], ...], OneOrMore]
Rules = Annotated[tuple[RuleText, ...], OneOrMore]


class Call(Section):
    """Something to call, and its keyword arguments. A bare name stands for its `id`."""

    id: Code
    kwargs: Keywords = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _bare(cls, value: Any) -> Any:
        return value if isinstance(value, Mapping | Call) else {"id": value}

    @property
    def label(self) -> str:
        return self.id if isinstance(self.id, str) else getattr(self.id, "__name__", "env")


class EnvConfig(Call):
    wrappers: Annotated[tuple[Call, ...], OneOrMore] = ()
    max_episode_steps: Count | None = None


class AlgorithmConfig(Section):
    """What every algorithm's settings have. A user's own learner subclasses it."""

    name: str


class PPOConfig(AlgorithmConfig):
    name: str = "ppo"
    learning_rate: Scheduled = Schedule(start=1e-3)
    critic_learning_rate: Scheduled | None = None
    gamma: Fraction = 0.99
    gae_lambda: Fraction = 0.95
    epochs: Annotated[int, Range(1, 1000, whole=True)] = 8
    batch_size: Annotated[int, Range(2, whole=True)] | None = None
    minibatch_size: Count = 256
    clip_range: Scheduled = Schedule(start=0.2, end=0.2)
    entropy_coef: Scheduled = Schedule(start=0.01)
    value_coef: NonNegative = 0.5
    max_grad_norm: Positive | None = 0.5
    kl_limit: Positive | None = 0.1
    normalize_rewards: bool = True


class NetworkConfig(Section):
    hidden: Widths = (64, 64)
    critic_hidden: Widths | None = None
    activation: Literal["tanh", "relu", "silu", "elu"] = "tanh"
    shared_critic: bool = False
    normalize_observations: bool = True
    initial_std: Positive = 1.0

    @model_validator(mode="after")
    def _one_torso(self) -> "NetworkConfig":
        if self.shared_critic and self.critic_hidden is not None:
            raise ValueError("a shared critic has no layers of its own: drop critic_hidden")
        return self


class RolloutConfig(Section):
    envs: AutoCount = "auto"
    length: Count = 128
    groups: AutoCount = "auto"
    lag: Annotated[int, Range(0, 16, whole=True)] = 0


def default_groups(envs: int) -> int:
    """Return 2 groups up to 63 envs, 4 up to 255, 8 up to 1,023, and so on.

    More groups let more workers run inference, and each costs one more call at every step.
    """
    return min(envs, max(2, 2 ** (math.isqrt(envs).bit_length() - 2)))


class LayoutConfig(Section):
    workers: Annotated[int | Literal["auto"], Range(0, 4096, whole=True, word="auto")] = "auto"
    inference: Literal["auto", "central", "local"] = "auto"
    devices: Literal["auto"] = "auto"
    start_timeout_s: Positive = 300.0
    step_timeout_s: Positive = 60.0


class StopConfig(Section):
    steps: Count = 1_000_000
    mean_return: Real | None = None
    window: Annotated[int, Range(1, 100_000, whole=True)] = 100
    episodes: Count | None = None
    minutes: Positive | None = None
    when: Rules = ()

    @property
    def targets(self) -> list[Rule]:
        """The rules that mean success."""
        score = [] if self.mean_return is None else [Rule("mean_return", ">=", self.mean_return)]
        return score + [Rule.parse(text) for text in self.when]

    @property
    def budgets(self) -> list[Rule]:
        limits = {
            "env_steps": self.steps,
            "episodes": self.episodes,
            "seconds": self.minutes and self.minutes * 60,
        }
        return [Rule(name, ">=", limit) for name, limit in limits.items() if limit]


class CheckpointConfig(Section):
    every_steps: Count | None = None
    every_minutes: Positive | None = 5.0
    keep: Count = 3
    best: str = "auto"
    when: Rules = ()
    keep_when: Count = 10


class EvalConfig(Section):
    every_steps: Count | None = None
    episodes: Count = 10
    envs: Count = 5
    stochastic: bool = False
    max_episode_steps: Count = 30_000


class MetricsConfig(Section):
    info_keys: Annotated[tuple[str, ...], OneOrMore] = ("is_success",)
    max_episodes_per_round: Count = 256
    tensorboard: bool = True


class Config(Section):
    format_version: Annotated[int, Range(1, FORMAT_VERSION, whole=True)] = FORMAT_VERSION
    name: str | None = None
    env: EnvConfig
    recipe: bool = True
    seed: Natural = 0
    algorithm: SerializeAsAny[AlgorithmConfig]
    network: NetworkConfig = Field(default_factory=NetworkConfig)
    rollout: RolloutConfig = Field(default_factory=RolloutConfig)
    layout: LayoutConfig = Field(default_factory=LayoutConfig)
    stop: StopConfig = Field(default_factory=StopConfig)
    checkpoint: CheckpointConfig = Field(default_factory=CheckpointConfig)
    eval: EvalConfig = Field(default_factory=EvalConfig)
    metrics: MetricsConfig = Field(default_factory=MetricsConfig)


BUILT_IN_ALGORITHMS: dict[str, type[AlgorithmConfig]] = {"ppo": PPOConfig}
