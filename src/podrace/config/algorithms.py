"""The settings and the traits of each algorithm, and the registry of the built-in ones.

To add an algorithm, write its settings class here, declare its traits, and list it in `ALGORITHMS`.
"""

from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from podrace.config.signals import AuxiliaryConfig, RewardSignalsConfig
from podrace.config.traits import TeamMode, Traits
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

_TRAITS_BY_NAME = (
    "actor_every",
    "batch_size",
    "clip_baseline",
    "epochs",
    "horizon",
    "max_teammates",
    "minibatch_size",
    "per_dimension",
    "reward_scale",
    "updates_per_transition",
)
"""A user's own settings declare each of these traits by having a setting of that name."""

_Steps = Annotated[int, Range(1, 1000, whole=True)]
_Ratio = Annotated[float, Range(0, 1000, above=True)]


class AlgorithmConfig(Section):
    """The settings that every algorithm has. A user's own settings subclass this."""

    ROLLOUT: ClassVar[dict[str, Any]] = {}
    """Defaults for the `rollout` section that suit this algorithm."""
    NETWORK: ClassVar[dict[str, Any]] = {}
    """Defaults for the `network` section that suit this algorithm."""
    TEAM: ClassVar[TeamMode] = None
    """Whether its learner is told about teammates. See `podrace.core.teammates`."""

    name: str
    """[`auto`](auto.md), `ppo`, `mappo`, `poca`, `impala`, `a2c`, `pg`, `sac`, `fast_sac`, `dqn`,
    or [your own](extending.md) as `file.py:Class`."""
    max_transitions: Count | None = None
    """A role stops learning after this many of its own transitions. Its schedules count them."""

    def _traits(self) -> Traits:
        """Declare the traits. The name is private so that it cannot clash with a user's setting."""
        return Traits(team=self.TEAM)


class _LearningConfig(AlgorithmConfig):
    learning_rate: Scheduled = Schedule(start=1e-3)
    """The actor's learning rate, for Adam."""
    gamma: Fraction = 0.99
    """The discount for each decision."""
    clip_rewards: Positive | None = None
    """Learn from rewards clipped to ± this. Reported returns stay raw."""
    reward_scale: NonNegative = 1.0
    """Multiplies the env's reward for learning. 0 switches it off."""

    def _traits(self) -> Traits:
        return super()._traits()._replace(reward_scale=self.reward_scale)


class _SignalsConfig(RewardSignalsConfig, _LearningConfig):
    def _traits(self) -> Traits:
        signals = {"curiosity": self.curiosity, "rnd": self.rnd, "gail": self.gail}
        active = {name: signal for name, signal in signals.items() if signal}
        return super()._traits()._replace(signals=active)


class _CriticConfig(AuxiliaryConfig, _SignalsConfig):
    critic_learning_rate: Scheduled | None = None
    """The critic's learning rate. By default it is the actor's."""

    def _traits(self) -> Traits:
        return super()._traits()._replace(cloning=self.cloning)


class _HeldNoiseConfig(_LearningConfig):
    held_noise_steps: _Steps = 1
    """An agent keeps its [exploration noise](algorithms.md#held-noise) for up to this many steps.
    With 1, the noise is new at every step."""
    held_noise_share: Annotated[float | Literal["auto"], Range(0, 1, word="auto")] = "auto"
    """The share of a continuous action's variance that is held. `auto` is 1 over the number of
    continuous dimensions. A policy gradient holds at most 0.8."""

    def _traits(self) -> Traits:
        traits = super()._traits()
        return traits._replace(
            held_noise_steps=self.held_noise_steps, held_noise_share=self.held_noise_share
        )


class _PolicyGradientConfig(_HeldNoiseConfig):
    batch_size: Annotated[int, Range(2, whole=True)] | None = None
    """Transitions in an update. By default a round's; [a role's](multi-agent.md#roles-and-teams)
    follows its agents."""
    entropy_coef: Scheduled = Schedule(start=0.01)
    """The weight of the entropy bonus."""
    max_grad_norm: Positive | None = 0.5
    """Clips the actor's gradient and the critic's, separately."""
    adam_epsilon: Positive = 1e-5
    """Added to the denominator of Adam's step."""
    magnet_coef: Scheduled | None = None
    """The weight of a [KL pull](multi-agent.md#self-play) toward a slow copy of the policy."""
    magnet_rate: Fraction = 0.01
    """How far that copy moves at each update."""

    def _traits(self) -> Traits:
        return super()._traits()._replace(batch_size=self.batch_size)


class _ActorCriticConfig(_CriticConfig, _PolicyGradientConfig):
    gae_lambda: Fraction = 0.95
    """λ of GAE or V-trace."""
    value_coef: NonNegative = 0.5
    """The weight of the critic's loss. It matters where the critic shares layers with the actor."""
    normalize_rewards: bool = True
    """Standardise the critic's targets."""
    horizon: Count | None = None
    """Returns look this many steps ahead, across rounds. By default they look to the round's
    end."""

    def _traits(self) -> Traits:
        traits = super()._traits()
        return traits._replace(
            critic="team_value" if self.TEAM else "state_value",
            multi_host=True,
            horizon=self.horizon,
        )


class PPOConfig(_ActorCriticConfig):
    name: str = "ppo"
    epochs: Annotated[int, Range(1, 1000, whole=True)] = 8
    """Passes over a batch."""
    minibatch_size: Count = 256
    """Transitions in a gradient step. It is raised as needed to divide the batch evenly."""
    clip_range: Scheduled = Schedule(start=0.2, end=0.2)
    """How far from 1 an action's probability ratio may go."""
    kl_limit: Positive | None = 0.1
    """Ends an update early, once the policy has moved this far."""
    per_dimension: bool = False
    """Clip each action dimension's ratio, and average continuous entropies, as ML-Agents does."""

    def _traits(self) -> Traits:
        traits = super()._traits()
        return traits._replace(
            epochs=self.epochs, minibatch_size=self.minibatch_size, per_dimension=self.per_dimension
        )


class MAPPOConfig(PPOConfig):
    TEAM: ClassVar[TeamMode] = "observed"

    name: str = "mappo"
    max_teammates: Natural | None = None
    """The critic's room for teammates of each role. By default as many as the env lists or begins
    with."""

    def _traits(self) -> Traits:
        return super()._traits()._replace(max_teammates=self.max_teammates)


class POCAConfig(MAPPOConfig):
    TEAM: ClassVar[TeamMode] = "pooled"

    name: str = "poca"
    clip_baseline: bool = False
    """Clip the baseline's change by `clip_range` too."""

    def _traits(self) -> Traits:
        return super()._traits()._replace(clip_baseline=self.clip_baseline)


class A2CConfig(_ActorCriticConfig):
    ROLLOUT: ClassVar = {"length": 16}

    name: str = "a2c"
    gae_lambda: Fraction = 1.0


class ImpalaConfig(_ActorCriticConfig):
    ROLLOUT: ClassVar = {"length": 16, "lag": 1}

    name: str = "impala"
    gae_lambda: Fraction = 1.0
    rho_clip: Positive = 1.0
    """V-trace's bound on the importance of each step's own error."""
    trace_clip: Positive = 1.0
    """V-trace's bound on the importance that carries later errors back."""


class PGConfig(_PolicyGradientConfig):
    name: str = "pg"
    learning_rate: Scheduled = Schedule(start=3e-3)

    def _traits(self) -> Traits:
        return super()._traits()._replace(critic="none")


class OffPolicyConfig(_LearningConfig):
    """The settings of an `OffPolicy` learner. A user's own replay learner subclasses it."""

    ROLLOUT: ClassVar = {"length": 8}

    minibatch_size: Count = 256
    """Transitions drawn from the replay for a gradient step."""
    updates_per_transition: _Ratio = 1.0
    """Gradient steps for each transition after the warm-up. It may be a fraction."""
    warmup: Natural = 1000
    """Transitions before the first gradient step."""
    replay_size: Annotated[int, Range(2, 2**31 - 1, whole=True)] = 1_000_000
    """Observations that the replay holds. An episode has one more observation than steps."""
    save_replay: bool = False
    """Keep the replay for a resume."""

    def _traits(self) -> Traits:
        traits = super()._traits()
        return traits._replace(
            replays=True,
            replay_rows=self.replay_size,
            saves_replay=self.save_replay,
            minibatch_size=self.minibatch_size,
            updates_per_transition=self.updates_per_transition,
            network_copies=2,
            exploration_settings="discrete_entropy or continuous_entropy",
        )


class _QLearningConfig(OffPolicyConfig, _HeldNoiseConfig):
    """What the built-in replay learners share."""

    signal_updates_per_transition: _Ratio | None = None
    """The same for the reward signals' networks. By default it is `updates_per_transition`."""
    target_rate: Fraction = 0.005
    """How far the target networks move in a gradient step."""
    n_step: Annotated[int, Range(1, 100, whole=True)] = 1
    """A target sums this many steps' rewards before it bootstraps."""
    normalize_returns: bool = False
    """Divide rewards by a [running scale](algorithms.md#the-scale-of-rewards) of their returns.
    With `network.atoms`, this is always done."""
    hindsight: Literal["auto"] | bool = False
    """[Replay episodes with the goals that they reached](algorithms.md#hindsight-replay). `auto`
    does so if the env has goals."""
    hindsight_share: Fraction = 0.8
    """The share of a minibatch that is given such a goal."""

    def _traits(self) -> Traits:
        traits = super()._traits()
        return traits._replace(
            critic="action_value",
            signal_updates_per_transition=self.signal_updates_per_transition,
            n_step=self.n_step,
            normalize_returns=self.normalize_returns,
            hindsight=self.hindsight,
            hindsight_share=self.hindsight_share,
        )


class SACConfig(_QLearningConfig, _CriticConfig):
    NETWORK: ClassVar = {"squash": True, "hidden": [256, 256], "activation": "relu"}

    name: str = "sac"
    learning_rate: Scheduled = Schedule(start=1e-3, end=1e-3)
    temperature_learning_rate: Scheduled | None = None
    """The temperatures' learning rate. By default it is the actor's. At 0 they are fixed."""
    actor_every: _Steps = 1
    """The actor and the temperatures learn in one gradient step of this many."""
    temperature: Positive = 0.2
    """The initial weight of entropy, in units of reward after any scaling."""
    continuous_entropy: Real = -1.0
    """The target entropy for each continuous dimension."""
    discrete_entropy: Fraction = 0.2
    """The target entropy for each discrete dimension, as a share of the most that its legal
    choices allow."""

    def _traits(self) -> Traits:
        return super()._traits()._replace(actor_every=self.actor_every)


_NORMALIZED_NETWORK = {"hidden": [128, 128], "activation": "relu", "rms_norm": True, "atoms": 51}


class FastSACConfig(SACConfig):
    ROLLOUT: ClassVar = {"length": 16, "lag": 1}
    NETWORK: ClassVar = {"squash": True, **_NORMALIZED_NETWORK}

    name: str = "fast_sac"
    learning_rate: Scheduled = Schedule(start=2e-3, end=1e-4, steps=1_000_000)
    minibatch_size: Count = 128
    updates_per_transition: _Ratio = 0.25
    warmup: Natural = 4000
    actor_every: _Steps = 2
    target_rate: Fraction = 0.05
    temperature: Positive = 0.01
    continuous_entropy: Real = -0.5
    n_step: Annotated[int, Range(1, 100, whole=True)] = 3
    normalize_returns: bool = True
    held_noise_steps: _Steps = 64
    hindsight: Literal["auto"] | bool = "auto"

    def _traits(self) -> Traits:
        return super()._traits()._replace(default_envs=8, borrows_network=False)


class DQNConfig(_QLearningConfig, _SignalsConfig):
    ROLLOUT: ClassVar = {"length": 16, "lag": 1}
    NETWORK: ClassVar = {"q_values": True, **_NORMALIZED_NETWORK}

    name: str = "dqn"
    learning_rate: Scheduled = Schedule(start=1e-3, end=1e-3)
    minibatch_size: Count = 128
    updates_per_transition: _Ratio = 0.25
    warmup: Natural = 2000
    target_rate: Fraction = 0.05
    n_step: Annotated[int, Range(1, 100, whole=True)] = 3
    normalize_returns: bool = True
    held_noise_steps: _Steps = 16
    hindsight: Literal["auto"] | bool = "auto"
    epsilon: Scheduled = Schedule(start=1.0, end=0.05, steps=10_000)
    """The chance of a random legal choice, in each discrete dimension. During the warm-up, every
    choice is random."""

    def _traits(self) -> Traits:
        traits = super()._traits()
        return traits._replace(
            default_envs=8,
            borrows_network=False,
            q_values=True,
            actor_every=None,
            exploration_settings="epsilon",
        )


class Algorithm(NamedTuple):
    """An entry of the registry."""

    settings: type[AlgorithmConfig]
    learner: str
    """The learner's class as `module:Class`. It is text because importing it loads JAX."""


ALGORITHMS = {
    "ppo": Algorithm(PPOConfig, "podrace.algorithms.ppo:PPO"),
    "mappo": Algorithm(MAPPOConfig, "podrace.algorithms.mappo:MAPPO"),
    "poca": Algorithm(POCAConfig, "podrace.algorithms.mappo:POCA"),
    "impala": Algorithm(ImpalaConfig, "podrace.algorithms.impala:Impala"),
    "a2c": Algorithm(A2CConfig, "podrace.algorithms.a2c:A2C"),
    "pg": Algorithm(PGConfig, "podrace.algorithms.pg:PolicyGradient"),
    "sac": Algorithm(SACConfig, "podrace.algorithms.sac.learner:SAC"),
    "fast_sac": Algorithm(FastSACConfig, "podrace.algorithms.sac.learner:FastSAC"),
    "dqn": Algorithm(DQNConfig, "podrace.algorithms.dqn:DQN"),
}


def traits_of(settings: AlgorithmConfig) -> Traits:
    """Return the traits of the algorithm that has these settings."""
    traits = settings._traits()
    if settings.name in ALGORITHMS and type(settings) is ALGORITHMS[settings.name].settings:
        return traits
    # This is a user's learner, which may store any critic and may have added any setting.
    named = {name: getattr(settings, name, None) for name in _TRAITS_BY_NAME}
    declared: dict[str, Any] = {name: value for name, value in named.items() if value is not None}
    return traits._replace(critic="unknown", replays=hasattr(settings, "replay_size"), **declared)
