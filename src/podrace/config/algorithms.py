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
    Real,
    Schedule,
    Scheduled,
    Section,
)

_Team = Literal["observed", "pooled"] | None


class AlgorithmConfig(Section):
    """What every algorithm's settings have. A user's own learner subclasses it."""

    ROLLOUT: ClassVar[dict[str, Any]] = {}
    """Defaults for the `rollout` section that suit this algorithm."""
    NETWORK: ClassVar[dict[str, Any]] = {}
    """And for the `network` section."""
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
    per_dimension: bool = False


class MAPPOConfig(PPOConfig):
    TEAM: ClassVar[_Team] = "observed"

    name: str = "mappo"
    max_teammates: Natural | None = None


class POCAConfig(MAPPOConfig):
    TEAM: ClassVar[_Team] = "pooled"

    name: str = "poca"
    clip_baseline: bool = False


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


class SACConfig(Guided, AlgorithmConfig):
    ROLLOUT: ClassVar = {"length": 8}
    NETWORK: ClassVar = {"squash": True, "hidden": [256, 256], "activation": "relu"}

    name: str = "sac"
    learning_rate: Scheduled = Schedule(start=1e-3, end=1e-3)
    critic_learning_rate: Scheduled | None = None
    temperature_learning_rate: Scheduled | None = None
    gamma: Fraction = 0.99
    clip_rewards: Positive | None = None
    reward_scale: NonNegative = 1.0
    minibatch_size: Count = 256
    updates_per_transition: Annotated[float, Range(0, 1000, above=True)] = 1.0
    signal_updates_per_transition: Annotated[float, Range(0, 1000, above=True)] | None = None
    actor_every: Annotated[int, Range(1, 1000, whole=True)] = 1
    target_rate: Fraction = 0.005
    warmup: Natural = 1000
    replay_size: Annotated[int, Range(2, 2**31 - 1, whole=True)] = 1_000_000
    save_replay: bool = False
    temperature: Positive = 0.2
    continuous_entropy: Real = -1.0
    discrete_entropy: Fraction = 0.2


BUILT_IN: dict[str, type[AlgorithmConfig]] = {
    "ppo": PPOConfig,
    "mappo": MAPPOConfig,
    "poca": POCAConfig,
    "impala": ImpalaConfig,
    "a2c": A2CConfig,
    "pg": PGConfig,
    "sac": SACConfig,
}
