"""Judges from one role's returns whether a policy that has stopped exploring was right to stop."""

import math
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from podrace.core.spaces import Array
from podrace.core.transitions import Episodes

_WINDOW_EPISODES = 16


class _Episode(NamedTuple):
    total_reward: float
    length: int
    rounds_waited: int
    """The rounds between the last one that had episodes, and this episode's."""


class SolvedDetector:
    """A task counts as solved if the return has risen, and is now near the best episode's.

    The true optimum is unknown. So a policy that has never seen a better episode than its own
    counts as a solution too, if it has improved.
    """

    def __init__(self, saved: Any = None) -> None:
        """`saved` is what `to_json` returned before a resume."""
        lowest_mean, best_return, shortest, longest = saved or (math.inf, -math.inf, math.inf, 0)
        self._lowest_mean: float = lowest_mean
        self._best_return: float = best_return
        self._shortest: float = shortest
        self._longest: int = longest
        self._recent: deque[_Episode] = deque(maxlen=_WINDOW_EPISODES)
        self._mean = self._deviation = 0.0
        self._rounds_without_episode = 0
        self._pays_same_penalty = False

    def add_round(self, rewards: Array) -> None:
        """Count a round, given its lowest and highest reward."""
        self._rounds_without_episode += 1
        self._pays_same_penalty = bool(rewards.min() == rewards.max() < 0)

    def add_episodes(self, episodes: Episodes) -> None:
        returns = episodes.total_reward.clip(-1e100, 1e100)
        latest = slice(-_WINDOW_EPISODES, None)
        self._recent.extend(
            _Episode(total_reward, length, self._rounds_without_episode)
            for total_reward, length in zip(
                returns[latest].tolist(), episodes.length[latest].tolist(), strict=True
            )
        )
        self._rounds_without_episode = 0
        self._best_return = max(self._best_return, float(returns.max()))
        self._shortest = min(self._shortest, int(episodes.length.min()))
        self._longest = max(self._longest, int(episodes.length.max()))
        if len(returns) < _WINDOW_EPISODES:
            returns = np.array([episode.total_reward for episode in self._recent])
        self._mean, self._deviation = float(returns.mean()), float(returns.std())
        self._lowest_mean = min(self._lowest_mean, self._mean)

    def is_solved(self, has_one_action: bool) -> bool:
        """With one action for all observations, the returns' spread counts as the task's own."""
        if not self._recent or self._episodes_have_stopped() or self._waits_for_time_limit():
            return False
        gain = self._mean - self._lowest_mean
        if gain <= max(2 * self._deviation, 1e-6 * abs(self._mean)):
            return False
        shortfall = self._best_return - self._mean
        luck = 4 * self._deviation
        if has_one_action and shortfall <= luck:
            return True
        # After a very bad start any return is a large gain, so the best one gives a scale too.
        return shortfall <= min(0.1 * gain, luck + 0.5 * abs(self._best_return) + 0.001 * gain)

    def forget(self) -> None:
        """The task has changed. The earlier low still shows what has been learned."""
        self._best_return = -math.inf
        self._shortest = math.inf
        self._longest = 0
        self._recent.clear()

    def to_json(self) -> Any:
        state = self._lowest_mean, self._best_return, self._shortest, self._longest
        return state if all(map(math.isfinite, state)) else None

    def _episodes_have_stopped(self) -> bool:
        usual_wait = max(episode.rounds_waited for episode in self._recent)
        return self._rounds_without_episode > 2 * usual_wait

    def _waits_for_time_limit(self) -> bool:
        """Whether it pays a penalty for each step until the end, though episodes can end sooner."""
        runs_to_limit = all(episode.length == self._longest for episode in self._recent)
        return self._pays_same_penalty and runs_to_limit and self._shortest < self._longest
