import numpy as np

from podrace.core.learner import PolicyVersion
from podrace.core.matchups import FrozenPolicy, Matchups
from podrace.rollout.weight_sync import WeightSync


def test_weights_that_a_worker_has_are_not_sent_again():
    weights = {"w": np.ones(3)}
    snapshot = {"a": FrozenPolicy(None, None, {"w": np.zeros(3)})}
    versions = [
        PolicyVersion(n, {"a": weights, "b": {"w": np.full(3, n)}}, Matchups.single([0], frozen))
        for n, frozen in enumerate([{0: snapshot}, {0: snapshot}, {}, {0: snapshot}])
    ]

    sent = list(map(WeightSync().pack, versions))
    received = list(map(WeightSync().unpack, sent))

    frozen_sent = [version.matchups.frozen for version in sent]
    assert frozen_sent == [{0: snapshot}, {0: None}, {}, {0: snapshot}]
    assert [version.weights["a"] is None for version in sent] == [False, True, True, True]
    for version, copy in zip(versions, received, strict=True):
        assert (copy.weights, copy.matchups.frozen) == (version.weights, version.matchups.frozen)
