"""Every setting of a run.

The docstring under a setting is its entry in docs/settings.md and in the JSON Schema. After a
change, run `python docs/make_settings.py`.
"""

import math
from collections.abc import Callable, Mapping
from types import NoneType
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    BeforeValidator,
    Field,
    PlainSerializer,
    SerializeAsAny,
    WrapValidator,
    model_validator,
)

from podrace.config.algorithms import AlgorithmConfig
from podrace.config.auto import AutoConfig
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

FORMAT_VERSION = 1
DEFAULT_ALGORITHM = "ppo"
MLAGENTS_ACTION_SCALE = 3.0
"""ML-Agents divides continuous actions by this, so their standard deviation starts at a third."""
OBSERVATION_CLIP = {"podrace": 10.0, "mlagents": 5.0}
"""By `network.style`, a normalised observation is clipped at this many standard deviations."""
UNLIMITED_STEPS = 2**53
"""The step budget that stands in for a run without one."""


def _validate_code(value: Any) -> Any:
    if isinstance(value, str) or callable(value):
        return value
    raise ValueError("must be a name, or a function")


def is_env_object(value: Any) -> bool:
    """Whether it is an env itself, and not a class or a function that makes one."""
    is_env = hasattr(value, "step") or hasattr(value, "new_initial_state")
    return is_env and not isinstance(value, type)


def _validate_env_id(value: Any, validate_code: Callable[[Any], Any]) -> Any:
    return value if is_env_object(value) else validate_code(value)


def _number_to_name(value: Any) -> Any:
    """Accept a number as a name, because some envs number their agents."""
    return str(value) if isinstance(value, int) else value


Code = Annotated[str | Callable[..., Any], BeforeValidator(_validate_code)]
EnvId = Annotated[
    Code, WrapValidator(_validate_env_id), PlainSerializer(lambda value: value, return_type=Any)
]
Rules = Annotated[tuple[RuleText, ...], OneOrMore]
Names = Annotated[tuple[Annotated[str, BeforeValidator(_number_to_name)], ...], OneOrMore]


class Call(Section):
    """A class or function, with its keyword arguments. A name alone is short for `{id: NAME}`."""

    _SHORT_FORMS: ClassVar = (str,)

    id: Code
    """A reference such as `file.py:Name`. For a wrapper, also a name in `gymnasium.wrappers`."""
    kwargs: Keywords = Field(default_factory=dict)
    """The keyword arguments to call it with."""

    @model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, value: Any) -> Any:
        return value if isinstance(value, Mapping | Call) else {"id": value}

    @property
    def label(self) -> str:
        """Its name in messages."""
        if is_env_object(self.id):
            return type(getattr(self.id, "unwrapped", self.id)).__name__
        return self.id if isinstance(self.id, str) else getattr(self.id, "__name__", "env")


class EnvConfig(Call):
    """The `env` section."""

    id: EnvId
    """Which env to train on; see [envs](envs.md)."""
    kwargs: Keywords = Field(default_factory=dict)
    """Arguments for the env, parameters for a `jax:` env, or the settings of [an
    FMU](#envkwargs-of-an-fmu) or of [Unity](#envkwargs-of-unity)."""
    wrappers: Annotated[tuple[Call, ...], OneOrMore] = ()
    """Wrappers to put around the env, innermost first."""
    max_episode_steps: Count | None = None
    """Truncate an episode after this many steps; its last value is then bootstrapped. The default
    is the env's own limit."""
    atari_preprocessing: bool = True
    """Apply the [usual preprocessing](envs.md) to Atari games."""


class NetworkConfig(TorsoConfig):
    """The `network` section."""

    critic_hidden: Widths | None = None
    """The widths of the critic's dense layers. The default is the same as `hidden`."""
    shared_critic: bool = False
    """Make the critic a head on the actor's layers."""
    critic_only: Names = ()
    """The keys of the observation that [only the critic
    reads](algorithms.md#observations-for-the-critic-alone). A nested key is `outer.inner`."""
    atoms: Annotated[int, Range(2, 1001, whole=True)] | None = None
    """Learn each action's value as a distribution over this many points, and not as one number. It
    is for `fast_sac`, `sac` and `dqn`."""
    q_values: bool = False
    """Make the actor's outputs the values of its choices. `dqn` turns this on, and no other
    algorithm takes it."""
    initial_std: Positive = 1.0
    """The standard deviation of continuous actions at the start, on a scale where their bounds are
    -1 and 1."""
    squash: bool = False
    """Make continuous actions the tanh of a Gaussian whose standard deviation depends on the
    observation. Each action needs a lower and an upper bound."""
    memory: Literal["gru", "lstm"] | None = None
    """A recurrent layer after the dense ones."""
    memory_size: Annotated[int, Range(1, 16_384, whole=True)] = 64
    """The number of units in the recurrent layer."""
    sequence_length: Count = 16
    """How many steps the recurrent layer's gradient flows back through."""
    frame_stack: Annotated[int, Range(1, 64, whole=True)] = 1
    """How many of the latest observations the networks read. The
    [stack](algorithms.md#frame-stacking) is a part of the policy and of its export."""
    custom: Call | None = None
    """[Your own Equinox module](extending.md), in place of the encoders and dense layers."""

    @property
    def state_size(self) -> int:
        """The number of floats in one agent's RNN state."""
        return {None: 0, "gru": 1, "lstm": 2}[self.memory] * self.memory_size

    @model_validator(mode="after")
    def _check_combinations(self) -> "NetworkConfig":
        if self.shared_critic and self.critic_hidden is not None:
            raise ValueError("a shared critic has no layers of its own: drop critic_hidden")
        if self.shared_critic and self.critic_only:
            raise ValueError("a shared critic reads only what the actor does: drop critic_only")
        if self.memory and self.frame_stack > 1:
            raise ValueError("memory already holds the earlier observations: drop frame_stack")
        return self


class RolloutConfig(Section):
    """The `rollout` section."""

    envs: AutoCount = "auto"
    """How many copies of the env run. `auto` is 16, or 8 for `fast_sac` and `dqn`, or the size of
    a vector env, or one Unity player."""
    length: Count = 128
    """Steps that each env takes in a round. If you set `batch_size` and fewer steps fill it, the
    default is lowered."""
    groups: AutoCount = "auto"
    """How many groups the envs are split into. Each group is one inference batch, and local
    inference uses at most one worker for each. `auto` is 2, then 4 from 64 envs, 8 from 256, and so
    on."""
    lag: Annotated[int, Range(0, 16, whole=True)] = 0
    """By how many updates the weights that act are behind the learner's. Above 0, acting and
    learning overlap."""
    weights_timeout_s: NonNegative | None = None
    """An actor that has waited this many seconds for new weights continues with older ones. The run
    is then not reproducible."""
    first_ready: bool = False
    """Let each group run at its own pace, without waiting for the others. The run is then not
    reproducible."""
    max_lag: Annotated[int, Range(1, 64, whole=True)] = 4
    """The largest lag that is allowed when `weights_timeout_s` or `first_ready` is set."""

    @property
    def timing_matters(self) -> bool:
        """Whether the weights that act depend on how fast each worker runs."""
        return self.first_ready or self.weights_timeout_s is not None

    @property
    def most_lag(self) -> int:
        """The largest lag that the run can have."""
        return self.max_lag if self.timing_matters else self.lag

    @model_validator(mode="after")
    def _check_lag(self) -> "RolloutConfig":
        if self.lag > self.most_lag:
            raise ValueError(f"max_lag ({self.max_lag}) cannot be below lag ({self.lag})")
        return self


def default_groups(envs: int) -> int:
    """Return 2 groups up to 63 envs, 4 up to 255, 8 up to 1,023, and so on.

    More groups let more workers run inference, and each costs one more call at every step.
    """
    return min(envs, max(2, 2 ** (math.isqrt(envs).bit_length() - 2)))


class LayoutConfig(Section):
    """The `layout` section."""

    workers: Annotated[int | Literal["auto"], Range(0, 4096, whole=True, word="auto")] = "auto"
    """The number of worker processes. With 0, the envs run in the trainer's process."""
    inference: Literal["auto", "central", "local", "compiled"] = "auto"
    """Where the policy computes its actions; see [placements](speed.md#placements)."""
    devices: DeviceText = "auto"
    """`auto`, `cpu`, `1gpu`, or a [layout](guides/split-gpus.md#choose-a-layout) such as
    `a0_l12`."""
    cluster: ClusterText = None
    """`local`, or the `HOST:PORT` of a [Ray cluster](clusters.md) to run the workers on."""
    learners: Annotated[int, Range(1, 1024, whole=True)] = 1
    """The number of [learner hosts](clusters.md#several-learner-hosts). They divide the envs and
    every batch between them."""
    ship: Annotated[tuple[str, ...], OneOrMore] = ()
    """More files and folders to send to the other machines."""
    start_timeout_s: Positive = 300.0
    """The time limit in seconds for making or resetting an env, and for what a worker does outside
    its envs."""
    step_timeout_s: Positive = 60.0
    """The time limit in seconds for one step of an env, and for closing it."""


class FaultsConfig(Section):
    """The `faults` section."""

    max_restarts: Natural = 10
    """How many failures of envs and workers the whole run survives within `window_minutes`. With 0,
    the first failure ends the run."""
    window_minutes: Positive | None = 60.0
    """For how long a failure counts toward `max_restarts`. With `off`, it counts until the run is
    resumed."""
    non_finite: Literal["stop", "restart"] = "stop"
    """Whether an env's NaN or infinity stops the run, or restarts the env."""


class StopConfig(Section):
    """The `stop` section."""

    steps: Count | None = 1_000_000
    """The budget of env steps, including those before a resume. The last round is always
    completed. A run that [stops itself](auto.md#when-it-stops) has none by default."""
    mean_return: Real | None = None
    """Stop when the mean return reaches this target. Only one role may be learning. If podrace
    chose the learner, it is the [mean of fresh episodes](auto.md#the-policy-that-you-would-deploy),
    unless you set `window`."""
    window: Annotated[int, Range(1, 100_000, whole=True)] = 100
    """How many recent episodes the running means cover. A rule uses a mean only once that many
    have ended."""
    episodes: Count | None = None
    """A budget of training episodes."""
    minutes: Positive | None = None
    """A budget of time, including the time before a resume."""
    when: Rules = ()
    """More targets, as [rules](runs.md#statistics) such as `"eval/mean_return >= 200"`."""

    @property
    def last_step(self) -> int:
        """The budget of env steps, as a number even if there is none."""
        return self.steps or UNLIMITED_STEPS

    @property
    def targets(self) -> list[Rule]:
        """The rules that end the run as a success."""
        rules = [Rule.parse(text) for text in self.when]
        if self.mean_return is not None:
            rules.insert(0, Rule("mean_return", ">=", self.mean_return))
        return rules

    @property
    def budgets(self) -> list[Rule]:
        """The rules that end the run because its steps, episodes or time are used up."""
        limits = {
            "env_steps": self.steps,
            "episodes": self.episodes,
            "seconds": self.minutes and self.minutes * 60,
        }
        return [Rule(name, ">=", limit) for name, limit in limits.items() if limit]


class CheckpointConfig(Section):
    """The `checkpoint` section."""

    every_steps: Count | None = None
    """Env steps between regular checkpoints."""
    every_minutes: Positive | None = 5.0
    """Minutes between regular checkpoints."""
    keep: Count = 3
    """How many regular checkpoints to keep."""
    best: str = "auto"
    """The `best` checkpoint is the one with the highest value of this statistic. `auto` is
    `eval/mean_return` if the run evaluates, or else `deployed/mean_return` if there is one, and
    otherwise `mean_return`."""
    when: Rules = ()
    """Rules that save a checkpoint when they hold, such as `"max_return >= 300"`."""
    keep_when: Count = 10
    """How many checkpoints saved by `when` to keep. The newest are kept."""


class EvalEnvConfig(Section):
    """The `eval.env` section. A name alone is short for `{id: NAME}`."""

    _SHORT_FORMS: ClassVar = (str,)

    id: EnvId | None = None
    """Another env, which does not inherit `env.kwargs`. By default it is `env.id`."""
    kwargs: Keywords = Field(default_factory=dict)
    """The arguments that differ."""
    wrappers: Annotated[tuple[Call, ...], OneOrMore] | None = None
    """They take the place of `env.wrappers`."""
    max_episode_steps: Count | None = None
    """It takes the place of `env.max_episode_steps`."""


class EvalConfig(Section):
    """The `eval` section."""

    every_steps: Count | None = None
    """Env steps between evaluations during training. If it is set, the run also evaluates at its
    end."""
    env: EvalEnvConfig | None = None
    """[What differs](#evalenv) from `env` in an evaluation. The spaces must be the same."""
    episodes: Count = 10
    """Episodes in an evaluation."""
    envs: Count = 5
    """How many envs play at the same time."""
    stochastic: bool = False
    """Sample actions, instead of taking the most likely ones."""
    max_episode_steps: Count = 30_000
    """An episode is cut off after this many steps, and counts with its return so far."""
    against: Annotated[tuple[PlayerConfig, ...], OneOrMore] = ()
    """[Opponents](multi-agent.md#evaluating) to play against. The policy plays each team in
    turn."""


class MetricsConfig(Section):
    """The `metrics` section."""

    info_keys: Annotated[tuple[str, ...], OneOrMore] = ("is_success",)
    """Numbers to read from the `info` of each episode's last step."""
    max_episodes_per_round: Count = 256
    """If more episodes end in a round, `episodes.jsonl` gets an evenly spaced sample of them.
    Statistics still use every episode."""
    tensorboard: bool = True
    """Write TensorBoard's events."""
    report: bool = True
    """Write `report.html` when the run ends."""
    noise_scale_every: AutoCount | None = "auto"
    """Updates between measurements of the [gradient
    noise](guides/more-workers.md#would-a-larger-batch-help)."""


_AlarmAction = Annotated[
    Literal["warn", "stop", "off"], BeforeValidator(lambda word: "off" if word is False else word)
]


class AlarmsConfig(Section):
    """The `alarms` section."""

    collapse: _AlarmAction = "warn"
    """For 10 updates, the return has lost 70% of its earlier gain, which is far more than chance
    explains."""
    suspect_reset: _AlarmAction = "warn"
    """Each env's first episode is normal, but its later ones return nearly zero. `check` looks for
    this too."""
    constant_reward: _AlarmAction = "warn"
    """Rewards and returns have not varied for 20 updates and three episodes of each env, although
    the task is not solved."""
    constant_actions: _AlarmAction = "warn"
    """Every action has been the same for 10 updates, although the task is not solved."""
    entropy_gone: _AlarmAction = "warn"
    """For 10 updates, the entropy is under 1% of its maximum, or the actions' standard deviations
    are under 0.01, although the task is not solved."""
    kl_spike: _AlarmAction = "warn"
    """An update's KL divergence is over 2, or is both over 0.5 and ten times its usual size."""
    stale_weights: _AlarmAction = "warn"
    """For 5 updates, the data comes from weights that are over 8 updates old, or that differ from
    the learner's by a KL divergence over 0.2."""
    no_episodes: _AlarmAction = "warn"
    """No episode has ended for 5,000 steps of each env, which is also ten times the longest gap so
    far."""
    odd_worker: _AlarmAction = "warn"
    """One worker's returns are two standard deviations from the others', twice in a row."""
    goal_reward: _AlarmAction = "warn"
    """With hindsight replay, over 5% of the env's rewards differ from what its `compute_reward`
    gives, for 2 updates."""
    outlying_observation: _AlarmAction = "warn"
    """A value is 20 times further out than any other of its feature; see
    [outliers](envs.md#outliers)."""
    outlying_reward: _AlarmAction = "warn"
    """A reward is 200 times any other, or 2,000 times in an episode's last step."""


class RoleConfig(Section):
    """The settings of one role.

    In a resolved config, `algorithm` and `network` are either None or complete: the top level's
    settings with the role's changes applied.
    """

    _SHORT_FORMS: ClassVar = (NoneType,)

    agents: Names = ()
    """The role's agents, as names or patterns. By default agents are grouped by name. If any role
    lists agents, every agent must match one of the listed roles."""
    algorithm: SerializeAsAny[AlgorithmConfig] | None = None
    """The settings that differ from the top level's `algorithm`."""
    network: NetworkConfig | None = None
    """The settings that differ from the top level's `network`."""
    ghosts: GhostsConfig | None = None
    """The settings that differ from the top level's `ghosts`, or `off`."""
    fixed: PlayerConfig | None = None
    """Who plays this role, [without learning](multi-agent.md#fixed-roles)."""
    init_from: PlayerConfig | None = None
    """A run or a checkpoint whose weights this role starts from."""
    stop: Rules = ()
    """Rules on the role's own statistics, such as `"mean_return >= 10"`. When one holds, the role
    stops learning."""


class Config(Section):
    """All the settings of a run."""

    format_version: Annotated[int, Range(1, FORMAT_VERSION, whole=True)] = FORMAT_VERSION
    """The version of this file's format."""
    name: str | None = None
    """The name of the run's folder under `runs/`, if there is no `--run-dir`. The default is the
    env's name."""
    env: EnvConfig
    """What to train on. `env: NAME` is short for `env: {id: NAME}`."""
    recipe: bool = True
    """Whether to use the env's [recipe](config.md#recipes)."""
    seed: Natural = 0
    """The seed of every random stream."""
    kernels: bool = True
    """Use the [fused CPU kernels](speed.md#cpu-kernels) where they can run. They round differently
    from JAX."""
    algorithm: SerializeAsAny[AlgorithmConfig]
    """How to learn; see [algorithms](algorithms.md). `algorithm: NAME` is short for `algorithm:
    {name: NAME}`."""
    auto: AutoConfig | None = None
    """How a run [whose learner podrace chose](auto.md) is judged and changed."""
    network: NetworkConfig = Field(default_factory=NetworkConfig)
    """The actor and the critic."""
    roles: dict[str, RoleConfig] = Field(default_factory=dict)
    """Each key is the name of a [role](multi-agent.md#roles-and-teams), and holds its own
    settings."""
    only_listed_roles: bool = False
    """Refuse an env that has a role which is not listed in `roles`."""
    teams: dict[str, Names] = Field(default_factory=dict)
    """Each team's agents or roles, as names or patterns. By default teams are formed [by
    name](multi-agent.md#roles-and-teams)."""
    self_play: SelfPlayConfig = Field(default_factory=SelfPlayConfig)
    """[Turns, snapshots and opponents](multi-agent.md#self-play), for an env with two teams or
    more."""
    ghosts: GhostsConfig | None = None
    """[Self-play for Unity](unity.md#self-play), which `ghosts: {}` turns on. Its steps are each
    role's own transitions."""
    parameters: dict[str, ParameterConfig] = Field(default_factory=dict)
    """Each key is the name of [a parameter of the env](curricula.md). It holds a number, a
    [sampler](#a-sampler) or `lessons`."""
    rollout: RolloutConfig = Field(default_factory=RolloutConfig)
    """How experience is gathered. These settings change what is learned."""
    layout: LayoutConfig = Field(default_factory=LayoutConfig)
    """Where the work runs. These settings change only the [speed](speed.md)."""
    faults: FaultsConfig = Field(default_factory=FaultsConfig)
    """Which [failures](faults.md) a run survives, and how many."""
    stop: StopConfig = Field(default_factory=StopConfig)
    """When the run ends. It ends as soon as any of these is reached."""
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
        """The name that the run's folders and files are given."""
        return self.name or self.env.label.rpartition("/")[2]

    def role(self, name: str) -> RoleConfig:
        """Return a role's settings. A role that is not listed has the defaults."""
        return self.roles.get(name) or RoleConfig()

    def algorithm_of(self, role: str) -> AlgorithmConfig:
        return self.role(role).algorithm or self.algorithm

    def stop_rules_of(self, role: str) -> tuple[str, ...]:
        """Return the role's own targets, and then its budget if it has one."""
        rules = self.role(role).stop
        budget = self.algorithm_of(role).max_transitions
        return (*rules, f"transitions >= {budget}") if budget else rules

    def ghosts_of(self, role: str) -> GhostsConfig | None:
        """Return a role's self-play settings. A fixed role has none."""
        if role not in self.roles:
            return self.ghosts
        return None if self.roles[role].fixed else self.roles[role].ghosts

    @property
    def has_ghosts(self) -> bool:
        return self.ghosts is not None or any(map(self.ghosts_of, self.roles))

    def network_of(self, role: str) -> NetworkConfig:
        return self.role(role).network or self.network
