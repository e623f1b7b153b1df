"""Medians over seeds, with bootstrap intervals. A run that never got there takes for ever."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from podrace.core.spaces import Array

FEWEST_SEEDS = 4
"""With three on each side, one in ten pairs of equals would not even overlap."""
FASTER, SLOWER, NOISE, TOO_FEW = "faster", "slower", "within the noise", "too few seeds to tell"
_RESAMPLES = 4000


def estimate(values: Sequence[float]) -> dict[str, Any]:
    """Here and in `compare`, None stands for infinity, as JSON has none."""
    medians = _resampled_medians(values, np.random.default_rng(0))
    return {"median": finite(float(np.median(values))), "interval": _interval(medians)}


def compare(before: Sequence[float], after: Sequence[float]) -> dict[str, Any]:
    """Return how many times shorter the median of `after` is, and whether that is beyond luck."""
    rng = np.random.default_rng(0)
    low, high = _interval(_ratio(_resampled_medians(before, rng), _resampled_medians(after, rng)))
    medians = float(np.median(before)), float(np.median(after))
    if min(medians) == math.inf:
        verdict = "neither gets there"
    elif min(len(before), len(after)) < FEWEST_SEEDS:
        verdict = TOO_FEW
    else:
        verdict = FASTER if low is None or low > 1 else SLOWER if _below_one(high) else NOISE
    speedup = medians[0] / medians[1] if max(medians) < math.inf else None
    return {"speedup": speedup, "interval": [low, high], "verdict": verdict}


def finite(value: float) -> float | None:
    return value if value < math.inf else None


def _below_one(value: float | None) -> bool:
    return value is not None and value < 1


def _resampled_medians(values: Sequence[float], rng: np.random.Generator) -> Array:
    return np.median(rng.choice(np.array(values, float), (_RESAMPLES, len(values))), axis=1)


def _ratio(before: Array, after: Array) -> Array:
    return np.divide(before, after, out=np.ones(len(before)), where=before != after)


def _interval(samples: Array) -> list[float | None]:
    ends = np.quantile(samples, [0.025, 0.975], method="nearest")
    return [finite(end) for end in ends.tolist()]
