import numpy as np
import pytest

from podrace.algorithms.batching import Batcher, Minibatches
from podrace.core.transitions import Transitions


def numbered(first, count, rng):
    """Transition i sees i and leads to i + 1, or to -i where it is cut."""
    number = np.arange(first, first + count)
    cut = np.append(rng.random(count - 1) < 0.3, True)
    plain = dict.fromkeys(
        ("env", "slot", "tick", "next_tick", "version", "action", "log_prob", "reward"), number
    )
    ends = {"terminated": cut & (number % 2 == 0), "truncated": cut & False, "cut": cut}
    return Transitions(**plain, **ends, obs={"": number}, cut_obs={"": -number[cut]})


@pytest.mark.parametrize("size", [1, 2, 7, 40])
def test_batches_are_full_in_order_and_lead_where_they_did(size):
    rng = np.random.default_rng(size)
    batcher = Batcher(size)
    rounds = []
    batches = []
    for count in rng.integers(1, 30, 50):
        rounds.append(numbered(sum(map(len, rounds)), count, rng))
        batches += batcher.add(rounds[-1])

    total = sum(map(len, rounds))
    assert [len(batch) for batch in batches] == [size] * (total // size)
    assert len(batcher) == total % size
    assert all(batch.cut[-1] for batch in batches)
    for column in (lambda t: t.obs[""], lambda t: t.next_obs()[""], lambda t: t.terminated):
        sent, taken = (np.concatenate([*map(column, parts)]) for parts in (rounds, batches))
        assert taken.tolist() == sent[: len(taken)].tolist()


@pytest.mark.parametrize(
    ("size", "minibatch", "window", "per_epoch"),
    [
        (128, 32, 1, 4),
        (65, 64, 1, 1),
        (10, 64, 1, 1),
        (101, 25, 1, 4),
        (100, 20, 8, 5),
        (6, 2, 16, 1),
    ],
)
def test_each_epoch_uses_every_row_once_and_any_devices_get_the_same(
    size, minibatch, window, per_epoch
):
    def real_rows(devices):
        plan = Minibatches.plan(size, minibatch, window, devices)
        blocks = np.arange(plan.padded_size).reshape(plan.blocks, per_epoch, plan.window)
        assert plan.blocks % devices == 0
        steps = [
            blocks[np.arange(plan.blocks), indices].ravel()
            for indices in plan.shuffle(3, np.random.default_rng(0))
        ]
        return [rows[rows < size].tolist() for rows in steps]

    steps = real_rows(1)

    assert steps == real_rows(2) == real_rows(3)
    assert len(steps) == 3 * per_epoch
    assert max(map(len, steps)) - min(map(len, steps)) <= window
    for epoch in range(3):
        assert sorted(np.concatenate(steps[epoch * per_epoch :][:per_epoch])) == list(range(size))
    assert (steps[0] != steps[per_epoch]) == (per_epoch > 1)
