"""Categorical values against a loop from the paper, SciPy's softmax, and closed forms."""

import math

import jax
import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from podrace.nets import choice_values
from podrace.nets.choice_values import ChoiceValues, action_weights, back_up
from podrace.nets.heads import EpsilonGreedyHead

CHOICES = 3, 2


def categorical_algorithm(probabilities, reward, discount):
    """Algorithm 1 of Bellemare et al. 2017, for one transition, on a support of -5 to 5."""
    atoms = np.linspace(-5, 5, len(probabilities))
    result = np.zeros(len(atoms))
    for atom, probability in zip(atoms, probabilities, strict=True):
        position = (min(5, max(-5, reward + discount * atom)) + 5) / (atoms[1] - atoms[0])
        lower = min(math.floor(position), len(atoms) - 2)
        result[lower] += probability * (lower + 1 - position)
        result[lower + 1] += probability * (position - lower)
    return result


@pytest.mark.parametrize("atoms", [2, 51])
def test_the_projection_is_that_of_the_paper(atoms):
    # These include targets past each end, exactly on atoms, and after a termination.
    reward = np.float32([0.37, -1.3, 9, -9, 0, 0.2, 5, 1.234, 2.5])
    discount = np.float32([0.97, 0.5, 0.99, 0.99, 1, 1, 0, 0, 0.9])
    probabilities = np.random.default_rng(0).dirichlet(np.ones(atoms), len(reward))

    projected = jax.jit(back_up)(np.float32(probabilities), reward, discount)

    expected = list(map(categorical_algorithm, probabilities, reward, discount))
    np.testing.assert_allclose(projected, expected, atol=1e-5)


def test_a_number_is_backed_up_as_it_is():
    np.testing.assert_allclose(back_up(np.float32([[8]]), np.float32([7]), np.float32([0.5])), 11)


@pytest.mark.parametrize("atoms", [1, 4])
def test_an_actions_value_and_loss_are_the_means_over_its_dimensions(atoms):
    rng = np.random.default_rng(0)
    output = rng.normal(size=(1, 6, atoms)).astype(np.float32)
    target = rng.dirichlet(np.ones(atoms), 1).astype(np.float32)

    @jax.jit
    def measure(output, action):
        values = ChoiceValues.create(output.reshape(1, -1), CHOICES)
        weights = action_weights(action, CHOICES)
        return values.mean(weights), values.mixture(weights), values.loss(weights, target)

    mean, mixture, loss = measure(output, np.float32([[2, 0]]))

    chosen = output[0, 0] + output[0, [1 + 2, 1 + 3 + 0]]
    if atoms == 1:
        expected = chosen.mean(), chosen.mean(), ((chosen - target) ** 2).mean()
    else:
        distribution = softmax(chosen, axis=1).mean(axis=0)
        cross_entropy = -(log_softmax(chosen, axis=1) @ target[0]).mean()
        expected = distribution @ np.linspace(-5, 5, atoms), distribution, cross_entropy
    for actual, wanted in zip((mean, mixture, loss), expected, strict=True):
        np.testing.assert_allclose(actual[0], wanted, rtol=1e-5)


def test_huge_logits_give_a_finite_softmax():
    result = jax.jit(choice_values.softmax)(np.float32([[3e4, 0, -3e4], [1e12, 1e12, 0]]))
    np.testing.assert_allclose(result, [[1, 0, 0], [0.5, 0.5, 0]], atol=1e-6)


@pytest.mark.parametrize("epsilon", [0, 0.3, 1])
def test_epsilon_is_shared_among_the_legal_choices_and_the_best_is_the_most_likely(epsilon):
    head = EpsilonGreedyHead(CHOICES, 0, atoms=None, epsilon=np.float32(epsilon))
    values = np.float32([[0, -1, 9, 2, 5, 5]])
    mask = np.array([[1, 0, 1, 1, 1]], bool)

    @jax.jit
    def act(values):
        policy = head.distribution(values, np.zeros(0, np.float32), mask)
        return policy.probabilities(), policy.sample(np.zeros((1, 6), np.float32))

    probabilities, action = act(values)

    rest = epsilon / 2
    np.testing.assert_allclose(
        probabilities[0], [[rest, 0, 1 - rest], [1 - rest, rest, 0]], atol=1e-3
    )
    assert action.tolist() == [[2, 0]]
