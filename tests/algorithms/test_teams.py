"""The team critic's symmetries, and POCA's advantage against its definition."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy import special

from podrace.algorithms.mappo import POCA
from podrace.config.algorithms import POCAConfig
from podrace.config.schema import NetworkConfig
from podrace.core.learner import Clock, LearnerState
from podrace.core.teammates import SELF, TeammateSpec, TeamView
from podrace.nets.model import ModelSpec
from tests.support.learners import (
    SPEC,
    head,
    learner_setup,
    random_transitions,
)

ROWS = 12
MATES = TeammateSpec("agent", SPEC, 2)
NETWORK = NetworkConfig(hidden=[], critic_hidden=[8], normalize_observations=False)
MODEL = ModelSpec("agent", SPEC, NETWORK, 0, TeamView((MATES,), pooled=True))
OBS, HEAD = MATES.entry(""), "valuing.critic.head.weight"
WEIGHTS = MODEL.valuing.to_arrays() | {HEAD: np.linspace(-9, 9, 8, dtype="f")[:, None]}


def estimates(obs):
    return np.asarray(compiled_estimates(obs))


@jax.jit
def compiled_estimates(obs):
    valuing = MODEL.valuing.with_arrays(WEIGHTS)
    return jax.numpy.stack(valuing.estimates(MODEL.reader.encode(obs, None), None))


def team(rng):
    return {
        "": rng.normal(size=(ROWS, 2)).astype("f"),
        OBS: rng.normal(size=(ROWS, 2, 2)).astype("f"),
        MATES.action: rng.integers(3, size=(ROWS, 2, 1)).astype("f"),
        MATES.present: np.ones((ROWS, 2), bool),
        SELF: np.ones(ROWS, bool),
    }


def test_the_value_is_the_teams_and_only_the_baseline_knows_its_actions():
    obs = team(np.random.default_rng(0))
    value, baseline = estimates(obs)

    swapped = {"": obs[OBS][:, 0], OBS: np.stack([obs[OBS][:, 1], obs[""]], axis=1)}
    np.testing.assert_allclose(estimates(obs | swapped)[0], value, atol=1e-4)

    other = estimates(obs | {MATES.action: (obs[MATES.action] + 1) % 3})
    assert (other[0] == value).all()
    assert np.abs(other[1] - baseline).min() > 1e-3

    # An agent that has died is valued as its survivors will value themselves.
    alone = swapped | {MATES.present: np.tile([True, False], (ROWS, 1))}
    dead = estimates(obs | {SELF: np.zeros(ROWS, bool)})[0]
    np.testing.assert_allclose(dead, estimates(obs | alone)[0], atol=1e-4)
    assert np.abs(dead - value).mean() > 0.05


def test_the_advantage_is_the_lambda_return_less_the_baseline():
    rng = np.random.default_rng(1)
    data = random_transitions([0] * ROWS, np.arange(ROWS) == 5, rng)
    obs = team(rng)
    data = dataclasses.replace(data, obs=obs, cut_obs={k: v[:2] for k, v in team(rng).items()})
    settings = POCAConfig(epochs=1, gamma=0.8, gae_lambda=0.7, normalize_rewards=False)
    poca = POCA(learner_setup(MODEL, settings, ROWS))
    poca.restore(LearnerState(poca.save().weights | WEIGHTS, {}))
    (value, baseline), following = np.array(estimates(obs)), estimates(data.next_obs())[0]
    target, later = np.zeros(ROWS), 0.0
    for t in reversed(range(ROWS)):
        ahead = following[t] if data.cut[t] else 0.3 * following[t] + 0.7 * later
        target[t] = later = data.reward[t] + 0.8 * ahead * ~data.terminated[t]
    advantage = target - baseline
    chances = special.softmax(np.c_[obs[""], np.ones(ROWS)] @ head(poca, "acting.actor"), axis=1)
    weight = chances[np.arange(ROWS), data.action[:, 0].astype(int)] / np.exp(data.log_prob[:, 0])

    metrics = poca.learn(data, Clock(0, 0, 99))

    expected = {
        "policy_loss": -np.mean((advantage - advantage.mean()) / advantage.std() * weight),
        "value_loss": np.mean((target - value) ** 2),
        "baseline_loss": np.mean(advantage**2),
    }
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, rel=2e-3)
