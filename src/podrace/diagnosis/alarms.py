"""Watches a run for signs that it is not learning, or is learning wrongly."""

import math
import statistics
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from podrace.config.traits import Traits
from podrace.core.actions import ActionDecoder
from podrace.core.spaces import Array, RoleSpec
from podrace.core.transitions import Episodes
from podrace.diagnosis.return_alarms import (
    Alarm,
    BrokenResetDetector,
    CollapseDetector,
    OddWorkerDetector,
)
from podrace.diagnosis.solved import SolvedDetector

_ON_POLICY = Traits()
_MIN_STEPS_WITHOUT_EPISODE = 5000
_TRANSITIONS_PER_REPLAY_UPDATE = 2048
"""A replay learner updates all the time, so this many transitions count as one update."""
_MAX_LAG_UPDATES = 8
"""The decoupled objective is known to hold up to about here (arXiv:2110.00641)."""
_NARROW_NORMAL_ENTROPY = 0.5 * math.log(2 * math.pi * math.e * 0.01**2)
"""The entropy of a normal distribution whose standard deviation is 0.01."""


class _Streak:
    """Counts the consecutive updates in which a condition has held."""

    def __init__(self, needed: int) -> None:
        self._needed = needed
        self.length = 0
        self.since = 0
        """The last env step at which the condition did not hold."""

    def add(self, holds: bool, env_steps: int) -> bool:
        """Count an update, and return whether the streak is long enough for an alarm."""
        if holds:
            self.length += 1
        else:
            self.length = 0
            self.since = env_steps
        return self.length >= self._needed


class _ConstantTracker:
    """Notices whether the rows that it is given ever differ."""

    def __init__(self) -> None:
        self.value: Array | None = None
        self._varied = False

    def add(self, rows: Array) -> None:
        if self.value is None:
            self.value = rows[0].copy()
        self._varied = self._varied or bool((rows != self.value).any())

    def check(self) -> bool:
        """Return whether all rows have been equal. If they have not, start again."""
        if not self._varied:
            return True
        self._varied = False
        self.value = None
        return False


class RoleMonitor:
    """Raises the alarms about one role's experience and updates.

    Args:
        worker_envs: The env indices of each worker.
        has_learning_opponents: If so, a falling or uneven return is not a fault.
        saved: What `to_json` returned before a resume, or None.
        traits: Those of the role's algorithm.
    """

    def __init__(
        self,
        spec: RoleSpec,
        envs: int,
        worker_envs: Sequence[range],
        has_learning_opponents: bool,
        saved: Any,
        *,
        traits: Traits = _ON_POLICY,
    ) -> None:
        self._envs = envs
        self._has_learning_opponents = has_learning_opponents
        self._traits = traits
        self._rounds = 0
        self._updates = 0
        self._transitions_since_update = 0

        self._broken_reset: BrokenResetDetector | None = BrokenResetDetector(envs)
        if not isinstance(saved, dict):  # Earlier checkpoints hold only the collapse detector.
            saved = {"collapse": saved, "solved": None}
        self._collapse = CollapseDetector(envs, saved["collapse"])
        self._solved = SolvedDetector(saved["solved"])
        self._odd_worker = OddWorkerDetector(worker_envs) if len(worker_envs) > 1 else None

        self._rewards = _ConstantTracker()
        self._returns = _ConstantTracker()
        self._reward_has_varied = False
        self._best_return = -math.inf
        self._episodes_with_constant_reward = 0
        self._constant_reward = _Streak(20)

        self._decode_actions = ActionDecoder(spec)
        self._actions = _ConstantTracker()
        self._constant_actions = _Streak(10)

        max_discrete_entropy = sum(map(math.log, spec.choices))
        self._min_entropy = 0.01 * max_discrete_entropy + spec.continuous * _NARROW_NORMAL_ENTROPY
        self._low_entropy = _Streak(10)

        self._recent_kls: deque[float] = deque(maxlen=20)
        self._last_update_step = 0

        self._first_update: float | None = None
        self._stale_data = _Streak(5)
        self._goal_rewards_differ = _Streak(2)

    def add_transitions(self, count: int, rewards: Array, actions: Array) -> None:
        """Count a round's transitions, given their lowest and highest reward and some actions."""
        self._rounds += 1
        self._transitions_since_update += count
        self._rewards.add(rewards)
        self._solved.add_round(rewards)
        parts = self._decode_actions(actions).values()
        self._actions.add(np.hstack([part.reshape(len(part), -1) for part in parts]))

    def add_episodes(self, episodes: Episodes, env_steps: int) -> Iterator[Alarm]:
        """Check a round's episodes. `env_steps` is how far the weights that played had trained."""
        self._returns.add(episodes.total_reward)
        self._episodes_with_constant_reward += len(episodes)
        self._best_return = max(self._best_return, float(episodes.total_reward.max()))
        if self._broken_reset and (alarm := self._broken_reset.add(episodes)):
            yield alarm
        if self._has_learning_opponents:
            return
        self._solved.add_episodes(episodes)
        if alarm := self._collapse.add(episodes, env_steps, self._updates):
            yield alarm
        if self._odd_worker and (alarm := self._odd_worker.add(episodes)):
            yield alarm

    def learned(self, metrics: Mapping[str, float], env_steps: int) -> Iterator[Alarm]:
        """Check an update's metrics, and the experience since the previous update."""
        too_few = self._transitions_since_update < _TRANSITIONS_PER_REPLAY_UPDATE
        if self._traits.replays and too_few:
            return
        self._updates += 1
        self._transitions_since_update = 0
        yield from self._check_rewards(env_steps)
        yield from self._check_exploration(metrics.get("entropy", math.inf), env_steps)
        yield from self._check_kl(metrics.get("kl", 0.0), env_steps)
        yield from self._check_lag(metrics, env_steps)
        yield from self._check_goal_rewards(metrics.get("goal_reward_mismatch", 0.0), env_steps)

    def forget(self) -> None:
        """Forget the earlier returns, because the task has changed."""
        self._broken_reset = None
        self._collapse = CollapseDetector(self._envs)
        self._solved.forget()
        self._best_return = -math.inf

    def to_json(self) -> Any:
        return {"collapse": self._collapse.to_json(), "solved": self._solved.to_json()}

    def _check_rewards(self, env_steps: int) -> Iterator[Alarm]:
        """Look for a reward that never changes.

        Equal rewards still teach if the episodes' lengths differ, so the returns must be equal
        too. A return that stays at its best after it has varied means that the task is solved.
        """
        rewards_are_constant = self._rewards.check()
        returns_are_constant = self._returns.check()
        is_constant = rewards_are_constant and returns_are_constant
        if not is_constant:
            self._reward_has_varied = True
            self._episodes_with_constant_reward = 0
        constant_return = self._returns.value
        may_be_solved = self._reward_has_varied and (
            self._has_learning_opponents
            or constant_return is None
            or constant_return >= self._best_return
        )
        streak = self._constant_reward
        has_lasted = streak.add(is_constant and not may_be_solved, env_steps)
        if not has_lasted or self._episodes_with_constant_reward < 3 * self._envs:
            return
        if self._reward_has_varied:
            cause = (
                "It used to vary. If the actions still do, look for state that survives a reset."
            )
        else:
            cause = "There is nothing to learn from: the reward is not connected, or never found."
        observation = f"Every reward has been {self._rewards.value:g} for {streak.length} updates."
        yield Alarm("constant_reward", observation, cause, streak.since)

    def _check_exploration(self, entropy: float, env_steps: int) -> Iterator[Alarm]:
        """Look for a policy that has stopped exploring before it has solved its task."""
        has_one_action = self._actions.check()
        is_unsolved = not self._solved.is_solved(has_one_action)
        streak = self._constant_actions
        if streak.add(has_one_action and is_unsolved, env_steps):
            yield Alarm(
                "constant_actions",
                f"The policy has taken one and the same action for {streak.length} updates.",
                "Unless that one is always best, check the observations and the reward's scale.",
                streak.since,
            )
        if self._low_entropy.add(entropy < self._min_entropy and is_unsolved, env_steps):
            yield Alarm(
                "entropy_gone",
                f"The policy has stopped exploring: its entropy is {entropy:.2g}.",
                f"Unless the task is solved, raise algorithm.{self._traits.exploration_settings}.",
                self._low_entropy.since,
            )

    def _check_kl(self, kl: float, env_steps: int) -> Iterator[Alarm]:
        usual_kl = statistics.median(self._recent_kls or [0.0])
        if kl > min(2.0, max(0.5, 10 * usual_kl)):
            yield Alarm(
                "kl_spike",
                f"One update moved the policy by a KL of {kl:.2g}.",
                "Look for an outlying reward or observation, or lower algorithm.learning_rate.",
                self._last_update_step,
            )
        self._recent_kls.append(kl)
        self._last_update_step = env_steps

    def _check_goal_rewards(self, mismatch: float, env_steps: int) -> Iterator[Alarm]:
        if self._goal_rewards_differ.add(mismatch > 0.05, env_steps):
            yield Alarm(
                "goal_reward",
                f"{mismatch:.0%} of the env's rewards differ from what its compute_reward gives.",
                "Hindsight replay is right only if the difference does not depend on the goal. If "
                "a wrapper changes the rewards or the goals, give it a compute_reward too, or set "
                "algorithm.hindsight to false.",
                self._goal_rewards_differ.since,
            )

    def _check_lag(self, metrics: Mapping[str, float], env_steps: int) -> Iterator[Alarm]:
        # The metric counts rounds, but a role may update several times in one, or once in many.
        latest_update = metrics.get("updates", self._updates)
        self._first_update = self._first_update or latest_update
        updates = latest_update - self._first_update + 1
        lag = metrics.get("lag", 0.0) * updates / max(self._rounds, 1)
        drift = metrics.get("behaviour_kl", 0.0)
        if self._stale_data.add(lag > _MAX_LAG_UPDATES or (lag >= 0.9 and drift > 0.2), env_steps):
            yield Alarm(
                "stale_weights",
                f"The data is {lag:.1f} updates old, and a KL of {drift:.2g} from the policy.",
                "Lower rollout.lag or rollout.max_lag, or algorithm.learning_rate.",
                self._stale_data.since,
            )


class NoEpisodesDetector:
    """Notices when no episode of any role has ended for far longer than ever before."""

    def __init__(self, envs: int, env_steps: int) -> None:
        self._envs = envs
        self._last_end_step = env_steps
        self._longest_gap = 0
        self._any_ended = False

    def add(self, ended: bool, env_steps: int) -> Alarm | None:
        """Count a round, in which an episode has `ended` or not."""
        gap = (env_steps - self._last_end_step) // self._envs
        if ended:
            self._last_end_step = env_steps
            self._longest_gap = max(self._longest_gap, gap)
            self._any_ended = True
            return None
        if gap <= max(_MIN_STEPS_WITHOUT_EPISODE, 10 * self._longest_gap):
            return None
        return Alarm(
            "no_episodes",
            f"No episode has finished in {gap:,} steps of each env.",
            "The env may be stuck, or have no time limit: set env.max_episode_steps.",
            self._last_end_step if self._any_ended else 0,
        )
