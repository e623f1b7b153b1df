from itertools import combinations, product

import pytest

from tests.combinations.cases import FACTORS, REFUSALS, REFUSED, WORKING, label
from tests.combinations.covering import cover
from tests.support import finish, python


def test_the_working_rows_hold_every_pair_that_is_not_refused_and_no_other():
    for first, second in combinations(FACTORS, 2):
        feasible = {
            (a, b)
            for a, b in product(FACTORS[first], FACTORS[second])
            if frozenset([(first, a), (second, b)]) not in REFUSED
        }
        assert {(row[first], row[second]) for row in WORKING} == feasible

    assert len(WORKING) < 1.25 * len(FACTORS["algorithm"]) * len(FACTORS["spaces"])


def test_each_refused_pair_has_a_row_with_no_other_cause():
    causes = [[pair for pair in REFUSED if pair <= row.items()] for row, _ in REFUSALS]

    assert causes == [[pair] for pair in REFUSED]


def test_another_process_makes_the_same_rows():
    script = (
        "from tests.combinations.cases import *; print(*map(label, WORKING), *map(str, REFUSALS))"
    )
    result = finish(python("-c", script, env={"PYTHONHASHSEED": "1"}))

    assert result.stdout.strip() == " ".join([*map(label, WORKING), *map(str, REFUSALS)])


def test_a_pair_that_no_row_can_hold_is_an_error():
    forbidden = {frozenset([("a", 0), ("c", 0)]), frozenset([("b", 0), ("c", 1)])}

    with pytest.raises(ValueError, match=r"No row with \[\('a', 0\), \('b', 0\)\]"):
        cover(dict.fromkeys("abc", (0, 1)), forbidden, seed=0)
