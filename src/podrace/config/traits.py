"""What the rest of podrace may know about an algorithm without knowing which one it is."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from podrace.config.signals import CloningConfig, GAILConfig, SignalConfig

CriticKind = Literal["none", "state_value", "team_value", "action_value", "unknown"]
TeamMode = Literal["observed", "pooled"] | None

_LARGEST_ON_POLICY_SHARE = 0.8
"""A policy gradient learns only from the noise that is new, so there must be some."""


class Traits(NamedTuple):
    """The facts that an algorithm's settings declare. Read them with `traits_of(settings)`."""

    critic: CriticKind = "unknown"
    """The kind of critic in its checkpoints. It is unknown for a user's own learner."""
    team: TeamMode = None
    """Whether the learner is told about teammates. See `podrace.core.teammates`."""
    max_teammates: int | None = None
    multi_host: bool = False
    """Whether the settings allow several learner hosts. See also `works_across_hosts`."""
    reward_scale: float = 1.0
    default_envs: int = 16
    borrows_network: bool = True
    """Whether it takes the network from an env's recipe for another algorithm."""
    q_values: bool = False
    """Whether the actor's outputs are the values of its choices."""
    exploration_settings: str = "entropy_coef"
    """What a user raises to explore more."""

    held_noise_steps: int = 1
    """The most steps for which an agent keeps its exploration noise."""
    held_noise_share: float | Literal["auto"] = "auto"

    batch_size: int | None = None
    """Transitions in one update. None means one round's."""
    minibatch_size: int | None = None
    """Transitions in one gradient step. None means the whole batch."""
    epochs: int = 1
    horizon: int | None = None
    """How many steps a return looks ahead. None means to the end of the round."""
    per_dimension: bool = False
    """Whether each action dimension has a probability ratio of its own."""
    clip_baseline: bool = False

    replays: bool = False
    """Whether it learns from a replay buffer."""
    replay_rows: int = 0
    """The observations for which podrace's own replay buffer needs memory."""
    saves_replay: bool = False
    updates_per_transition: float = 0.0
    """Gradient steps for each new transition. It is 0 without a replay buffer."""
    signal_updates_per_transition: float | None = None
    """The same for the reward signals' networks, if it differs."""
    actor_every: int | None = 1
    """The actor learns in one gradient step out of this many. None means that it is the critic."""
    n_step: int = 1
    """How many steps' rewards a replayed target sums."""
    normalize_returns: bool = False
    hindsight: bool | Literal["auto"] = False
    hindsight_share: float = 0.0
    network_copies: int = 1
    """How many times the actor's and critic's weights are held, as for target networks."""

    signals: Mapping[str, SignalConfig] = {}
    """The reward signals that are on, by name. The env's own reward is not among them."""
    cloning: CloningConfig | None = None

    @property
    def passes_per_transition(self) -> float:
        """The arithmetic of learning from one transition, in forward passes of actor and critic."""
        if not self.replay_rows:
            return 1 + 3 * self.epochs
        rows = self.updates_per_transition * (self.minibatch_size or 1)
        return rows * replayed_passes(self.actor_every)

    def gradient_steps_per_transition(self, round_transitions: int) -> float:
        if self.replays:
            return self.updates_per_transition
        batch_size = self.batch_size or round_transitions
        return self.epochs / min(self.minibatch_size or batch_size, batch_size)

    def held_share(self, continuous: int) -> float:
        """Return the share of the variance that is held, given the number of continuous actions."""
        share = 1 / max(continuous, 1) if self.held_noise_share == "auto" else self.held_noise_share
        return share if self.replays else min(share, _LARGEST_ON_POLICY_SHARE)

    def holds_noise(self, continuous: int) -> bool:
        """A policy gradient cannot hold the noise of discrete choices."""
        return self.held_noise_steps > 1 and (self.replays or continuous > 0)

    def records_noise(self, continuous: int) -> bool:
        """Whether the learner needs the held noise, to know each action's probability."""
        return self.holds_noise(continuous) and not self.replays

    def scales_rewards(self, atoms: int | None) -> bool:
        """Whether a replay learner divides rewards by a running scale, given `network.atoms`."""
        return self.normalize_returns or (atoms is not None and self.critic == "action_value")

    def sums_rewards(self, atoms: int | None) -> bool:
        """Whether the signals' rewards are added to the env's, and so share its discount."""
        return self.q_values or self.scales_rewards(atoms)

    @property
    def demo_paths(self) -> dict[str, str]:
        """The path of the demonstrations, for each section that names some."""
        paths = {
            name: signal.demos
            for name, signal in self.signals.items()
            if isinstance(signal, GAILConfig)
        }
        if self.cloning:
            paths["cloning"] = self.cloning.demos
        return paths


def replayed_passes(actor_every: int | None) -> float:
    """Return the arithmetic on one replayed row, in forward passes of the actor and one critic.

    The count is SAC's, and is the estimate for a user's replay learner. DQN has no actor step.
    """
    return 2.5 if actor_every is None else (9 + 7 / actor_every) / 2
