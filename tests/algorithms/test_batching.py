import numpy as np
import pytest

from podrace.algorithms.batching import Batcher, minibatch_rows
from podrace.core.transitions import Transitions


def numbered(first, count, rng):
    """Transition i sees i and leads to i + 1, or to -i where it is cut."""
    number = np.arange(first, first + count)
    cut = np.append(rng.random(count - 1) < 0.3, True)
    plain = dict.fromkeys(
        ("env", "slot", "tick", "version", "action", "log_prob", "reward"), number
    )
    ends = {"terminated": cut & (number % 2 == 0), "truncated": cut & False, "cut": cut}
    return Transitions(**plain, **ends, obs={"": number}, cut_obs={"": -number[cut]})


@pytest.mark.parametrize("size", [1, 2, 7, 40])
def test_batches_are_full_in_order_and_lead_where_they_did(size):
    rng, batcher = np.random.default_rng(size), Batcher(size)
    rounds, batches = [], []
    for count in rng.integers(1, 30, 50):
        rounds.append(numbered(sum(map(len, rounds)), count, rng))
        batches += batcher.add(rounds[-1])

    total = sum(map(len, rounds))
    assert [len(batch) for batch in batches] == [size] * (total // size)
    assert len(batcher) == total % size
    assert all(batch.cut[-1] for batch in batches)
    for column in (lambda t: t.obs[""], lambda t: t.next_obs()[""], lambda t: t.terminated):
        given, taken = (np.concatenate([*map(column, parts)]) for parts in (rounds, batches))
        assert taken.tolist() == given[: len(taken)].tolist()


@pytest.mark.parametrize(
    ("size", "minibatch", "shape"),
    [(128, 32, (4, 32)), (65, 64, (1, 65)), (10, 64, (1, 10)), (101, 50, (2, 50))],
)
def test_no_minibatch_is_a_remnant_and_no_epoch_repeats_a_row(size, minibatch, shape):
    epochs = minibatch_rows(size, minibatch, 3, np.random.default_rng(0)).reshape(3, *shape)
    assert all(len(np.unique(epoch)) == epoch.size for epoch in epochs)
    assert epochs[0].tolist() != epochs[1].tolist()
