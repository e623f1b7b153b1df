"""V-trace, A2C and plain policy gradient against their definitions."""

import itertools

import jax
import numpy as np
import pytest
from scipy import special

import podrace
from podrace.algorithms.batching import Batcher
from podrace.algorithms.policy_gradient.programs import Programs
from podrace.algorithms.registry import learner_class
from podrace.algorithms.returns import rewards_to_go, vtrace
from podrace.config.algorithms import ALGORITHMS
from podrace.core.learner import Clock
from tests.support import env_with, train
from tests.support.learners import (
    head,
    learner_setup,
    model_spec,
    plain_adam,
    random_transitions,
)


def vtrace_sum(t, td_error, importance, cut, gamma, lam, rho_clip, trace_clip):
    """Equation 1 of the paper, as the sum that it is written as."""
    total = 0.0
    for later in range(t, len(td_error)):
        traces = np.prod(lam * np.minimum(importance[t:later], trace_clip))
        total += gamma ** (later - t) * traces * min(importance[later], rho_clip) * td_error[later]
        if cut[later]:
            break
    return total


@pytest.mark.parametrize("lam", [0.7, pytest.param(1.0, marks=pytest.mark.long)])
def test_vtrace_follows_the_paper_through_both_clips_and_every_ending(lam):
    reward, value, at_cut = np.random.default_rng(2).normal(size=(3, 5)).astype(np.float32)
    # Some are below both clips, some between them, and some above both.
    importance = np.float32([1.3, 0.4, 5.0, 0.95, 2.0])
    options = {"gamma": 0.9, "lam": lam, "rho_clip": 1.5, "trace_clip": 0.9}
    compiled = jax.jit(lambda *columns: vtrace(*columns, **options))
    for pattern in itertools.product(["continues", "terminated", "cut"], repeat=4):
        endings = np.array([*pattern, "cut"])
        cut, discount = endings != "continues", 0.9 * (endings != "terminated")
        next_value = np.where(cut, at_cut, np.roll(value, -1))

        target, advantage = compiled(
            reward, value, next_value, endings == "terminated", cut, importance
        )

        td_error = reward + discount * next_value - value
        expected = value + [vtrace_sum(t, td_error, importance, cut, **options) for t in range(5)]
        np.testing.assert_allclose(target, expected, atol=1e-5)
        following = np.where(cut, next_value, lam * np.roll(expected, -1) + (1 - lam) * next_value)
        np.testing.assert_allclose(advantage, reward + discount * following - value, atol=1e-5)


@pytest.mark.parametrize("gamma", [0.0, 0.9, 1.0])
def test_rewards_to_go_are_each_episodes_discounted_sums(gamma):
    episodes = [np.random.default_rng(n).normal(size=n) for n in (1, 37, 2, 16, 9)]
    last = np.concatenate([np.arange(len(rewards)) == len(rewards) - 1 for rewards in episodes])
    expected = [r[t:] @ gamma ** np.arange(len(r) - t) for r in episodes for t in range(len(r))]
    np.testing.assert_allclose(rewards_to_go(np.concatenate(episodes), last, gamma), expected)


def learner(name, rows, **settings):
    config = ALGORITHMS[name].settings(
        learning_rate=0.05, entropy_coef=0, max_grad_norm=None, gamma=0.8, **settings
    )
    return learner_class(config)(learner_setup(model_spec(), config, rows))


def recording_policy_gradient(monkeypatch):
    """Return a learner that records its batches, and neither compiles nor learns."""
    batches = []
    monkeypatch.setattr(Programs, "prepare", lambda *arguments: None)
    monkeypatch.setattr(Batcher, "add", lambda self, batch: batches.append(batch) or [])
    return learner("pg", 2), batches


@pytest.mark.parametrize("name", ["a2c", "impala", "pg"])
def test_one_update_is_a_step_along_the_weighted_policy_gradient(name):
    data = random_transitions([0] * 24, np.arange(24) % 6 == 5, np.random.default_rng(0))
    agent = learner(name, 24, clip_rewards=2.5, **({"rho_clip": 2.0} if name == "impala" else {}))
    before, x = head(agent, "acting.actor"), np.c_[data.obs[""], np.ones(24)]
    chosen, reward = (np.arange(24), data.action[:, 0].astype(int)), data.reward.clip(-2.5, 2.5)
    importance = special.softmax(x @ before, axis=1)[chosen] / np.exp(data.log_prob[:, 0])
    assert importance.min() < 1 < 2 < importance.max()
    assert (reward != data.reward).any()
    # The critic starts at zero, so every td_error is a reward.
    weights = importance if name == "impala" else np.ones(24)
    ahead = np.array([vtrace_sum(t, reward, weights, data.cut, 0.8, 1, 2, 1) for t in range(24)])
    advantage = reward + 0.8 * ~data.cut * np.roll(ahead, -1)
    advantage = (advantage - advantage.mean()) / advantage.std()
    advantage *= np.minimum(importance, 2 if name == "impala" else 1)

    def loss(weights):
        return -np.mean(special.log_softmax(x @ weights, axis=1)[chosen] * advantage)

    metrics = agent.learn(data, Clock(0, 0, 99))

    # Adam's first step keeps only the gradient's signs, so its size is checked by the metrics.
    gradient = x.T @ (
        advantage[:, None] * (np.eye(3)[chosen[1]] - special.softmax(x @ before, axis=1))
    )
    assert metrics["policy_loss"] == pytest.approx(loss(before), rel=1e-3)
    assert metrics["grad_norm"] == pytest.approx(np.linalg.norm(gradient) / 24, rel=1e-3)
    np.testing.assert_allclose(
        head(agent, "acting.actor"), plain_adam(loss, before, 0.05, 1, np.inf), atol=1e-4
    )
    if name != "pg":
        assert agent.save().weights["valuing.returns"] == pytest.approx(
            [ahead.mean(), ahead.std()], rel=1e-3
        )


def test_plain_policy_gradient_holds_transitions_until_their_episodes_end(monkeypatch):
    agent, batches = recording_policy_gradient(monkeypatch)
    rng = np.random.default_rng(0)
    rounds = [
        random_transitions([0, 0, 1, 1], [0, 0, 0, 0], rng),
        random_transitions([0, 0, 1, 1], [0, 0, 1, 0], rng, 2),
        random_transitions([0, 0, 1, 1], [0, 1, 0, 0], rng, 4),
    ]
    by_env = [np.concatenate([r.reward[r.env == env] for r in rounds]) for env in (0, 1)]

    for one in rounds:
        agent.learn(one, Clock(0, 0, 99))

    assert [batch.env.tolist() for batch in batches] == [[1] * 3, [0] * 6]
    for batch, rewards in zip(batches, (by_env[1][:3], by_env[0]), strict=True):
        expected = [rewards[t:] @ 0.8 ** np.arange(len(rewards) - t) for t in range(len(rewards))]
        np.testing.assert_allclose(batch.reward, expected)


def test_plain_policy_gradient_refuses_endless_episodes():
    with pytest.raises(podrace.PodraceError, match="whole episodes"):
        train(env_with("Corridor", length=10**9), algorithm={"name": "pg", "batch_size": 2})


def test_plain_policy_gradient_joins_no_episodes_across_a_gap(monkeypatch):
    agent, batches = recording_policy_gradient(monkeypatch)
    rng = np.random.default_rng(0)
    agent.learn(random_transitions([0, 0, 0], [0, 0, 0], rng), Clock(0, 0, 99))
    agent.learn(random_transitions([0, 0], [0, 1], rng, 40), Clock(9, 0, 99))
    assert list(map(len, batches)) == [2]
