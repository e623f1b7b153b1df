"""A learner's returns over its life, in a bounded form, and whether they are still rising."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from podrace.core.spaces import Array

_MOST_BINS = 256
_WINDOWS = 12
_RECENT_EPISODES = 10
_LEAST_SHARE_OF_GAP = 0.05
"""A gain counts if it closes this much of the distance to the target."""
_LEAST_SHARE_OF_GAIN = 0.02
"""With no target, it counts if it adds this much to the gain so far."""
_LARGEST_RETURN = 1e100

Trend = Literal["rising", "flat", "unclear"]


class Mean(NamedTuple):
    value: float
    error: float
    """The standard error."""


class _Bin(NamedTuple):
    """Sums over the episodes that ended up to `env_steps`, since the bin before."""

    env_steps: int
    episodes: int
    total: float
    squares: float
    length: int


class ReturnCurve:
    def __init__(self, first_step: int = 0) -> None:
        self.first_step = first_step
        self.episodes = 0
        self.lowest, self.highest = math.inf, -math.inf
        self.longest = 0
        self._bins: list[_Bin] = []

    def add(self, env_steps: int, returns: Array, lengths: Array) -> None:
        returns = returns.astype(float).clip(-_LARGEST_RETURN, _LARGEST_RETURN)
        self.episodes += len(returns)
        self.lowest = min(self.lowest, float(returns.min()))
        self.highest = max(self.highest, float(returns.max()))
        self.longest = max(self.longest, int(lengths.max()))
        sums = float(returns.sum()), float(returns @ returns), int(lengths.sum())
        self._bins.append(_Bin(env_steps, len(returns), *sums))
        if len(self._bins) > _MOST_BINS:
            self._coarsen(env_steps)

    @property
    def never_varied(self) -> bool:
        return self.episodes > 1 and math.isclose(self.lowest, self.highest, abs_tol=1e-9)

    @property
    def first(self) -> Mean:
        return _mean(_enough(self._bins))

    @property
    def recent(self) -> Mean:
        return _mean(_enough(self._bins[::-1]))

    @property
    def recent_length(self) -> float:
        joined = _join(_enough(self._bins[::-1]))
        return joined.length / joined.episodes

    def best(self, env_steps: int) -> Mean:
        """Return the highest mean of a twelfth of the curve."""
        return max(self._window_means(env_steps).values(), default=self.recent)

    def trend(self, env_steps: int, target: float | None, late_share: float = 0.5) -> Trend:
        """Say whether the last `late_share` of the curve has beaten the best before it."""
        means = self._window_means(env_steps)
        split = round(_WINDOWS * (1 - late_share))
        early = [mean for index, mean in means.items() if index < split]
        late = [mean for index, mean in means.items() if index >= split]
        if not early or not late:
            return "unclear"
        before, after = max(early), max(late)
        if target is not None and target > after.value:
            least = _LEAST_SHARE_OF_GAP * (target - after.value)
        else:
            least = _LEAST_SHARE_OF_GAIN * abs(after.value - self.first.value)
        gain, error = after.value - before.value, math.hypot(before.error, after.error)
        if gain > max(least, 2 * error, 1e-9):
            return "rising"
        return "flat" if gain <= max(least, 1.5 * error, 1e-9) else "unclear"

    def to_json(self) -> dict[str, Any]:
        extremes = [self.lowest, self.highest, self.longest] if self.episodes else None
        return {"first_step": self.first_step, "extremes": extremes, "bins": list(self._bins)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "ReturnCurve":
        curve = cls(data["first_step"])
        curve._bins = [_Bin(*values) for values in data["bins"]]
        curve.episodes = sum(part.episodes for part in curve._bins)
        if data["extremes"]:
            curve.lowest, curve.highest, curve.longest = data["extremes"]
        return curve

    def _split(self, env_steps: int, parts: int) -> dict[int, list[_Bin]]:
        span = max(1, env_steps - self.first_step)
        groups: dict[int, list[_Bin]] = {}
        for part in self._bins:
            index = (part.env_steps - self.first_step - 1) * parts // span
            groups.setdefault(index, []).append(part)
        return groups

    def _window_means(self, env_steps: int) -> dict[int, Mean]:
        """A window with too few episodes for a standard error joins the next."""
        means: dict[int, Mean] = {}
        waiting: list[_Bin] = []
        for index, bins in self._split(env_steps, _WINDOWS).items():
            waiting += bins
            if sum(part.episodes for part in waiting) >= 3:
                means[index], waiting = _mean(waiting), []
        return means

    def _coarsen(self, env_steps: int) -> None:
        """Keep the first episodes and the last ones apart, and join the rest by their steps."""
        first, last = _enough(self._bins), self._bins[-_RECENT_EPISODES:]
        self._bins = self._bins[len(first) : -_RECENT_EPISODES]
        middle = [_join(bins) for bins in self._split(env_steps, _MOST_BINS // 2).values()]
        self._bins = [_join(first), *middle, *last]


def mean_of(values: Sequence[float]) -> Mean:
    error = np.std(values, ddof=1) / math.sqrt(len(values)) if len(values) > 1 else 0.0
    return Mean(float(np.mean(values)), float(error))


def _enough(bins: Sequence[_Bin]) -> Sequence[_Bin]:
    """Return the first of these bins, until they hold enough episodes for a mean."""
    counts = np.cumsum([part.episodes for part in bins[:_RECENT_EPISODES]])
    return bins[: int(np.searchsorted(counts, _RECENT_EPISODES)) + 1]


def _join(bins: Sequence[_Bin]) -> _Bin:
    steps, *sums = zip(*bins, strict=True)
    return _Bin(max(steps), *map(sum, sums))


def _mean(bins: Sequence[_Bin]) -> Mean:
    joined = _join(bins)
    mean = joined.total / joined.episodes
    variance = max(0.0, joined.squares / joined.episodes - mean**2)
    return Mean(mean, math.sqrt(variance / max(1, joined.episodes - 1)))
