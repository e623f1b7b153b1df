"""Every setting of a run.

The docstring under a setting is its entry in docs/settings.md and in the JSON Schema. After a
change, run `python docs/make_settings.py`.
"""

import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator

from podrace.config.algorithms import AlgorithmConfig
from podrace.config.cluster import ClusterText
from podrace.config.devices import DeviceText
from podrace.config.league import GhostsConfig, PlayerConfig, SelfPlayConfig
from podrace.config.parameters import ParameterConfig
from podrace.config.torso import TorsoConfig
from podrace.config.values import (
    AutoCount,
    Count,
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
from podrace.unity.options import UNITY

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
        raise ValueError(
            "must be a class or a function that makes a new env, as podrace needs many"
        )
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
    """A reference such as `file.py:Name`. For a wrapper, also a name in `gymnasium.wrappers`."""
    kwargs: Keywords = Field(default_factory=dict)
    """Its keyword arguments."""

    @model_validator(mode="before")
    @classmethod
    def _bare(cls, value: Any) -> Any:
        return value if isinstance(value, Mapping | Call) else {"id": value}

    @property
    def label(self) -> str:
        return self.id if isinstance(self.id, str) else getattr(self.id, "__name__", "env")


class EnvConfig(Call):
    id: Code
    """Which env; see [envs](envs.md)."""
    kwargs: Keywords = Field(default_factory=dict)
    """Arguments for the env, parameters for a `jax:` env, or the settings of [an
    FMU](#envkwargs-of-an-fmu) or of [Unity](#envkwargs-of-unity)."""
    wrappers: Annotated[tuple[Call, ...], OneOrMore] = ()
    """Innermost first."""
    max_episode_steps: Count | None = None
    """Truncates episodes, so the value is bootstrapped. By default the env's own limit."""
    atari_preprocessing: bool = True
    """Give Atari ids the [usual preprocessing](envs.md)."""

    @property
    def is_unity(self) -> bool:
        return isinstance(self.id, str) and self.id.startswith(UNITY)


class NetworkConfig(TorsoConfig):
    critic_hidden: Widths | None = None
    """The critic's dense layers. By default as `hidden`."""
    shared_critic: bool = False
    """Make the critic a head on the actor's layers."""
    initial_std: Positive = 1.0
    """The first deviation of continuous actions, where the bounds are at -1 and 1."""
    squash: bool = False
    """Continuous actions are the tanh of a Gaussian whose deviation depends on the observation.
    They need both bounds."""
    memory: Literal["gru", "lstm"] | None = None
    """A recurrent layer after the dense ones."""
    memory_size: Annotated[int, Range(1, 16_384, whole=True)] = 64
    """Its units."""
    sequence_length: Count = 16
    """Steps through which its gradient flows."""
    custom: Call | None = None
    """[Your own Equinox module](extending.md), in place of the encoders and dense layers."""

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
    """Copies of the env. `auto` is 16, a vector env's width, or one Unity player."""
    length: Count = 128
    """Steps that each env takes in a round. The default is less where fewer fill a `batch_size`
    that you set."""
    groups: AutoCount = "auto"
    """Inference batches, and the most local workers. `auto` is 2, then 4 from 64 envs, 8 from 256,
    and so on."""
    lag: Annotated[int, Range(0, 16, whole=True)] = 0
    """How many updates old the acting weights are. Above 0, acting overlaps learning."""
    weights_timeout_s: NonNegative | None = None
    """An actor that has waited this long goes on with older weights. The run is then not
    reproducible."""
    first_ready: bool = False
    """Groups keep their own pace. The run is then not reproducible."""
    max_lag: Annotated[int, Range(1, 64, whole=True)] = 4
    """The bound on lag under `weights_timeout_s` and `first_ready`."""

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
    """Worker processes. With 0, envs step in the trainer's own."""
    inference: Literal["auto", "central", "local", "compiled"] = "auto"
    """The [placement](speed.md#placements)."""
    devices: DeviceText = "auto"
    """`auto`, `cpu`, `1gpu`, or a [layout](guides/split-gpus.md#choose-a-layout) such as
    `a0_l12`."""
    cluster: ClusterText = None
    """`local`, or the `HOST:PORT` of a [Ray cluster](clusters.md) to run the workers on."""
    learners: Annotated[int, Range(1, 1024, whole=True)] = 1
    """[Learner hosts](clusters.md#several-learner-hosts), which share the envs and every batch."""
    ship: Annotated[tuple[str, ...], OneOrMore] = ()
    """More files and folders to send to the other machines."""
    start_timeout_s: Positive = 300.0
    """The deadline for making or resetting an env, and for a worker's own work."""
    step_timeout_s: Positive = 60.0
    """The deadline for a step, or for closing."""


class FaultsConfig(Section):
    max_restarts: Natural = 10
    """How many failures of envs and workers the whole run survives in one window. With 0, the first
    ends it."""
    window_minutes: Positive | None = 60.0
    """How long a failure counts against that. With `off`, until the run is resumed."""
    non_finite: Literal["stop", "restart"] = "stop"
    """Whether an env's NaN or infinity stops the run, or restarts the env."""


class StopConfig(Section):
    steps: Count | None = 1_000_000
    """Env steps in all, resumes included. The last round is completed."""
    mean_return: Real | None = None
    """The target, where only one role learns."""
    window: Annotated[int, Range(1, 100_000, whole=True)] = 100
    """Episodes in the running means. A rule sees a mean only once its window is full."""
    episodes: Count | None = None
    """A budget of training episodes."""
    minutes: Positive | None = None
    """A budget of time, resumes included."""
    when: Rules = ()
    """More targets, as [rules](runs.md#statistics) such as `"eval/mean_return >= 200"`."""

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
    """Env steps between regular checkpoints."""
    every_minutes: Positive | None = 5.0
    """Minutes between them."""
    keep: Count = 3
    """How many regular ones to keep."""
    best: str = "auto"
    """The statistic to maximise. `auto` is `eval/mean_return` if evaluating, else `mean_return`."""
    when: Rules = ()
    """Rules that each keep a checkpoint, such as `"max_return >= 300"`."""
    keep_when: Count = 10
    """How many of those to keep, newest first."""


class EvalConfig(Section):
    every_steps: Count | None = None
    """While training, evaluate this often, and at the end."""
    episodes: Count = 10
    """Episodes in an evaluation."""
    envs: Count = 5
    """How many play at once."""
    stochastic: bool = False
    """Sample actions, in place of the most likely."""
    max_episode_steps: Count = 30_000
    """An episode is then cut off, and counted with what it has earned."""
    against: Annotated[tuple[PlayerConfig, ...], OneOrMore] = ()
    """[Opponents](multi-agent.md#evaluating) to play from each seat."""


class MetricsConfig(Section):
    info_keys: Annotated[tuple[str, ...], OneOrMore] = ("is_success",)
    """Numbers to read from the `info` of each episode's last step."""
    max_episodes_per_round: Count = 256
    """Past this, `episodes.jsonl` is thinned evenly. Statistics never are."""
    tensorboard: bool = True
    """Write TensorBoard's events."""
    report: bool = True
    """Write `report.html` when the run ends."""
    noise_scale_every: AutoCount | None = "auto"
    """Updates between measurements of the [gradient
    noise](guides/more-workers.md#would-a-larger-batch-help)."""


_Response = Annotated[
    Literal["warn", "stop", "off"], BeforeValidator(lambda it: "off" if it is False else it)
]


class AlarmsConfig(Section):
    collapse: _Response = "warn"
    """The return has lost 70% of its rise, by far more than chance, for 10 updates."""
    suspect_reset: _Response = "warn"
    """Each env's first episode is normal, and its next ones return nearly zero. `check` looks for
    this too."""
    constant_reward: _Response = "warn"
    """Rewards and returns have not varied for 20 updates and three episodes of each env, and not
    because the task is solved."""
    constant_actions: _Response = "warn"
    """Every action has been the same for 10 updates."""
    entropy_gone: _Response = "warn"
    """For 10 updates, entropy is under 1% of its most, or deviations are under 0.01."""
    kl_spike: _Response = "warn"
    """An update's KL is over 0.5 and ten times the usual, or over 2."""
    stale_weights: _Response = "warn"
    """For 5 updates the data is over 8 updates old, or lags by a KL over 0.2."""
    no_episodes: _Response = "warn"
    """No episode has ended for 5,000 steps of each env, and ten times the longest gap so far."""
    odd_worker: _Response = "warn"
    """One worker's returns are two deviations from the others', twice running."""


class RoleConfig(Section):
    """Once resolved, `algorithm` and `network` are whole: the role's own over the top level's."""

    agents: Names = ()
    """Names or patterns; by default agents are grouped by name. Once a role lists some, every agent
    must fit a role here."""
    algorithm: SerializeAsAny[AlgorithmConfig] | None = None
    """What differs from the top level's."""
    network: NetworkConfig | None = None
    """What differs from the top level's."""
    ghosts: GhostsConfig | None = None
    """What differs from the top level's, or `off`."""
    fixed: PlayerConfig | None = None
    """Who plays this role, [without learning](multi-agent.md#fixed-roles)."""
    init_from: PlayerConfig | None = None
    """A run or a checkpoint whose weights this role starts from."""
    stop: Rules = ()
    """Rules on the role's own statistics, such as `"mean_return >= 10"`, at which it stops
    learning."""


class Config(Section):
    format_version: Annotated[int, Range(1, FORMAT_VERSION, whole=True)] = FORMAT_VERSION
    """Of this file."""
    name: str | None = None
    """Names the folder under `runs/`, when there is no `--run-dir`. By default the env's."""
    env: EnvConfig
    """What to train on. `env: NAME` is short for `env: {id: NAME}`."""
    recipe: bool = True
    """Whether to use the env's [recipe](config.md#recipes)."""
    seed: Natural = 0
    """The root of every random stream."""
    algorithm: SerializeAsAny[AlgorithmConfig]
    """How to learn; see [algorithms](algorithms.md). `algorithm: NAME` is short for `algorithm:
    {name: NAME}`."""
    network: NetworkConfig = Field(default_factory=NetworkConfig)
    """The actor and the critic."""
    roles: dict[str, RoleConfig] = Field(default_factory=dict)
    """Each key is the name of a [role](multi-agent.md#roles-and-teams), and holds its own
    settings."""
    only_listed_roles: bool = False
    """Refuse an env's role that `roles` does not list."""
    teams: dict[str, Names] = Field(default_factory=dict)
    """Each team's agents or roles, as names or patterns. By default they go [by
    name](multi-agent.md#roles-and-teams)."""
    self_play: SelfPlayConfig = Field(default_factory=SelfPlayConfig)
    """[Turns, snapshots and opponents](multi-agent.md#self-play), for an env with two teams or
    more."""
    ghosts: GhostsConfig | None = None
    """[Self-play for Unity](unity.md#self-play), which `ghosts: {}` turns on. Steps are a role's
    own."""
    parameters: dict[str, ParameterConfig] = Field(default_factory=dict)
    """Each key is the name of [a parameter of the env](curricula.md). It holds a number, a
    [sampler](#a-sampler) or `lessons`."""
    rollout: RolloutConfig = Field(default_factory=RolloutConfig)
    """How experience is gathered. These settings change what is learned."""
    layout: LayoutConfig = Field(default_factory=LayoutConfig)
    """Where the work runs. These settings change only the [speed](speed.md)."""
    faults: FaultsConfig = Field(default_factory=FaultsConfig)
    """How much [failure](faults.md) a run survives."""
    stop: StopConfig = Field(default_factory=StopConfig)
    """A run ends when any of these holds."""
    checkpoint: CheckpointConfig = Field(default_factory=CheckpointConfig)
    """What is saved, and when. There is always a checkpoint at the end."""
    eval: EvalConfig = Field(default_factory=EvalConfig)
    """Evaluation on separate envs, while training and in `podrace eval`."""
    metrics: MetricsConfig = Field(default_factory=MetricsConfig)
    """What is logged."""
    alarms: AlarmsConfig = Field(default_factory=AlarmsConfig)
    """What to do when each [alarm about learning](explain.md#alarms) is raised."""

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
