import itertools

import jax
import numpy as np
import pytest

from podrace.algorithms.policy_gradient.critic_heads import rescale
from podrace.algorithms.returns import (
    explained_variance,
    gae,
    parallel_discounted_sum,
    sequential_discounted_sum,
    standardise,
)
from podrace.config.schema import NetworkConfig
from podrace.nets.layers import Initializer
from podrace.nets.model import CriticParams
from podrace.nets.networks import Critic
from podrace.nets.observations import Features, ObsPreprocessor
from tests.support.counting import SPEC


def mixed_n_step_return(reward, next_value, endings, gamma, lam):
    """The definition: look n steps ahead with weight (1 - lam) lam^(n-1), the rest on the last."""
    total, earned = 0.0, 0.0
    for n, ending in enumerate(endings):
        earned += gamma**n * reward[n]
        estimate = earned + (ending != "terminated") * gamma ** (n + 1) * next_value[n]
        if ending != "continues" or n == len(endings) - 1:
            return total + lam**n * estimate
        total += (1 - lam) * lam**n * estimate
    raise AssertionError


@pytest.mark.parametrize("lam", [0.0, 0.6, 1.0])
def test_gae_follows_the_definition_for_every_pattern_of_endings(lam):
    reward, value, at_cut = np.random.default_rng(1).normal(size=(3, 4)).astype(np.float32)
    compiled = jax.jit(lambda *columns: gae(*columns, gamma=0.8, lam=lam))
    for endings in map(np.array, itertools.product(["continues", "terminated", "cut"], repeat=4)):
        next_value = np.where(endings == "continues", np.roll(value, -1), at_cut)

        actual = compiled(
            reward, value, next_value, endings == "terminated", endings != "continues"
        )

        returns = [
            mixed_n_step_return(reward[t:], next_value[t:], endings[t:], 0.8, lam) for t in range(4)
        ]
        np.testing.assert_allclose(actual, returns - value, atol=1e-5)


def test_the_accelerators_recurrence_agrees_with_the_cpus():
    gain, decay = np.random.default_rng(0).random((2, 37), np.float32)
    decay[[4, 20]] = 0
    np.testing.assert_allclose(
        jax.jit(parallel_discounted_sum)(gain, decay),
        sequential_discounted_sum(gain, decay),
        rtol=1e-5,
    )


def test_a_later_episodes_rewards_leave_an_earlier_ones_advantages_alone():
    ones = np.ones(4)
    cut = np.array([False, True, False, True])
    first, second = (
        jax.jit(gae)(
            np.array([1.0, 2, later, later]), ones, ones, cut & False, cut, gamma=0.9, lam=0.9
        )
        for later in (0, 100)
    )
    assert first.tolist()[:2] == second.tolist()[:2]
    assert first.tolist()[2] != second.tolist()[2]


@pytest.mark.parametrize("values", [[3.0], [0.0] * 5, [0.1] * 7])
def test_equal_advantages_standardise_to_almost_nothing(values):
    np.testing.assert_allclose(jax.jit(standardise)(np.array(values)), 0, atol=0.02)


def test_explained_variance():
    explained = jax.jit(explained_variance)
    target = np.array([1.0, 2, 3, 6])
    actual = [explained(target, value) for value in (target, target * 0 + 9, target / 2)]
    np.testing.assert_allclose(actual, [1, 0, 0.75], atol=1e-6)
    assert float(explained(np.ones(4), target)) == 0


def test_rescaling_pools_the_statistics_and_changes_no_value():
    rng = np.random.default_rng(0)
    critic = Critic(
        ObsPreprocessor(SPEC, NetworkConfig()), NetworkConfig(hidden=[8]), 8, Initializer(rng)
    )
    object.__setattr__(critic, "head", Initializer(rng).dense(8, 1, 1.0))
    original = CriticParams(critic, np.float32([0, 1]))
    features = Features(np.float32(rng.normal(size=(5, 4))), ())
    compiled_rescale = jax.jit(rescale)
    value = jax.jit(lambda params: params.value(features, None))
    batches = rng.normal([[50], [-20], [400]], [[3], [10], [1]], (3, 100)).astype(np.float32)

    moved = original
    for count, batch in enumerate(batches, start=1):
        moved = compiled_rescale(moved, batch, 1 / count)

    np.testing.assert_allclose(moved.returns, [batches.mean(), batches.std()], rtol=1e-5)
    np.testing.assert_allclose(value(moved), value(original), atol=1e-4)
