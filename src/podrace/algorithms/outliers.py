"""Keeps a few wild values, such as a sensor's 9999, out of a learner's running statistics.

A value is an outlier if a wide gap separates it from all that its feature has shown before. A long
tail has no such gap. Outliers that keep coming are a change of scale, and are then accepted.

An outlying observation is clipped, which the networks would do anyway. An outlying reward is
learned from in full, and is only left out of the scale of the critic's outputs.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from podrace.core.spaces import Array, Leaf
from podrace.core.transitions import REWARD, Outlier, Transitions

_CHUNKS = 64
"""A batch is searched for gaps through the extremes of this many interleaved parts."""
_LEAST_SPARSE_OUTLIER = 5000
"""A feature that is mostly zero, such as a contact force, has wide gaps of its own."""
_FINAL_REWARD_FACTOR = 10
"""Many tasks pay far more in an episode's last step, so there the gap must be this much wider."""


class UsualRange(NamedTuple):
    """What each feature has shown so far. `low` is above `high` until the first batch."""

    low: Any
    high: Any
    recent_outliers: Any

    @classmethod
    def empty(cls, features: int) -> "UsualRange":
        infinity = np.full(features, np.inf, np.float32)
        return cls(low=infinity, high=-infinity, recent_outliers=np.zeros(features, np.float32))


class Tolerance(NamedTuple):
    gap: float
    """An outlier is this many times further from the middle of the range than any other value."""
    least_spread: float
    """A feature that varies less has no scale yet, and takes any value."""
    allowance: float
    """More recent outliers than this are a change of scale."""
    memory_rows: float
    """For about how many rows an outlier counts as recent."""
    around_zero: bool = False
    """Whether the values are sizes, whose range always has zero as its middle."""

    @classmethod
    def of_observations(cls, agents: int) -> "Tolerance":
        """Values are followed once they are 2% of the data."""
        allowance = max(64, 2 * agents)
        return cls(gap=20, least_spread=1e-4, allowance=allowance, memory_rows=50 * allowance)

    @classmethod
    def of_rewards(cls, agents: int) -> "Tolerance":
        """Rewards are followed however rare they are, once each agent could have had one."""
        return cls(200, least_spread=0, allowance=agents + 4, memory_rows=np.inf, around_zero=True)


class Backend(NamedTuple):
    """NumPy, or `jax.numpy` with the collectives of the devices that share a batch."""

    xp: Any = np
    gather: Callable[[Any], Any] = lambda rows: rows
    sum: Callable[[Any], Any] = lambda values: values


_HOST = Backend()


class Screened(NamedTuple):
    values: Any
    """With each outlier moved to the edge of the usual range."""
    is_outlier: Any
    """It is None if NumPy found none."""
    usual: UsualRange


def screen(values: Any, usual: UsualRange, tolerance: Tolerance, on: Backend = _HOST) -> Screened:
    """Find the outliers in a batch that has a column for each feature, and update the ranges."""
    xp = on.xp
    lows, highs = (on.gather(extremes) for extremes in _chunk_extremes(values, xp))
    lows = -highs if tolerance.around_zero else lows
    low, high = usual.low, usual.high
    is_first, middle = low > high, len(lows) // 2
    if xp is not np or is_first[0]:
        low = xp.where(is_first, xp.sort(lows, axis=0)[-1 - middle], low)
        high = xp.where(is_first, xp.sort(highs, axis=0)[middle], high)
    centre, spread = (low / 2 + high / 2)[None], (high / 2 - low / 2)[None]
    distances = xp.maximum(highs - centre, centre - lows)
    ordered = xp.sort(distances, axis=0)
    spread = xp.where(is_first[None], ordered[middle][None], spread)
    below = xp.maximum(xp.concatenate([spread, ordered[:-1]]), spread)
    is_gap = (ordered / tolerance.gap > below) & (below > tolerance.least_spread)
    recent = usual.recent_outliers * np.float32(np.exp(-len(values) / tolerance.memory_rows))
    if xp is np and not is_gap.any():
        low, high = np.minimum(low, lows.min(axis=0)), np.maximum(high, highs.max(axis=0))
        return Screened(values, None, UsualRange(low, high, recent))

    limit = tolerance.gap * xp.where(is_gap, below, xp.inf).min(axis=0, keepdims=True)
    if not tolerance.around_zero:
        is_sparse = on.sum(2 * (values == 0).sum(axis=0) - len(values)) > 0
        limit = xp.where(is_sparse[None], xp.maximum(5 * limit, _LEAST_SPARSE_OUTLIER), limit)
    is_beyond = xp.abs(values - centre) > limit
    recent = recent + on.sum(is_beyond.sum(axis=0, dtype=xp.float32))
    has_changed = recent > tolerance.allowance
    is_usual = (distances <= limit) | has_changed[None]
    low = xp.minimum(low, xp.where(is_usual, lows, xp.inf).min(axis=0))
    high = xp.maximum(high, xp.where(is_usual, highs, -xp.inf).max(axis=0))
    is_outlier = is_beyond & ~has_changed[None]
    clipped = xp.where(is_outlier, xp.clip(values, low[None], high[None]), values)
    usual = UsualRange(low, high, xp.where(has_changed, 0, recent))
    return Screened(clipped, None if xp is np and not is_outlier.any() else is_outlier, usual)


def screen_rewards(
    reward: Any, terminated: Any, usual: UsualRange, tolerance: Tolerance, on: Backend = _HOST
) -> Screened:
    """Screen rewards by their distance from zero, since even a constant reward has a scale."""
    xp = on.xp
    factor = xp.where(terminated, _FINAL_REWARD_FACTOR, 1).astype(xp.float32)
    size = (xp.abs(reward) / factor)[:, None]
    size, is_outlier, usual = screen(size, usual, tolerance, on)
    if is_outlier is None:
        return Screened(reward, None, usual)
    is_outlier = is_outlier[:, 0]
    clipped = xp.where(is_outlier, xp.sign(reward) * size[:, 0] * factor, reward)
    return Screened(clipped, is_outlier, usual)


def screened_leaves(boxes: Sequence[Leaf]) -> list[Leaf]:
    """Bytes cannot be far out."""
    return [leaf for leaf in boxes if leaf.storage == np.float32]


def join_features(leaves: Sequence[Leaf], obs: Any, rows: int, xp: Any = np) -> Any:
    columns = [obs[leaf.name].reshape(rows, leaf.size) for leaf in leaves]
    return columns[0] if len(columns) == 1 else xp.hstack(columns)


def split_features(leaves: Sequence[Leaf], obs: Any, features: Any, xp: Any = np) -> Any:
    """Undo `join_features`, and return `obs` with these values."""
    parts = xp.split(features, np.cumsum([leaf.size for leaf in leaves])[:-1], axis=1)
    pairs = zip(leaves, parts, strict=True)
    return obs | {leaf.name: part.reshape(obs[leaf.name].shape) for leaf, part in pairs}


def feature_name(leaves: Sequence[Leaf], column: int) -> str:
    """Name a column of `join_features` as the env's author would."""
    for leaf in leaves:
        if column < leaf.size:
            break
        column -= leaf.size
    index = [int(part) for part in np.unravel_index(column, leaf.shape)]
    return f"observation{leaf.name}{index or ''}"


class OutlierFilter:
    """Screens one role's transitions on the host. A resumed run finds the ranges anew."""

    def __init__(self, boxes: Sequence[Leaf], agents: int) -> None:
        self._leaves = screened_leaves(boxes)
        self._observations = UsualRange.empty(sum(leaf.size for leaf in self._leaves))
        self._rewards = UsualRange.empty(1)
        self._observation_tolerance = Tolerance.of_observations(agents)
        self._reward_tolerance = Tolerance.of_rewards(agents)
        self.found: list[Outlier] = []
        """One for each batch that had any. The reader empties the list."""

    def clip_observations(self, transitions: Transitions) -> Transitions:
        if not self._leaves:
            return transitions
        features = join_features(self._leaves, transitions.obs, len(transitions))
        with np.errstate(over="ignore"):
            clipped, is_outlier, usual = screen(
                features, self._observations, self._observation_tolerance
            )
        self._observations = usual
        if is_outlier is None:
            return transitions
        row, column = np.argwhere(is_outlier)[0].tolist()
        outlier = Outlier(
            name=feature_name(self._leaves, column),
            value=float(features[row, column]),
            usual=(float(usual.low[column]), float(usual.high[column])),
            env=int(transitions.env[row]),
            tick=int(transitions.tick[row]),
        )
        self.found.append(outlier)
        return replace(transitions, obs=split_features(self._leaves, transitions.obs, clipped))

    def screen_rewards(self, transitions: Transitions, reward: Array) -> Screened:
        """`reward` is that of the transitions, as the learner has clipped and scaled it."""
        screened = screen_rewards(
            reward, transitions.terminated, self._rewards, self._reward_tolerance
        )
        self._rewards = screened.usual
        if screened.is_outlier is not None:
            row = int(screened.is_outlier.argmax())
            outlier = Outlier(
                name=REWARD,
                value=float(transitions.reward[row]),
                usual=None,
                env=int(transitions.env[row]),
                tick=int(transitions.next_tick[row]),
            )
            self.found.append(outlier)
        return screened


def _chunk_extremes(values: Any, xp: Any) -> tuple[Any, Any]:
    chunks = min(_CHUNKS, len(values))
    whole = values[: len(values) // chunks * chunks].reshape(-1, chunks, values.shape[1])
    last = values[-chunks:]
    lows, highs = whole.min(axis=0), whole.max(axis=0)
    if len(values) % chunks:
        return xp.minimum(lows, last), xp.maximum(highs, last)
    return lows, highs
