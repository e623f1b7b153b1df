import math

import numpy as np
import pytest
from scipy import stats

from podrace.studies.statistics import FASTER, NOISE, SLOWER, TOO_FEW, compare, estimate

NEVER = math.inf


def test_the_interval_matches_scipys_bootstrap():
    values = np.random.default_rng(0).lognormal(size=41)
    expected = stats.bootstrap([values], np.median, method="percentile", rng=1).confidence_interval
    assert estimate(values)["interval"] == pytest.approx(list(expected), rel=0.05)


def test_runs_that_never_reach_the_score_count_as_infinitely_slow():
    assert estimate([1, 2, 3, NEVER, NEVER]) == {"median": 3, "interval": [1, None]}
    assert estimate([1, 2, NEVER, NEVER, NEVER])["median"] is None
    lucky, steady = [1, NEVER, NEVER, NEVER, NEVER, NEVER], [9, 10, 10, 11, 12, 12]
    assert compare(lucky, steady)["verdict"] == FASTER
    assert compare(steady, lucky)["verdict"] == SLOWER
    assert compare(lucky, lucky)["verdict"] == "neither gets there"


@pytest.mark.parametrize(
    "seeds", [4, pytest.param(5, marks=pytest.mark.long), pytest.param(10, marks=pytest.mark.long)]
)
def test_equals_are_rarely_told_apart_and_a_real_gap_usually_is(seeds):
    pairs = np.random.default_rng(seeds).lognormal(0, 0.2, (150, 2, seeds))
    assert np.mean([compare(a, b)["verdict"] == NOISE for a, b in pairs]) >= 0.92
    assert np.mean([compare(a, b / 2)["verdict"] == FASTER for a, b in pairs]) >= 0.85


def test_three_seeds_are_too_few_for_a_verdict():
    result = compare([9, 10, 11], [1, 2, 3])
    assert (result["speedup"], result["verdict"]) == (5, TOO_FEW)
