"""The alarms that look at the returns of one role's finished episodes."""

import math
from collections import Counter, deque
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from podrace.core.spaces import Array
from podrace.core.transitions import Episodes
from podrace.core.validation import BROKEN_RESET_ADVICE, describe_broken_reset, reset_looks_broken

_COLLAPSE_ADVICE = (
    "An update may have gone too far: lower algorithm.learning_rate. Or the env changed."
)
_COLLAPSE_TO_ZERO_ADVICE = (
    "Every return is exactly 0, so see first whether the env still pays. If it does, lower "
    "algorithm.learning_rate."
)


class Alarm(NamedTuple):
    """A sign of trouble in a run."""

    kind: str
    """Its key in the `alarms` settings."""
    observation: str
    cause: str
    """The likely cause, and what to do about it."""
    since: int = 0
    """The last env step at which all was well, or 0 if none is known."""


def _clip_for_squaring(returns: Array) -> Array:
    return returns.clip(-1e100, 1e100)


class _ReturnStats(NamedTuple):
    """The sums that give the mean and the variance of some returns."""

    size: float
    total: float
    sum_of_squares: float

    @classmethod
    def from_returns(cls, returns: Array) -> Self:
        returns = _clip_for_squaring(returns)
        return cls(len(returns), float(returns.sum()), float(returns @ returns))

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        return cls(
            size=sum(part.size for part in parts),
            total=sum(part.total for part in parts),
            sum_of_squares=sum(part.sum_of_squares for part in parts),
        )

    @property
    def mean(self) -> float:
        return self.total / self.size

    @property
    def variance(self) -> float:
        return max(0.0, self.sum_of_squares / self.size - self.mean**2)

    def is_far_from(self, other: Self, deviations: float = 2.0) -> bool:
        """Whether the means differ by so many standard deviations, and by at least 5%."""
        gap = abs(self.mean - other.mean)
        deviation = math.sqrt((self.variance + other.variance) / 2)
        return gap > max(deviations * deviation, 0.05 * abs(other.mean), 1e-9)


class CollapseDetector:
    """Notices when the return loses most of what it had gained, and stays down."""

    _WINDOW_EPISODES = 16
    _LOST_SHARE = 0.7
    _STANDARD_ERRORS = 4.3
    """The peak is the luckiest of many windows, so a fall from it must be this significant."""
    _UPDATES_DOWN = 10

    def __init__(self, envs: int, saved: Any = None) -> None:
        self._envs_without_episode = set(range(envs))
        self._max_skipped_episodes = 10 * envs
        self._skipped_episodes = 0
        self._window: deque[_ReturnStats] = deque()
        peak, floor, last_good_step = saved or (None, None, 0)
        self._peak = _ReturnStats._make(peak) if peak else None
        self._floor: float = math.inf if floor is None else floor
        """The lowest mean before the peak."""
        self._lowest_mean = self._floor
        self._last_good_step: int = last_good_step
        self._fell_at_update: int | None = None

    def add(self, episodes: Episodes, env_steps: int, updates: int) -> Alarm | None:
        recent = self._update_window(episodes)
        if recent is None:
            return None
        self._lowest_mean = min(self._lowest_mean, recent.mean)
        if self._peak is None or recent.mean >= self._peak.mean:
            self._peak = recent
            self._floor = self._lowest_mean
        if not self._has_fallen(recent, self._peak):
            self._fell_at_update = None
            self._last_good_step = env_steps
            return None
        if self._fell_at_update is None:
            self._fell_at_update = updates
        updates_down = updates - self._fell_at_update
        if updates_down < self._UPDATES_DOWN:
            return None
        return Alarm(
            "collapse",
            f"The return has fallen from {self._peak.mean:,.4g} to {recent.mean:,.4g}, and stayed "
            f"down for {updates_down} updates.",
            _COLLAPSE_ADVICE if recent.sum_of_squares else _COLLAPSE_TO_ZERO_ADVICE,
            self._last_good_step,
        )

    def to_json(self) -> Any:
        return self._peak, self._floor if self._peak else None, self._last_good_step

    def _update_window(self, episodes: Episodes) -> _ReturnStats | None:
        """Add the episodes, and return the recent returns if there are enough to judge."""
        if self._envs_without_episode and self._skipped_episodes < self._max_skipped_episodes:
            # The shortest episodes end first, so the earliest returns are not typical.
            self._skipped_episodes += len(episodes)
            self._envs_without_episode.difference_update(episodes.env.tolist())
            return None
        window = self._window
        window.append(_ReturnStats.from_returns(episodes.total_reward))
        while sum(part.size for part in window) - window[0].size >= self._WINDOW_EPISODES:
            window.popleft()
        recent = _ReturnStats.merge(window)
        return recent if recent.size >= self._WINDOW_EPISODES else None

    def _has_fallen(self, recent: _ReturnStats, peak: _ReturnStats) -> bool:
        lost_most = peak.mean - recent.mean > self._LOST_SHARE * (peak.mean - self._floor)
        deviations = max(1.0, self._STANDARD_ERRORS * math.sqrt(1 / recent.size + 1 / peak.size))
        return lost_most and recent.is_far_from(peak, deviations)


class BrokenResetDetector:
    """Compares each agent's first episode with its next few, before learning can explain a gap."""

    _LATER_EPISODES_WITH_FEW_ENVS = 24
    """With only one or two envs, a lucky first episode could look like a broken reset."""

    def __init__(self, envs: int) -> None:
        self._first_needed = min(envs, 64)
        if envs < 3:
            self._later_needed = self._LATER_EPISODES_WITH_FEW_ENVS
            self._episodes_per_agent = 1 + self._later_needed // envs
        else:
            self._later_needed = 6
            self._episodes_per_agent = 3
        self._episode_counts: Counter[tuple[int, int]] = Counter()
        self._first_returns: list[float] = []
        self._later_returns: list[float] = []
        self._done = False

    def add(self, episodes: Episodes) -> Alarm | None:
        if self._done:
            return None
        first = self._first_returns
        later = self._later_returns
        agents = zip(episodes.env.tolist(), episodes.slot.tolist(), strict=True)
        for agent, episode_return in zip(agents, episodes.total_reward.tolist(), strict=True):
            self._episode_counts[agent] += 1
            if self._episode_counts[agent] == 1:
                first.append(episode_return)
            elif self._episode_counts[agent] <= self._episodes_per_agent:
                later.append(episode_return)
        if len(first) < self._first_needed or len(later) < max(len(first), self._later_needed):
            return None
        self._done = True
        if not reset_looks_broken(first, later):
            return None
        return Alarm("suspect_reset", describe_broken_reset(first, later), BROKEN_RESET_ADVICE)


class OddWorkerDetector:
    """Notices when one worker's returns differ from the others' in two windows in a row."""

    _WINDOW_EPISODES = 16
    """A window ends when every worker has finished this many episodes."""

    def __init__(self, worker_envs: Sequence[range]) -> None:
        self._worker_envs = worker_envs
        self._first_envs = np.array([envs.start for envs in worker_envs])
        self._power_sums = np.zeros((3, len(worker_envs)))
        """Each worker's sums of its returns to the powers 0, 1 and 2."""
        self._suspect: int | None = None

    def add(self, episodes: Episodes) -> Alarm | None:
        stats = self._update_window(episodes)
        if stats is None:
            return None
        odd = _most_unusual(stats)
        others = _ReturnStats.merge(stats[:odd] + stats[odd + 1 :])
        previous_suspect = self._suspect
        self._suspect = odd if stats[odd].is_far_from(others) else None
        if self._suspect is None or previous_suspect != odd:
            return None
        envs = self._worker_envs[odd]
        return Alarm(
            "odd_worker",
            f"Worker {odd}, with envs {envs.start} to {envs[-1]}, returns "
            f"{stats[odd].mean:,.4g} where the rest return {others.mean:,.4g}.",
            "Its process may lack something that the others have, such as a licence, port or file.",
        )

    def _update_window(self, episodes: Episodes) -> list[_ReturnStats] | None:
        """Add the episodes, and return each worker's returns if they complete a window."""
        workers = np.searchsorted(self._first_envs, episodes.env, side="right") - 1
        returns = _clip_for_squaring(episodes.total_reward)
        for power, sums in enumerate(self._power_sums):
            sums += np.bincount(workers, weights=returns**power, minlength=len(sums))
        if self._power_sums[0].min() < self._WINDOW_EPISODES:
            return None
        stats = [_ReturnStats._make(column) for column in self._power_sums.T.tolist()]
        self._power_sums[:] = 0
        return stats


def _most_unusual(stats: Sequence[_ReturnStats]) -> int:
    """Return the index of the mean that is farthest from the median, or the lower of only two."""
    means = [worker.mean for worker in stats]
    if len(means) == 2:
        return 1 if means[1] < means[0] else 0
    median = float(np.median(means))
    return max(range(len(means)), key=lambda worker: abs(means[worker] - median))
