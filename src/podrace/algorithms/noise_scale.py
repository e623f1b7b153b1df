"""The gradient noise scale (McCandlish et al., arXiv:1812.06162).

It is the batch size at which the noise in the actor's gradient equals its signal. Steps of one env
are correlated, so the batch is split into stretches in env order, and not at random.
"""

import math
from collections.abc import Sequence
from time import perf_counter
from typing import Any, Literal

import numpy as np

from podrace.algorithms.update import Update
from podrace.nets.compiled import Compiled

_FEWEST_SPLITS, _MOST_SPLITS = 4, 16
_MEMORY = 0.9
_FEWEST_MEASUREMENTS = 3
_LARGEST = 100
"""In batches. A weaker signal than that cannot be told from none."""
_AUTO_AFTER_S, _AUTO_SHARE = 30.0, 0.01


def signal_and_noise(of_splits: float, of_mean: float, splits: int) -> tuple[float, float]:
    """Return, without bias, the true gradient's squared norm and the variance of the splits' mean.

    `of_splits` is the mean of the splits' squared norms, and `of_mean` is that of their mean.
    """
    noise = (of_splits - of_mean) / (splits - 1)
    return of_mean - noise, noise


class NoiseGauge:
    """It only reads the weights, so when it measures makes no difference to what is learned."""

    def __init__(self, every: int | Literal["auto"] | None, envs: int) -> None:
        self._every, self._envs = every, envs
        self._due_at = perf_counter() + _AUTO_AFTER_S
        self._sums = np.zeros(2)
        self._measurements, self._fresh = 0, False

    def attach(self, update: Update, knob_names: Sequence[str]) -> None:
        learners, plan = update.learners, update.minibatches
        own = -(-min(max(self._envs, _FEWEST_SPLITS), _MOST_SPLITS) // learners.count)
        self._splits = own * learners.count
        self._rows = plan.split_rows(own) * self._splits

        def packed(*args: Any) -> Any:
            knobs = dict(zip(knob_names, args[-1], strict=True))
            return update.split_gradients(own, *args[:-1], knobs)  # type: ignore[call-arg]

        whole = learners.everywhere
        spread = learners.spread(packed, (whole, whole, learners.by_rows, whole, whole))
        self._measure = Compiled(spread)

    def consider(self, updates: int, *batch: Any) -> None:
        """Measure, if that is due. `auto` spares short runs the compile, and never waits for it."""
        if self._every is None or not self._rows:
            return
        if self._every == "auto":
            if perf_counter() < self._due_at:
                return
            if not self._measure.is_ready(None):
                self._measure.prepare(None, *batch)
                return
        elif updates % self._every:
            return
        started = perf_counter()
        of_splits, of_mean = np.asarray(self._measure(None, *batch)).tolist()
        self._due_at = started + (perf_counter() - started) / _AUTO_SHARE
        if math.isfinite(of_splits):
            self._sums = _MEMORY * self._sums + signal_and_noise(of_splits, of_mean, self._splits)
            self._measurements, self._fresh = self._measurements + 1, True

    def report(self) -> dict[str, float]:
        """Return the estimate in transitions, if there is a new one."""
        fresh, self._fresh = self._fresh, False
        signal, noise = self._sums.tolist()
        if not fresh or self._measurements < _FEWEST_MEASUREMENTS or noise <= 0:
            return {}
        return {"noise_scale": self._rows * noise / max(signal, noise / _LARGEST)}
