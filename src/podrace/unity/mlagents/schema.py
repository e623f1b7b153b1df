"""The settings of `mlagents-learn` 1.1.0, with its names and defaults.

The ML-Agents manual describes each of them, under "Training Configuration File".
"""

from typing import Annotated, Any, Literal

from pydantic import Field, SerializeAsAny, model_validator

from podrace.config.schema import UNLIMITED_STEPS
from podrace.config.values import (
    Fraction,
    NonNegative,
    OneOrMore,
    Positive,
    Range,
    Real,
    Section,
)
from podrace.unity.mlagents.casts import Endless
from podrace.unity.options import Argument, EngineSettings, Limit, PlayerSettings

Decay = Literal["linear", "constant"]
_MAX_INT32 = 2**31 - 1
Size = Annotated[int, Range(1, _MAX_INT32, whole=True)]
Units = Annotated[int, Range(1, 65_536, whole=True)]
BufferSize = Annotated[int, Range(2, _MAX_INT32, whole=True)]
Steps = Annotated[int, Range(1, whole=True), Endless(UNLIMITED_STEPS)]
StepsOrZero = Annotated[int, Range(0, whole=True), Endless(UNLIMITED_STEPS)]
Restarts = Annotated[Limit, Endless(_MAX_INT32)]


class LenientSection(Section):
    """A section in which ML-Agents ignores an unknown key, so podrace only warns about one."""


class Hyperparameters(Section):
    """The `hyperparameters` that every `trainer_type` has."""

    batch_size: Size = 1024
    buffer_size: BufferSize = 10_240
    learning_rate: NonNegative = 3e-4
    learning_rate_schedule: Decay = "linear"


class POCAHyperparameters(Hyperparameters):
    beta: NonNegative = 0.005
    epsilon: NonNegative = 0.2
    lambd: Fraction = 0.95
    num_epoch: Annotated[int, Range(1, 1000, whole=True)] = 3
    beta_schedule: Decay = "linear"
    epsilon_schedule: Decay = "linear"

    @model_validator(mode="before")
    @classmethod
    def _inherit_learning_rate_schedule(cls, data: Any) -> Any:
        """The schedules of beta and epsilon default to that of the learning rate."""
        if isinstance(data, dict) and data.get("learning_rate_schedule") == "constant":
            return {"beta_schedule": "constant", "epsilon_schedule": "constant"} | data
        return data


class PPOHyperparameters(POCAHyperparameters):
    shared_critic: bool = False


class SACHyperparameters(Hyperparameters):
    batch_size: Size = 128
    buffer_size: BufferSize = 50_000
    learning_rate_schedule: Decay = "constant"
    buffer_init_steps: StepsOrZero = 0
    tau: Fraction = 0.005
    steps_per_update: Positive = 1.0
    reward_signal_steps_per_update: Positive | None = None
    init_entcoef: Positive = 1.0
    save_replay_buffer: bool = False


HYPERPARAMETERS: dict[str, type[Hyperparameters]] = {
    "ppo": PPOHyperparameters,
    "poca": POCAHyperparameters,
    "sac": SACHyperparameters,
}


class Memory(LenientSection):
    sequence_length: Size = 64
    memory_size: Annotated[int, Range(2, 32_768, whole=True)] = 128

    @model_validator(mode="after")
    def _check_even_size(self) -> "Memory":
        if self.memory_size % 2:
            raise ValueError("memory_size has to be even")
        return self


class Network(LenientSection):
    normalize: bool = False
    hidden_units: Units = 128
    num_layers: Annotated[int, Range(0, 100, whole=True)] = 2
    vis_encode_type: Literal["simple", "nature_cnn", "match3", "fully_connected", "resnet"] = (
        "simple"
    )
    memory: Memory | None = None
    goal_conditioning_type: Literal["hyper", "none"] = "hyper"
    deterministic: bool = False


class Signal(Section):
    """One entry of `reward_signals`."""

    gamma: Fraction = 0.99
    strength: NonNegative = 1.0
    network_settings: Network = Field(default_factory=Network)


class Curiosity(Signal):
    learning_rate: Positive = 3e-4
    encoding_size: Units | None = None


class RND(Curiosity):
    learning_rate: Positive = 1e-4


class GAIL(Curiosity):
    use_actions: bool = False
    use_vail: bool = False
    demo_path: str


class Signals(Section):
    extrinsic: Signal | None = None
    curiosity: Curiosity | None = None
    rnd: RND | None = None
    gail: GAIL | None = None


class Cloning(LenientSection):
    demo_path: str
    steps: StepsOrZero = 0
    strength: NonNegative = 1.0
    samples_per_update: StepsOrZero = 0
    num_epoch: Size | None = None
    batch_size: Size | None = None


class SelfPlay(LenientSection):
    save_steps: Steps = 20_000
    team_change: Steps | None = None
    swap_steps: Steps = 2000
    window: Annotated[int, Range(1, 10_000, whole=True)] = 10
    play_against_latest_model_ratio: Real = 0.5
    initial_elo: Real = 1200.0


class Trainer(Section):
    """The block of one behavior, or `default_settings`."""

    trainer_type: Literal["ppo", "poca", "sac", "auto"] = "ppo"
    hyperparameters: SerializeAsAny[Hyperparameters]
    checkpoint_interval: Steps = 500_000
    network_settings: Network = Field(default_factory=Network)
    reward_signals: Signals = Field(default_factory=lambda: Signals(extrinsic=Signal()))
    init_path: str | None = None
    keep_checkpoints: Annotated[int, Range(whole=True), Endless(UNLIMITED_STEPS)] = 5
    even_checkpoints: bool = False
    max_steps: Steps = 500_000
    time_horizon: Steps = 64
    summary_freq: Steps = 50_000
    threaded: bool = False
    self_play: SelfPlay | None = None
    behavioral_cloning: Cloning | None = None

    @property
    def steps_between_checkpoints(self) -> int:
        if self.even_checkpoints and self.keep_checkpoints > 0:
            return max(1, self.max_steps // self.keep_checkpoints)
        return self.checkpoint_interval


class SamplerParameters(Section):
    """The `sampler_parameters` that every `sampler_type` has."""

    seed: Limit = -1


class Constant(SamplerParameters):
    value: Real = 0.0


class Uniform(SamplerParameters):
    min_value: Real = 0.0
    max_value: Real = 1.0


class Gaussian(SamplerParameters):
    mean: Real = 1.0
    st_dev: NonNegative = 1.0


class MultiRange(SamplerParameters):
    intervals: tuple[tuple[Real, Real], ...] = ((0.0, 1.0),)


SAMPLERS: dict[str, type[SamplerParameters]] = {
    "constant": Constant,
    "uniform": Uniform,
    "gaussian": Gaussian,
    "multirangeuniform": MultiRange,
}


class Sampler(Section):
    sampler_type: Literal["constant", "uniform", "gaussian", "multirangeuniform"]
    sampler_parameters: Any
    """Once it has been read, an instance of `SAMPLERS[sampler_type]`."""


class CompletionCriteria(LenientSection):
    behavior: str
    measure: Literal["reward", "progress"] = "reward"
    min_lesson_length: Annotated[int, Range(0, 1_000_000, whole=True)] = 0
    signal_smoothing: bool = True
    threshold: Real = 0.0
    require_reset: bool = False

    @model_validator(mode="after")
    def _check_threshold(self) -> "CompletionCriteria":
        if self.measure == "progress" and not 0 <= self.threshold <= 1:
            raise ValueError("a threshold of progress is from 0 to 1")
        return self


class Lesson(Section):
    value: Sampler
    name: str
    completion_criteria: CompletionCriteria | None = None


class Parameter(Section):
    curriculum: Annotated[tuple[Lesson, ...], Field(min_length=1)]


class EnvSettings(PlayerSettings):
    env_path: str | None = None
    env_args: Annotated[tuple[Argument, ...], OneOrMore] = ()
    num_envs: Size = 1
    max_lifetime_restarts: Restarts = 10
    restarts_rate_limit_n: Restarts = 1
    seed: Annotated[int, Range(-1, 2**63, whole=True)] = -1


class CheckpointSettings(Section):
    run_id: str = "ppo"
    initialize_from: str | None = None
    load_model: bool = False
    resume: bool = False
    force: bool = False
    train_model: bool = False
    inference: bool = False
    results_dir: str = "results"


class TorchSettings(LenientSection):
    device: str | None = None


class Options(Section):
    """A whole trainer file, with the flags applied."""

    default_settings: Trainer | None = None
    behaviors: dict[str, Trainer] = Field(default_factory=dict)
    env_settings: EnvSettings = Field(default_factory=EnvSettings)
    engine_settings: EngineSettings = Field(default_factory=EngineSettings)
    environment_parameters: dict[str, Parameter] = Field(default_factory=dict)
    checkpoint_settings: CheckpointSettings = Field(default_factory=CheckpointSettings)
    torch_settings: TorchSettings = Field(default_factory=TorchSettings)
    debug: bool = False

    @property
    def default_trainer(self) -> Trainer:
        """The settings of a behavior that is not listed."""
        return self.default_settings or Trainer(hyperparameters=PPOHyperparameters())

    def trainer(self, behavior: str) -> Trainer:
        return self.behaviors.get(behavior) or self.default_trainer
