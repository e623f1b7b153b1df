"""Every setting of a run. docs/config.md describes them for users."""

import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator

from podrace.config.algorithms import AlgorithmConfig
from podrace.config.cluster import ClusterText
from podrace.config.devices import DeviceText
from podrace.config.league import GhostsConfig, PlayerConfig, SelfPlayConfig
from podrace.config.parameters import ParameterConfig
from podrace.config.unity import UNITY
from podrace.config.values import (
    Activation,
    AutoCount,
    Count,
    Encoder,
    Keywords,
    Natural,
    NonNegative,
    OneOrMore,
    Positive,
    Range,
    Real,
    Rule,
    RuleText,
    Section,
    Widths,
)

FORMAT_VERSION = 1
DEFAULT_ENVS = 16
MLAGENTS_REACH = 3.0
"""ML-Agents divides a continuous action by this, so it starts with a third of the deviation."""
ENDLESS = 2**53
"""The env steps of a run that has no limit on them."""


def _code(value: Any) -> Any:
    if isinstance(value, str) or callable(value):
        return value
    if hasattr(value, "step"):
        raise ValueError("must be a function that makes an env, as podrace needs many of them")
    raise ValueError("must be a name, or a function")


def _name(value: Any) -> Any:
    """Some envs number their agents."""
    return str(value) if isinstance(value, int) else value


Code = Annotated[str | Callable[..., Any], BeforeValidator(_code)]
Rules = Annotated[tuple[RuleText, ...], OneOrMore]
Names = Annotated[tuple[Annotated[str, BeforeValidator(_name)], ...], OneOrMore]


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
    atari_preprocessing: bool = True

    @property
    def is_unity(self) -> bool:
        return isinstance(self.id, str) and self.id.startswith(UNITY)


class NetworkConfig(Section):
    hidden: Widths = (64, 64)
    critic_hidden: Widths | None = None
    activation: Activation = "tanh"
    shared_critic: bool = False
    normalize_observations: bool = True
    initial_std: Positive = 1.0
    squash: bool = False
    encoder: Literal["auto", "flat", Encoder] = "auto"
    style: Literal["podrace", "mlagents"] = "podrace"
    hypernetwork: bool = False
    memory: Literal["gru", "lstm"] | None = None
    memory_size: Annotated[int, Range(1, 16_384, whole=True)] = 64
    sequence_length: Count = 16
    custom: Call | None = None

    @property
    def state_size(self) -> int:
        """The floats in one agent's memory."""
        return {None: 0, "gru": 1, "lstm": 2}[self.memory] * self.memory_size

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
    weights_timeout_s: NonNegative | None = None
    first_ready: bool = False
    max_lag: Annotated[int, Range(1, 64, whole=True)] = 4

    @property
    def timing_matters(self) -> bool:
        return self.first_ready or self.weights_timeout_s is not None

    @property
    def most_lag(self) -> int:
        return self.max_lag if self.timing_matters else self.lag

    @model_validator(mode="after")
    def _lag_within_max(self) -> "RolloutConfig":
        if self.lag > self.most_lag:
            raise ValueError(f"max_lag ({self.max_lag}) cannot be below lag ({self.lag})")
        return self


def default_groups(envs: int) -> int:
    """Return 2 groups up to 63 envs, 4 up to 255, 8 up to 1,023, and so on.

    More groups let more workers run inference, and each costs one more call at every step.
    """
    return min(envs, max(2, 2 ** (math.isqrt(envs).bit_length() - 2)))


class LayoutConfig(Section):
    workers: Annotated[int | Literal["auto"], Range(0, 4096, whole=True, word="auto")] = "auto"
    inference: Literal["auto", "central", "local", "compiled"] = "auto"
    devices: DeviceText = "auto"
    cluster: ClusterText = None
    learners: Annotated[int, Range(1, 1024, whole=True)] = 1
    ship: Annotated[tuple[str, ...], OneOrMore] = ()
    start_timeout_s: Positive = 300.0
    step_timeout_s: Positive = 60.0


class FaultsConfig(Section):
    max_restarts: Natural = 10
    window_minutes: Positive | None = 60.0
    non_finite: Literal["stop", "restart"] = "stop"


class StopConfig(Section):
    steps: Count | None = 1_000_000
    mean_return: Real | None = None
    window: Annotated[int, Range(1, 100_000, whole=True)] = 100
    episodes: Count | None = None
    minutes: Positive | None = None
    when: Rules = ()

    @property
    def last_step(self) -> int:
        return self.steps or ENDLESS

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
    against: Annotated[tuple[PlayerConfig, ...], OneOrMore] = ()


class MetricsConfig(Section):
    info_keys: Annotated[tuple[str, ...], OneOrMore] = ("is_success",)
    max_episodes_per_round: Count = 256
    tensorboard: bool = True
    report: bool = True
    noise_scale_every: AutoCount | None = "auto"


_Response = Annotated[
    Literal["warn", "stop", "off"], BeforeValidator(lambda it: "off" if it is False else it)
]


class AlarmsConfig(Section):
    collapse: _Response = "warn"
    suspect_reset: _Response = "warn"
    constant_reward: _Response = "warn"
    constant_actions: _Response = "warn"
    entropy_gone: _Response = "warn"
    kl_spike: _Response = "warn"
    stale_weights: _Response = "warn"
    no_episodes: _Response = "warn"
    odd_worker: _Response = "warn"


class RoleConfig(Section):
    agents: Names = ()
    algorithm: SerializeAsAny[AlgorithmConfig] | None = None
    """This and `network` are whole: the role's own settings over the top level's."""
    network: NetworkConfig | None = None
    ghosts: GhostsConfig | None = None
    fixed: PlayerConfig | None = None
    init_from: PlayerConfig | None = None
    stop: Rules = ()


class Config(Section):
    format_version: Annotated[int, Range(1, FORMAT_VERSION, whole=True)] = FORMAT_VERSION
    name: str | None = None
    env: EnvConfig
    recipe: bool = True
    seed: Natural = 0
    algorithm: SerializeAsAny[AlgorithmConfig]
    network: NetworkConfig = Field(default_factory=NetworkConfig)
    roles: dict[str, RoleConfig] = Field(default_factory=dict)
    only_listed_roles: bool = False
    teams: dict[str, Names] = Field(default_factory=dict)
    self_play: SelfPlayConfig = Field(default_factory=SelfPlayConfig)
    ghosts: GhostsConfig | None = None
    parameters: dict[str, ParameterConfig] = Field(default_factory=dict)
    rollout: RolloutConfig = Field(default_factory=RolloutConfig)
    layout: LayoutConfig = Field(default_factory=LayoutConfig)
    faults: FaultsConfig = Field(default_factory=FaultsConfig)
    stop: StopConfig = Field(default_factory=StopConfig)
    checkpoint: CheckpointConfig = Field(default_factory=CheckpointConfig)
    eval: EvalConfig = Field(default_factory=EvalConfig)
    metrics: MetricsConfig = Field(default_factory=MetricsConfig)
    alarms: AlarmsConfig = Field(default_factory=AlarmsConfig)

    @property
    def title(self) -> str:
        """What folders and files are named after."""
        return self.name or self.env.label.rpartition("/")[2]

    def role(self, name: str) -> RoleConfig:
        return self.roles.get(name) or RoleConfig()

    def algorithm_of(self, role: str) -> AlgorithmConfig:
        return self.role(role).algorithm or self.algorithm

    def stop_rules_of(self, role: str) -> tuple[str, ...]:
        """Return the role's own targets, and then its budget if it has one."""
        most = self.algorithm_of(role).max_transitions
        return *self.role(role).stop, *[f"transitions >= {most}"] * bool(most)

    def ghosts_of(self, role: str) -> GhostsConfig | None:
        own = self.roles.get(role)
        return self.ghosts if own is None else None if own.fixed else own.ghosts

    @property
    def has_ghosts(self) -> bool:
        return any(map(self.ghosts_of, ("", *self.roles)))

    def network_of(self, role: str) -> NetworkConfig:
        return self.role(role).network or self.network
