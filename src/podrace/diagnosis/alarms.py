"""Watches a run for the signs that it is not learning, or is learning wrongly."""

import math
import statistics
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from podrace.core.actions import ActionDecoder
from podrace.core.spaces import Array, RoleSpec
from podrace.core.transitions import Episodes, Transitions
from podrace.diagnosis.return_alarms import Alarm, Collapse, OddWorker, SuspectReset

_QUIET_STEPS = 5000
_REPLAYED_UPDATE = 2048
"""A learner with a replay updates all the time, so this many transitions count as one update."""
_STALEST_UPDATES = 8
"""The decoupled objective is known to hold up to about here (arXiv:2110.00641)."""
_NARROW_NORMAL = 0.5 * math.log(2 * math.pi * math.e * 0.01**2)
"""The entropy at a deviation of 0.01."""


class _Streak:
    """Counts the updates for which something has held."""

    def __init__(self, needed: int) -> None:
        self._needed, self.length, self.since = needed, 0, 0

    def add(self, holds: bool, env_steps: int) -> bool:
        self.length, self.since = (self.length + 1, self.since) if holds else (0, env_steps)
        return self.length >= self._needed


class _Sameness:
    """Notices whether rows ever differ."""

    def __init__(self) -> None:
        self.value: Array | None = None
        self._varied = False

    def add(self, rows: Array) -> None:
        self.value = rows[0].copy() if self.value is None else self.value
        self._varied = self._varied or bool((rows != self.value).any())

    def constant(self) -> bool:
        """Return whether all rows have been the same since this was last false."""
        varied, self._varied = self._varied, False
        self.value = None if varied else self.value
        return not varied


class RoleWatch:
    """Against `rivals` that learn too, a falling return is no fault."""

    def __init__(
        self,
        spec: RoleSpec,
        envs: int,
        workers: Sequence[range],
        rivals: bool,
        saved: Any,
        *,
        replays: bool = False,
    ) -> None:
        self._replays, self._unjudged = replays, 0
        self._decode, self._collapse = ActionDecoder(spec), Collapse(envs, saved)
        self._of_episodes: list[Collapse | SuspectReset | OddWorker] = [SuspectReset(envs)]
        self._of_episodes += [] if rivals else [self._collapse]
        self._of_episodes += [OddWorker(workers)] if len(workers) > 1 and not rivals else []
        most = sum(map(math.log, spec.choices))
        self._no_entropy = 0.01 * most + spec.continuous * _NARROW_NORMAL
        self._rewards, self._returns, self._actions = _Sameness(), _Sameness(), _Sameness()
        self._rivals, self._rewarded, self._best = rivals, False, -math.inf
        self._flat, self._fixed, self._certain, self._stale = map(_Streak, (20, 10, 10, 5))
        self._kls: deque[float] = deque(maxlen=20)
        self._updates = self._rounds = self._last_step = self._flat_episodes = 0
        self._first_update: float | None = None
        self._envs, self._enough_episodes = envs, 3 * envs

    def played(
        self, transitions: Transitions | None, episodes: Episodes | None, env_steps: int
    ) -> Iterator[Alarm]:
        """`env_steps` are those learned from by the weights that played."""
        if transitions:
            self._rounds += 1
            self._unjudged += len(transitions)
            self._rewards.add(transitions.reward)
            some = self._decode(transitions.action[:: 1 + len(transitions) // 256])
            self._actions.add(np.hstack([it.reshape(len(it), -1) for it in some.values()]))
        if episodes:
            self._returns.add(episodes.total_reward)
            self._flat_episodes += len(episodes)
            self._best = max(self._best, float(episodes.total_reward.max()))
            found = (watch.add(episodes, env_steps, self._updates) for watch in self._of_episodes)
            yield from filter(None, found)

    def learned(self, metrics: Mapping[str, float], env_steps: int) -> Iterator[Alarm]:
        if self._replays and self._unjudged < _REPLAYED_UPDATE:
            return
        self._updates, self._unjudged = self._updates + 1, 0
        yield from self._constants(env_steps)
        entropy, kl = metrics.get("entropy", math.inf), metrics.get("kl", 0.0)
        if self._certain.add(entropy < self._no_entropy, env_steps):
            setting = "discrete_entropy or continuous_entropy" if self._replays else "entropy_coef"
            yield Alarm(
                "entropy_gone",
                f"The policy has stopped exploring: its entropy is {entropy:.2g}.",
                f"Unless the task is solved, raise algorithm.{setting}.",
                self._certain.since,
            )
        usual = statistics.median(self._kls or [0.0])
        if kl > min(2.0, max(0.5, 10 * usual)):
            yield Alarm(
                "kl_spike",
                f"One update moved the policy by a KL of {kl:.2g}.",
                "Look for an outlying reward or observation, or lower algorithm.learning_rate.",
                self._last_step,
            )
        self._kls.append(kl)
        self._last_step = env_steps

        # Lag is in rounds, and a role may update several times in one, or once in many.
        count = metrics.get("updates", self._updates)
        self._first_update = self._first_update or count
        lag = metrics.get("lag", 0.0) * (count - self._first_update + 1) / max(self._rounds, 1)
        drift = metrics.get("behaviour_kl", 0.0)
        if self._stale.add(lag > _STALEST_UPDATES or (lag >= 0.9 and drift > 0.2), env_steps):
            yield Alarm(
                "stale_weights",
                f"The data is {lag:.1f} updates old, and a KL of {drift:.2g} from the policy.",
                "Lower rollout.lag or rollout.max_lag, or algorithm.learning_rate.",
                self._stale.since,
            )

    def forget(self) -> None:
        self._collapse = Collapse(self._envs, None)
        watches = (it for it in self._of_episodes if not isinstance(it, SuspectReset))
        self._of_episodes = [self._collapse if isinstance(it, Collapse) else it for it in watches]
        self._best = -math.inf

    def to_json(self) -> Any:
        return self._collapse.to_json()

    def _constants(self, env_steps: int) -> Iterator[Alarm]:
        """Equal rewards still teach through an episode's length, and a solved task has its best."""
        same = self._rewards.constant() & self._returns.constant()
        self._rewarded |= not same
        value = self._returns.value
        settled = self._rewarded and (self._rivals or value is None or value >= self._best)
        self._flat_episodes *= same
        flat = self._flat.add(same and not settled, env_steps)
        if flat and self._flat_episodes >= self._enough_episodes:
            yield Alarm(
                "constant_reward",
                f"Every reward has been {self._rewards.value:g} for {self._flat.length} updates.",
                "It used to vary. If the actions still do, look for state that survives a reset."
                if self._rewarded
                else "There is nothing to learn from: the reward is not connected, or never found.",
                self._flat.since,
            )
        if self._fixed.add(self._actions.constant(), env_steps):
            yield Alarm(
                "constant_actions",
                f"The policy has taken one and the same action for {self._fixed.length} updates.",
                "Unless that one is always best, check the observations and the reward's scale.",
                self._fixed.since,
            )


class EpisodeWatch:
    """No episode of any role ends for far longer than ever before."""

    def __init__(self, envs: int, env_steps: int) -> None:
        self._envs, self._last, self._longest, self._ended = envs, env_steps, 0, False

    def add(self, ended: bool, env_steps: int) -> Alarm | None:
        quiet = (env_steps - self._last) // self._envs
        if ended:
            self._last, self._longest, self._ended = env_steps, max(self._longest, quiet), True
        if ended or quiet <= max(_QUIET_STEPS, 10 * self._longest):
            return None
        return Alarm(
            "no_episodes",
            f"No episode has finished in {quiet:,} steps of each env.",
            "The env may be stuck, or have no time limit: set env.max_episode_steps.",
            self._last * self._ended,
        )
