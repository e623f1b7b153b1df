"""`Policy`, as users call it."""

import numpy as np
import pytest
from gymnasium import spaces

import podrace
from podrace.config.schema import NetworkConfig
from podrace.core.teammates import TeammateSpec, TeamView
from podrace.nets import compiled
from podrace.nets.model import Q_CRITIC, ModelSpec, saved_critic_kind
from podrace.nets.named_arrays import to_arrays
from podrace.rollout import role_runner
from tests.support import env_with, train
from tests.support.exports import gym_spec

BOX = spaces.Box(-1, 1, (1,))


def masked_model(observation=BOX):
    spec = gym_spec(observation, spaces.Discrete(5, start=-2), masked=True)
    return ModelSpec("agent", spec, NetworkConfig(hidden=(4,)), seed=0)


def test_a_batch_is_treated_as_its_rows_are():
    spec = gym_spec(spaces.Box(-np.inf, np.inf, (4,)), spaces.Discrete(2))
    model = ModelSpec("agent", spec, NetworkConfig(hidden=(16,)), seed=0)
    rng = np.random.default_rng(1)
    weights = model.acting.to_arrays() | model.valuing.to_arrays()
    for name in ("acting.actor.head.weight", "valuing.critic.head.weight"):
        weights[name] = rng.standard_normal(weights[name].shape, np.float32) / 2
    policy = podrace.Policy(model, weights)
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
    model = masked_model()
    policy = podrace.Policy(model, model.acting.to_arrays() | model.valuing.to_arrays())

    assert [policy.act([0], mask=mask) for mask in np.eye(5)] == [-2, -1, 0, 1, 2]
    assert policy.act(np.zeros((5, 1)), mask=np.eye(5)).tolist() == [-2, -1, 0, 1, 2]
    assert (policy.probabilities([0], mask=[1, 0, 1, 0, 0]) > 0).tolist() == [1, 0, 1, 0, 0]
    assert np.isfinite(policy.value([0]))
    with pytest.raises(podrace.InputError, match="pass mask="):
        policy.act([0])
    with pytest.raises(podrace.InputError, match="allows no action"):
        policy.act([0], mask=[0] * 5)


@pytest.mark.parametrize("trained", [False, pytest.param(True, marks=pytest.mark.long)])
def test_a_mask_in_the_observation_needs_no_argument(trained):
    if trained:
        policy = podrace.load(train(env_with("Masked", source="observation")).path)
    else:
        policy = podrace.Policy(masked_model(spaces.Dict(x=BOX)))
    assert policy.act({"x": [0], "action_mask": [0, 1, 0, 0, 0]}) == -1


def test_the_kind_of_a_saved_critic_decides_what_value_does():
    model = masked_model()
    team = TeamView((TeammateSpec("agent", model.spec, 2),), pooled=False)
    team_model = ModelSpec("agent", model.spec, model.network, seed=0, team=team)
    critics = {
        "none": {},
        "state_value": model.valuing.to_arrays(),
        "team_value": team_model.valuing.to_arrays(),
        "action_value": to_arrays(model.q_critic(rewards=2), Q_CRITIC),
    }
    assert [saved_critic_kind(arrays) for arrays in critics.values()] == list(critics)

    for kind, message in [
        ("none", "saved without a critic"),
        ("team_value", "reads a whole team"),
        ("action_value", "pass mask="),
    ]:
        with pytest.raises(podrace.InputError, match=message):
            podrace.Policy(model, model.acting.to_arrays() | critics[kind]).value([0])


def test_the_time_of_a_decision_leaves_out_compiling(monkeypatch):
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
