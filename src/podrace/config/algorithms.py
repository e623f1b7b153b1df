"""The settings of each algorithm."""

from typing import Annotated, Any, ClassVar, Literal

from podrace.config.signals import Guided
from podrace.config.values import (
    Count,
    Fraction,
    Natural,
    NonNegative,
    Positive,
    Range,
    Schedule,
    Scheduled,
    Section,
)

_Team = Literal["observed", "pooled"] | None


class AlgorithmConfig(Section):
    """What every algorithm's settings have. A user's own learner subclasses it."""

    ROLLOUT: ClassVar[dict[str, Any]] = {}
    """Defaults for the `rollout` section that suit this algorithm."""
    TEAM: ClassVar[_Team] = None
    """Whether its learner is told of teammates. See `podrace.core.teammates`."""

    name: str
    max_transitions: Count | None = None
    """A role stops learning after this many of its own, and its schedules run over them."""


class _Gradient(AlgorithmConfig):
    learning_rate: Scheduled = Schedule(start=1e-3)
    gamma: Fraction = 0.99
    batch_size: Annotated[int, Range(2, whole=True)] | None = None
    entropy_coef: Scheduled = Schedule(start=0.01)
    max_grad_norm: Positive | None = 0.5
    adam_epsilon: Positive = 1e-5
    clip_rewards: Positive | None = None
    reward_scale: NonNegative = 1.0
    magnet_coef: Scheduled | None = None
    magnet_rate: Fraction = 0.01


class _ActorCritic(Guided, _Gradient):
    critic_learning_rate: Scheduled | None = None
    gae_lambda: Fraction = 0.95
    value_coef: NonNegative = 0.5
    normalize_rewards: bool = True
    horizon: Count | None = None


class PPOConfig(_ActorCritic):
    name: str = "ppo"
    epochs: Annotated[int, Range(1, 1000, whole=True)] = 8
    minibatch_size: Count = 256
    clip_range: Scheduled = Schedule(start=0.2, end=0.2)
    kl_limit: Positive | None = 0.1
    clip_values: bool = False
    per_dimension: bool = False


class MAPPOConfig(PPOConfig):
    TEAM: ClassVar[_Team] = "observed"

    name: str = "mappo"
    max_teammates: Natural | None = None


class POCAConfig(MAPPOConfig):
    TEAM: ClassVar[_Team] = "pooled"

    name: str = "poca"


class A2CConfig(_ActorCritic):
    ROLLOUT: ClassVar = {"length": 16}

    name: str = "a2c"
    gae_lambda: Fraction = 1.0


class ImpalaConfig(_ActorCritic):
    ROLLOUT: ClassVar = {"length": 16, "lag": 1}

    name: str = "impala"
    gae_lambda: Fraction = 1.0
    rho_clip: Positive = 1.0
    trace_clip: Positive = 1.0


class PGConfig(_Gradient):
    name: str = "pg"
    learning_rate: Scheduled = Schedule(start=3e-3)


BUILT_IN: dict[str, type[AlgorithmConfig]] = {
    "ppo": PPOConfig,
    "mappo": MAPPOConfig,
    "poca": POCAConfig,
    "impala": ImpalaConfig,
    "a2c": A2CConfig,
    "pg": PGConfig,
}
