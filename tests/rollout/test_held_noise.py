"""Held noise: how long it lasts, what it leaves unchanged, and the probabilities it gives."""

import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats

from podrace.config.traits import Traits
from podrace.extend.envs import role_spec
from podrace.rollout.held_noise import HeldNoise
from tests.support import long, train

HYBRID = role_spec(spaces.Discrete(2), spaces.Tuple([spaces.Discrete(3), spaces.Box(-1, 1, (2,))]))
AGENTS = 200


def noise_history(steps=300, **traits):
    """Return each part of the noise by step, agent and column. The agents' order varies."""
    noise = HeldNoise(HYBRID, Traits(held_noise_steps=8, **traits), num_envs=AGENTS // 4)
    rng = np.random.default_rng(0)
    history = []
    for _ in range(steps):
        order = rng.permutation(AGENTS)
        drawn = noise.draw(order // 4, order % 4, rng)
        history.append([part[np.argsort(order)] for part in drawn])
    return [np.array(part) for part in zip(*history, strict=True)]


def test_holds_follow_their_law_and_each_steps_noise_is_the_usual_one():
    total, held, _ = noise_history(steps=900, replays=True)

    changes = np.diff(held[..., 0], axis=0) != 0
    lengths = np.concatenate([np.diff(np.flatnonzero(agent))[:250] for agent in changes.T])
    chances = np.arange(1, 9) ** -2.0
    expected = len(lengths) * chances / chances.sum()
    assert stats.chisquare(np.bincount(lengths)[1:], expected).pvalue > 0.01
    np.testing.assert_array_equal(np.diff(total[..., 0], axis=0) != 0, changes)

    independent = total[::10].reshape(-1, 5)
    assert stats.kstest(independent[:, 0], "gumbel_r").pvalue > 0.01
    assert stats.kstest(independent[:, 4], "norm").pvalue > 0.01
    # With two continuous dimensions, half of the variance is held.
    assert np.mean(total[..., 3:] * held) ** 2 == pytest.approx(0.5, abs=0.03)


def test_a_policy_gradient_gets_the_density_given_the_held_noise_and_fresh_choices():
    total, held, change = noise_history(steps=5, held_noise_share=0.7)

    conditional = stats.norm(np.sqrt(0.7) * held, np.sqrt(0.3)).logpdf(total[..., 3:])
    marginal = stats.norm.logpdf(total[..., 3:])
    np.testing.assert_allclose(marginal + change[..., 1:], conditional, atol=1e-4)
    assert not change[..., 0].any()
    assert np.diff(total[..., :3], axis=0).all()


def frozen_ppo(target, squash=False, **layout):
    algorithm = {"held_noise_steps": 16, "learning_rate": 0}
    network = {"squash": squash, "normalize_observations": False, "initial_std": 0.5}
    return train(target, algorithm=algorithm, network=network, layout=layout).metrics


@pytest.mark.parametrize(
    ("target", "squash"), [("Pendulum-v1", False), long("jax:Pendulum-v1", True)]
)
def test_ppo_finds_the_probabilities_that_acted(target, squash):
    """With fresh data, a mistake in either side's probabilities would show as a KL."""
    assert max(row["learn/behaviour_kl"] for row in frozen_ppo(target, squash)) < 1e-6


@pytest.mark.long
def test_a_compiled_rollout_has_the_same_noise_as_a_worker():
    compiled = frozen_ppo("jax:Pendulum-v1", devices="a0_l1")
    stepped = frozen_ppo("jax:Pendulum-v1", workers=1, inference="central")
    assert compiled[-1]["learn/value_loss"] == pytest.approx(stepped[-1]["learn/value_loss"], 1e-3)
