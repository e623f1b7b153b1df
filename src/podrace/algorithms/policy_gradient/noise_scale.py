"""Estimates the gradient noise scale (McCandlish et al., arXiv:1812.06162).

That is the batch size at which the noise in the actor's gradient equals its signal. Steps of one
env are correlated, so the batch is split into stretches in env order, and not at random.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import Any, Literal

import numpy as np

from podrace.algorithms.base import with_packed_knobs
from podrace.algorithms.policy_gradient.update import Update
from podrace.core.spaces import Array
from podrace.nets.compiled import Compiled

_MIN_SPLITS = 4
_MAX_SPLITS = 16
_DECAY = 0.9
_MIN_MEASUREMENTS = 3
_MAX_SCALE_IN_BATCHES = 100
"""A signal that is weaker than this cannot be told from none."""
AUTO_START_S = 30.0
AUTO_TIME_SHARE = 0.01


def signal_and_noise(mean_square: float, square_of_mean: float, splits: int) -> tuple[float, float]:
    """Return, without bias, the true gradient's squared norm and the variance of the splits' mean.

    The arguments are the two results of `Update.split_gradient_norms`.
    """
    noise = (mean_square - square_of_mean) / (splits - 1)
    return square_of_mean - noise, noise


class NoiseScaleEstimator:
    """A running estimate of the noise scale. Measuring does not change what is learned."""

    def __init__(self, every: int | Literal["auto"] | None, envs: int) -> None:
        self._every = every
        self._envs = envs
        self._due_at = perf_counter() + AUTO_START_S
        self._sums = np.zeros(2)
        self._measurements = 0
        self._has_new_measurement = False

    def attach(
        self,
        update: Update,
        knob_names: Sequence[str],
        on_kernels: Callable[..., Array] | None = None,
    ) -> None:
        """Measure with this update from now on, or with the kernels' `split_gradient_norms`."""
        self._on_kernels = on_kernels
        mesh = update.mesh
        splits_per_device = math.ceil(min(max(self._envs, _MIN_SPLITS), _MAX_SPLITS) / mesh.count)
        self._splits = splits_per_device * mesh.count
        self._rows = update.minibatches.split_rows(splits_per_device) * self._splits
        self.norms = partial(update.split_gradient_norms, splits_per_device)
        """The pure function whose result `add` takes."""
        replicated = mesh.replicated
        shardings = replicated, replicated, mesh.by_rows, replicated, replicated
        self._measure = Compiled(
            mesh.shard_map(with_packed_knobs(self.norms, knob_names), shardings)
        )

    def measure_if_due(self, updates: int, *batch: Any) -> None:
        """Measure on a batch. `auto` spares short runs the compile, and never waits for it."""
        if self._every is None or not self.can_measure:
            return
        if self._every == "auto":
            if perf_counter() < self._due_at:
                return
            if not self._on_kernels and not self._measure.is_ready(None):
                self._measure.prepare(None, *batch)
                return
        elif updates % self._every:
            return
        started = perf_counter()
        if self._on_kernels:
            self.add(self._on_kernels(self._splits, *batch))
        else:
            self.add(np.asarray(self._measure(None, *batch)))
        self._due_at = started + (perf_counter() - started) / AUTO_TIME_SHARE

    @property
    def can_measure(self) -> bool:
        """A batch may be too small to split."""
        return self._rows > 0

    def add(self, norms: Array) -> None:
        mean_square, square_of_mean = norms.tolist()
        if math.isfinite(mean_square):
            measured = signal_and_noise(mean_square, square_of_mean, self._splits)
            self._sums = _DECAY * self._sums + measured
            self._measurements += 1
            self._has_new_measurement = True

    def report(self) -> dict[str, float]:
        """Return the estimate, in transitions, if there is a new one."""
        is_new = self._has_new_measurement
        self._has_new_measurement = False
        signal, noise = self._sums.tolist()
        if not is_new or self._measurements < _MIN_MEASUREMENTS or noise <= 0:
            return {}
        return {"noise_scale": self._rows * noise / max(signal, noise / _MAX_SCALE_IN_BATCHES)}
