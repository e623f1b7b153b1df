"""PPO's update against a plain NumPy one, and its settings against their definitions."""

import dataclasses
import weakref

import numpy as np
import pytest
from scipy import special

import podrace
from podrace.algorithms.policy_gradient.programs import Programs
from podrace.algorithms.ppo import PPO
from podrace.config.algorithms import PPOConfig
from podrace.core import large_arrays
from podrace.core.learner import Clock
from tests.support import env_with, train
from tests.support.learners import (
    head,
    learner_setup,
    make_transitions,
    model_spec,
    plain_adam,
    state_digest,
)

ROWS = 48
CLOCK = Clock(3, 0, 1000)
long = pytest.mark.long


def learner(network=(), kernel_threads=0, **settings):
    settings = PPOConfig(**{"minibatch_size": ROWS, "epochs": 5, "kl_limit": None} | settings)
    setup = learner_setup(model_spec(**dict(network)), settings, ROWS)
    return PPO(setup._replace(kernel_threads=kernel_threads))


def one_step_episodes():
    """Stale data: the behaviour probabilities are far from the learner's, one past the cap."""
    rng = np.random.default_rng(0)
    obs = {"": rng.normal(size=(ROWS, 2)).astype(np.float32)}
    action = rng.integers(3, size=(ROWS, 1)).astype(np.float32)
    log_prob = np.log(np.append(1e-4, rng.uniform(0.1, 0.9, ROWS - 1)), dtype=np.float32)[:, None]
    return make_transitions(
        version=np.ones(ROWS, int),
        obs=obs,
        action=action,
        log_prob=log_prob,
        reward=rng.normal(size=ROWS) + 3 * action[:, 0] * obs[""][:, 0],
        terminated=np.ones(ROWS, bool),
        cut=np.ones(ROWS, bool),
        cut_obs=obs,
    )


@pytest.mark.parametrize("max_norm", [0.3, None])
@pytest.mark.parametrize("kernel_threads", [0, 2])
def test_the_update_is_adam_on_the_decoupled_objective(max_norm, kernel_threads):
    ppo = learner(
        kernel_threads=kernel_threads,
        learning_rate=0.08,
        critic_learning_rate=0.03,
        entropy_coef=0.3,
        max_grad_norm=max_norm,
    )
    data = one_step_episodes()
    actor = head(ppo, "acting.actor")
    critic = head(ppo, "valuing.critic")
    x, chosen = np.c_[data.obs[""], np.ones(ROWS)], (np.arange(ROWS), data.action[:, 0].astype(int))
    standard = (data.reward - data.reward.mean()) / data.reward.std()  # The critic starts at zero.
    proximal = special.softmax(x @ actor, axis=1)[chosen]
    importance = np.minimum(proximal / np.exp(data.log_prob[:, 0]), 100)

    def policy_loss(weights):
        p = special.softmax(x @ weights, axis=1)
        ratio = p[chosen] / proximal
        gain = np.where(standard > 0, np.minimum(ratio, 1.2), np.maximum(ratio, 0.8)) * standard
        return -np.mean(importance * gain) - 0.3 * special.entr(p).sum(1).mean()

    def value_loss(weights):
        return 0.5 * np.mean(((x @ weights)[:, 0] - standard) ** 2)

    metrics = ppo.learn(data, CLOCK)

    limit = max_norm or np.inf
    np.testing.assert_allclose(
        head(ppo, "acting.actor"), plain_adam(policy_loss, actor, 0.08, 5, limit), atol=2e-4
    )
    np.testing.assert_allclose(
        head(ppo, "valuing.critic"), plain_adam(value_loss, critic, 0.03, 5, limit), atol=2e-4
    )
    assert metrics["clip_fraction"] > 0.1
    assert (metrics["lag"], metrics["gradient_steps"]) == (2, 5)


@pytest.mark.parametrize("kernel_threads", [0, 2])
def test_an_update_that_overflows_is_discarded(kernel_threads):
    ppo = learner({"hidden": [128, 128]}, kernel_threads)
    data = one_step_episodes()
    before = state_digest(ppo)
    with pytest.raises(podrace.NonFiniteError, match="largest reward"):
        ppo.learn(dataclasses.replace(data, reward=data.reward * 1e38), CLOCK)
    assert state_digest(ppo) == before


def test_the_first_steps_metrics_are_what_they_are_called():
    ppo, data = learner(epochs=1, entropy_coef=0, normalize_rewards=False), one_step_episodes()
    data = dataclasses.replace(data, log_prob=np.full((ROWS, 1), -np.log(3), np.float32))
    advantage = (data.reward - data.reward.mean()) / data.reward.std()
    score = np.eye(3)[data.action[:, 0].astype(int)] - 1 / 3
    gradient = np.c_[data.obs[""], np.ones(ROWS)].T @ (advantage[:, None] * score) / ROWS

    metrics = ppo.learn(data, CLOCK)

    assert metrics["entropy"] == pytest.approx(np.log(3), abs=1e-3)
    assert metrics["value_loss"] == pytest.approx(np.mean(data.reward**2), rel=1e-4)
    assert metrics["grad_norm"] == pytest.approx(np.linalg.norm(gradient), rel=0.02)
    assert metrics["kl"] == metrics["clip_fraction"] == pytest.approx(0, abs=1e-7)


def test_the_kl_limit_ends_the_update_without_applying_the_step_that_found_it():
    limited = learner(learning_rate=0.05, kl_limit=0.02, epochs=20)
    steps = int(limited.learn(one_step_episodes(), CLOCK)["gradient_steps"])
    shorter = learner(learning_rate=0.05, epochs=steps)
    shorter.learn(one_step_episodes(), CLOCK)

    assert 0 < steps < 20
    np.testing.assert_allclose(
        head(limited, "acting.actor"), head(shorter, "acting.actor"), atol=1e-6
    )


def test_the_critic_has_its_own_size_or_shares_the_actors_layers(monkeypatch):
    monkeypatch.setattr(Programs, "prepare", lambda *arguments: None)  # Nothing is learned here.

    def shapes(**network):
        weights = learner(network).save().weights
        return [v.shape for name, v in weights.items() if "critic" in name and "weight" in name]

    assert shapes(hidden=[8], critic_hidden=[5, 6]) == [(2, 5), (5, 6), (6, 1)]
    assert shapes(hidden=[8], shared_critic=True) == [(8, 1)]


def test_the_learner_reproduces_the_actors_log_probabilities():
    run = train(
        "Pendulum-v1", network={"normalize_observations": False}, algorithm={"learning_rate": 0.01}
    )
    stale = train(
        "Pendulum-v1",
        network={"normalize_observations": False},
        algorithm={"learning_rate": 0.01},
        rollout={"lag": 1},
    )
    assert max(row["learn/behaviour_kl"] for row in run.metrics) < 1e-9
    assert min(row["learn/behaviour_kl"] for row in stale.metrics[1:]) > 1e-5


def test_learning_does_not_depend_on_the_unit_of_reward():
    def trained(factor):
        scale = {"id": "TransformReward", "kwargs": {"func": lambda reward: reward * factor}}
        return podrace.load(train({"id": "CartPole-v1", "wrappers": [scale]}).path)

    obs = np.random.default_rng(0).normal(size=(20, 4)) * 0.1
    small, large = trained(1e-3), trained(1e4)

    np.testing.assert_allclose(small.probabilities(obs), large.probabilities(obs), atol=1e-4)
    np.testing.assert_allclose(small.value(obs) * 1e7, large.value(obs), rtol=1e-3)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (0.002, [0.002] * 4),
        ({"start": 0.004, "end": 0}, [0.004, 0.003, 0.002, 0.001]),
        ({"start": 0.004, "end": 0.002, "steps": 256}, [0.004, 0.003, 0.002, 0.002]),
        ({"start": 0.004, "shape": "cosine", "steps": 384}, [0.004, 0.003, 0.001, 0]),
    ],
)
def test_the_learning_rate_follows_its_schedule(schedule, expected):
    run = train("CartPole-v1", algorithm={"learning_rate": schedule})
    assert [row["learn/learning_rate"] for row in run.metrics] == pytest.approx(expected)


@pytest.mark.parametrize(("pay", "minibatch_size"), [(0.0, 64), (1.0, 1)])
def test_degenerate_batches_stay_finite(pay, minibatch_size):
    run = train(
        env_with("Corridor", length=1, terminates=True, pay=pay),
        rollout={"envs": 5, "length": 13},
        algorithm={"minibatch_size": minibatch_size},
    )
    assert podrace.load(run.path).value([0]) == pytest.approx(pay, abs=0.01)
    np.testing.assert_allclose(podrace.load(run.path).probabilities([0]), 0.5, atol=0.05)


def test_the_magnet_trails_the_actor_and_is_saved():
    ppo = learner(magnet_coef=1, magnet_rate=0.25, learning_rate=0.1)
    before = head(ppo, "acting.actor")[:-1]
    ppo.learn(one_step_episodes(), CLOCK)
    saved = ppo.save()
    expected = 0.75 * before + 0.25 * head(ppo, "acting.actor")[:-1]
    np.testing.assert_allclose(saved.training["magnet.head.weight"], expected, atol=1e-6)

    again = learner(magnet_coef=1)
    again.restore(saved)
    np.testing.assert_allclose(again.save().training["magnet.head.weight"], expected, atol=1e-6)


def test_a_batch_is_released_as_soon_as_it_is_learned_from():
    """On a busy machine one of XLA's threads may hold it a moment longer, so it has many tries."""
    ppo, data = learner(), one_step_episodes()

    def is_released():
        obs = large_arrays.zeros((ROWS, 2), np.float32)
        ppo.learn(dataclasses.replace(data, obs={"": obs}), CLOCK)
        watched = weakref.ref(obs)
        del obs
        return watched() is None

    assert any(is_released() for _ in range(50))
