"""Alarms that look at one role's finished episodes."""

import math
from collections import Counter, deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from podrace.core import resets
from podrace.core.spaces import Array
from podrace.core.transitions import Episodes

_TOO_FAR = "An update may have gone too far: lower algorithm.learning_rate. Or the env changed."
_EXACTLY_0 = (
    "Every return is exactly 0, so see first whether the env still pays. If it does, lower "
    "algorithm.learning_rate."
)


class Alarm(NamedTuple):
    kind: str
    observation: str
    cause: str
    since: int = 0
    """The last env step at which all was well, as far as is known."""


def _squarable(returns: Array) -> Array:
    return returns.clip(-1e100, 1e100)


class Sample(NamedTuple):
    """Of some returns."""

    size: float = 0
    total: float = 0.0
    squares: float = 0.0

    @classmethod
    def of(cls, returns: Array) -> "Sample":
        returns = _squarable(returns)
        return cls(len(returns), float(returns.sum()), float(returns @ returns))

    @classmethod
    def join(cls, samples: Sequence["Sample"]) -> "Sample":
        return cls(*map(sum, zip(*samples, strict=True)))

    @property
    def mean(self) -> float:
        return self.total / self.size

    @property
    def variance(self) -> float:
        return max(0.0, self.squares / self.size - self.mean**2)

    def far_from(self, other: "Sample", deviations: float = 2.0) -> bool:
        """Whether the two hardly overlap, and by more than rounding or chance."""
        gap, spread = abs(self.mean - other.mean), math.sqrt((self.variance + other.variance) / 2)
        return gap > max(deviations * spread, 0.05 * abs(other.mean), 1e-9)


class Collapse:
    """The return gives up most of what it had gained, and stays down."""

    _EPISODES, _LOST, _ERRORS, _UPDATES = 16, 0.7, 4.3, 10

    def __init__(self, envs: int, saved: Any = None) -> None:
        self._unheard, self._patience = set(range(envs)), 10 * envs
        self._recent: deque[Sample] = deque()
        peak, floor, step = saved or (None, None, 0)
        self._floor: Any = floor
        self._peak_step: int = step
        self._peak = peak and Sample(*peak)
        self._lowest: float = math.inf if self._floor is None else self._floor
        self._fell_at: int | None = None

    def add(self, episodes: Episodes, env_steps: int, updates: int) -> Alarm | None:
        if self._unheard and self._patience > 0:
            # The shortest episodes end first, and would pass for a level.
            self._patience -= len(episodes)
            self._unheard.difference_update(episodes.env.tolist())
            return None
        self._recent.append(Sample.of(episodes.total_reward))
        while sum(it.size for it in self._recent) - self._recent[0].size >= self._EPISODES:
            self._recent.popleft()
        now = Sample.join(self._recent)
        if now.size < self._EPISODES:
            return None
        self._lowest = min(self._lowest, now.mean)
        if not self._peak or now.mean >= self._peak.mean:
            self._peak, self._floor = now, self._lowest
        peak = self._peak
        lost = peak.mean - now.mean > self._LOST * (peak.mean - self._floor)
        # The peak is the luckiest of many samples, so the bar is high in standard errors.
        deviations = max(1.0, self._ERRORS * math.sqrt(1 / now.size + 1 / peak.size))
        if not (lost and now.far_from(peak, deviations)):
            self._fell_at, self._peak_step = None, env_steps
            return None
        self._fell_at = updates if self._fell_at is None else self._fell_at
        if updates - self._fell_at < self._UPDATES:
            return None
        return Alarm(
            "collapse",
            f"The return has fallen from {peak.mean:,.4g} to {now.mean:,.4g}, and stayed down for "
            f"{updates - self._fell_at} updates.",
            _TOO_FAR if now.squares else _EXACTLY_0,
            self._peak_step,
        )

    def to_json(self) -> Any:
        return self._peak, self._floor, self._peak_step


class SuspectReset:
    """Sets each agent's first episode against its next two, before learning can explain a gap."""

    _LATER = 24
    """With only an env or two, one lucky first episode would pass for a broken reset."""

    def __init__(self, envs: int) -> None:
        self._envs, self._done = envs, False
        self._seen: Counter[tuple[int, int]] = Counter()
        self._first: list[float] = []
        self._later: list[float] = []

    def add(self, episodes: Episodes, env_steps: int, updates: int) -> Alarm | None:
        if self._done:
            return None
        columns = episodes.env.tolist(), episodes.slot.tolist(), episodes.total_reward.tolist()
        for env, slot, total in zip(*columns, strict=True):
            self._seen[env, slot] += 1
            if self._seen[env, slot] <= max(3, 1 + self._LATER // self._envs * (self._envs < 3)):
                (self._first if self._seen[env, slot] == 1 else self._later).append(total)
        enough = len(self._first) >= min(self._envs, 64) and len(self._later) >= len(self._first)
        self._done = enough and len(self._later) >= (self._LATER if self._envs < 3 else 6)
        if self._done and resets.look_broken(self._first, self._later):
            return Alarm("suspect_reset", resets.describe(self._first, self._later), resets.CAUSE)
        return None


class OddWorker:
    """One worker's returns stand apart from the others', in two stretches running."""

    _EPISODES = 16

    def __init__(self, shares: Sequence[range]) -> None:
        self._shares, self._starts = shares, np.array([envs.start for envs in shares])
        self._sums = np.zeros((3, len(shares)))
        self._suspect: int | None = None

    def add(self, episodes: Episodes, env_steps: int, updates: int) -> Alarm | None:
        workers = np.searchsorted(self._starts, episodes.env, "right") - 1
        for power, sums in enumerate(self._sums):
            sums += np.bincount(workers, _squarable(episodes.total_reward) ** power, len(sums))
        if self._sums[0].min() < self._EPISODES:
            return None
        samples = [Sample(*column) for column in self._sums.T.tolist()]
        self._sums[:] = 0
        middle = float(np.median([it.mean for it in samples]))
        odd = max(range(len(samples)), key=lambda i: abs(samples[i].mean - middle))
        odd = odd if len(samples) > 2 else int(samples[1].mean < samples[0].mean)
        others = Sample.join(samples[:odd] + samples[odd + 1 :])
        earlier, self._suspect = self._suspect, odd if samples[odd].far_from(others) else None
        if self._suspect is None or earlier != odd:
            return None
        envs = self._shares[odd]
        return Alarm(
            "odd_worker",
            f"Worker {odd}, with envs {envs.start} to {envs[-1]}, returns "
            f"{samples[odd].mean:,.4g} where the rest return {others.mean:,.4g}.",
            "Its process may lack something that the others have, such as a licence, port or file.",
        )
