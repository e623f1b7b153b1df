"""Medians over seeds, with 95% bootstrap intervals.

A run that never reached the score has an infinite time. In results, None stands for infinity,
because JSON cannot hold it.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from podrace.core.spaces import Array

MIN_SEEDS = 4
"""With three seeds on each side, equal settings would give samples that do not overlap one time
in ten."""
FASTER = "faster"
SLOWER = "slower"
NOISE = "within the noise"
TOO_FEW = "too few seeds to tell"
_RESAMPLES = 4000


def estimate(values: Sequence[float]) -> dict[str, Any]:
    """Return the median and its interval."""
    medians = _resampled_medians(values, np.random.default_rng(0))
    return {"median": finite_or_none(float(np.median(values))), "interval": _interval(medians)}


def compare(before: Sequence[float], after: Sequence[float]) -> dict[str, Any]:
    """Return how many times shorter the median of `after` is, and whether that is beyond luck."""
    rng = np.random.default_rng(0)
    low, high = _interval(_ratio(_resampled_medians(before, rng), _resampled_medians(after, rng)))
    median_before = float(np.median(before))
    median_after = float(np.median(after))
    if min(median_before, median_after) == math.inf:
        verdict = "neither gets there"
    elif min(len(before), len(after)) < MIN_SEEDS:
        verdict = TOO_FEW
    elif low is None or low > 1:
        verdict = FASTER
    elif high is not None and high < 1:
        verdict = SLOWER
    else:
        verdict = NOISE
    both_finite = max(median_before, median_after) < math.inf
    speedup = median_before / median_after if both_finite else None
    return {"speedup": speedup, "interval": [low, high], "verdict": verdict}


def finite_or_none(value: float) -> float | None:
    return value if value < math.inf else None


def _resampled_medians(values: Sequence[float], rng: np.random.Generator) -> Array:
    return np.median(rng.choice(np.array(values, float), (_RESAMPLES, len(values))), axis=1)


def _ratio(before: Array, after: Array) -> Array:
    """Divide, so that two infinite times have a ratio of 1."""
    return np.divide(before, after, out=np.ones(len(before)), where=before != after)


def _interval(samples: Array) -> list[float | None]:
    ends = np.quantile(samples, [0.025, 0.975], method="nearest")
    return [finite_or_none(end) for end in ends.tolist()]
