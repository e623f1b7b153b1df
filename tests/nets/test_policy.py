import numpy as np
import pytest

import podrace
from tests.support import env_with, train


def test_a_batch_is_treated_as_its_rows_are():
    policy = podrace.load(train("CartPole-v1").path)
    obs = np.random.default_rng(0).normal(size=(7, 4))

    probabilities = policy.probabilities(obs)

    np.testing.assert_allclose(probabilities, [policy.probabilities(row) for row in obs], atol=1e-6)
    np.testing.assert_allclose(policy.value(obs), [policy.value(row) for row in obs], atol=1e-4)
    assert policy.act(obs).tolist() == [policy.act(row.tolist()) for row in obs]
    assert policy.act(obs).tolist() == probabilities.argmax(1).tolist()
    policy.seed(0)
    sampled = policy.act(np.tile(obs[0], (4000, 1)), deterministic=False)
    assert sampled.mean() == pytest.approx(probabilities[0, 1], abs=0.03)

    for bad, message in [([1, 2, 3], "shape"), ([0, np.nan, 0, 0], "is nan"), ("text", "numbers")]:
        with pytest.raises(podrace.InputError, match=message):
            policy.act(bad)
    with pytest.raises(podrace.InputError, match="without action masks"):
        policy.act(obs[0], mask=[1, 0])


def test_a_masked_policy_needs_its_mask_and_obeys_it():
    policy = podrace.load(train(env_with("Masked")).path)

    assert [policy.act([0], mask=mask) for mask in np.eye(5)] == [-2, -1, 0, 1, 2]
    assert policy.act(np.zeros((5, 1)), mask=np.eye(5)).tolist() == [-2, -1, 0, 1, 2]
    assert (policy.probabilities([0], mask=[1, 0, 1, 0, 0]) > 0).tolist() == [1, 0, 1, 0, 0]
    assert np.isfinite(policy.value([0]))
    with pytest.raises(podrace.InputError, match="pass mask="):
        policy.act([0])
    with pytest.raises(podrace.InputError, match="allows no action"):
        policy.act([0], mask=[0] * 5)


def test_a_mask_in_the_observation_needs_no_argument():
    policy = podrace.load(train(env_with("Masked", source="observation")).path)
    assert policy.act({"x": [0], "action_mask": [0, 1, 0, 0, 0]}) == -1


def test_a_decisions_clock_stands_still_while_it_compiles(monkeypatch):
    from podrace.nets import compiled
    from podrace.rollout import role_runner

    now = [0.0]

    def slow_to_trace(x):
        now[0] += 5
        return x

    for module in (compiled, role_runner):
        monkeypatch.setattr(module, "perf_counter", lambda: now[0])
    before = role_runner._clock()
    compiled.Compiled(slow_to_trace)(None, 1.0)
    now[0] += 2
    assert role_runner._clock() - before == pytest.approx(2)
