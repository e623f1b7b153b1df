"""Action distributions, against SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from scipy import integrate, special, stats

from podrace.core.actions import draw_noise
from podrace.nets.compiled import Compiled
from podrace.nets.distributions import ActionDistribution, SquashedDistribution
from tests.support.exports import gym_spec

MEAN = 0.6
STD = 0.8


def compute(function, *args):
    """Run it as one quickly compiled program. Eager JAX would compile each operation."""
    return jax.tree.map(np.asarray, Compiled(function)(None, *args))


def test_a_masked_hybrid_matches_scipy():
    action_space = spaces.Tuple([spaces.MultiDiscrete([2, 4]), spaces.Box(-1, 1, (2,))])
    spec = gym_spec(spaces.Discrete(2), action_space)
    rows = 40_000
    output = np.array([0.3, -1, 2, 0, 1, 5, 0.5, -2], np.float32)
    log_std = np.array([-1.0, 0.5], np.float32)
    mask = np.array([1, 1, 1, 1, 1, 0], bool)
    first, second = special.softmax(output[:2]), special.softmax(output[2:5])
    normal = stats.norm(output[6:], np.exp(log_std))

    def evaluate(outputs, masks, noise, no_noise):
        distribution = ActionDistribution.create(spec.choices, outputs, log_std, masks)
        action = distribution.sample(noise)
        mode = distribution.sample(no_noise)[0]
        return action, distribution.log_prob(action), distribution.entropy()[0], mode

    action, log_prob, entropy, mode = compute(
        evaluate,
        np.tile(output, (rows, 1)),
        np.tile(mask, (rows, 1)),
        draw_noise(spec, rows, np.random.default_rng(0)),
        draw_noise(spec, rows, None),
    )

    choice = action[:, :2].astype(int)
    joint = np.bincount(choice[:, 0] * 4 + choice[:, 1], minlength=8).reshape(2, 4) / rows
    np.testing.assert_allclose(joint, np.outer(first, [*second, 0]), atol=0.008)
    for column in normal.cdf(action[:, 2:]).T:
        assert stats.kstest(column, "uniform").pvalue > 0.01
    expected = np.c_[
        np.log(first)[choice[:, 0]], np.log(second)[choice[:, 1]], normal.logpdf(action[:, 2:])
    ]
    np.testing.assert_allclose(log_prob, expected, atol=1e-4)
    expected = [stats.entropy(first), stats.entropy(second), *normal.entropy()]
    np.testing.assert_allclose(entropy, expected, atol=1e-5)
    assert mode.tolist() == [0, 0, 0.5, -2]


@pytest.mark.parametrize("draws", [10_000, pytest.param(1_000_000, marks=pytest.mark.long)])
def test_extreme_logits_never_choose_an_illegal_action_nor_spoil_a_gradient(draws):
    rng = np.random.default_rng(0)
    rows = 2000
    choices = 1400
    mask = np.zeros((rows, choices), bool)
    mask[np.arange(rows)[:, None], rng.integers(choices, size=(rows, 3))] = True
    mask[::2] = np.arange(choices) == rng.integers(choices, size=(rows // 2, 1))
    scale = 10.0 ** rng.integers(0, 30, (rows, 1))
    logits = (np.where(mask, -1, 1) * rng.random((rows, choices)) * scale).astype(np.float32)
    noise = draw_noise(gym_spec(spaces.Discrete(2), spaces.Discrete(choices)), rows, rng)

    def create(logits, mask):
        return ActionDistribution.create((choices,), logits, jnp.zeros(0), mask)

    sample = jax.jit(lambda logits, mask, noise: create(logits, mask).sample(noise))
    for shift in range(draws // rows):  # Each time, a row gets another row of noise.
        action = np.asarray(sample(logits, mask, np.roll(noise, shift, axis=0)))
        assert mask[np.arange(rows), action[:, 0].astype(int)].all()

    def objective(logits, mask, action):
        distribution = create(logits, mask)
        return (distribution.entropy() + distribution.log_prob(action)).sum()

    value, gradient = compute(jax.value_and_grad(objective), logits, mask, action)
    assert np.isfinite(value)
    assert np.isfinite(gradient).all()
    assert not gradient[~mask].any()


def test_the_kl_divergence_matches_scipy():
    outputs = np.array([[0.3, -1, 2, 0.5], [1, 0.2, -3, -0.4]], np.float32)
    deviations = np.array([0.5, 1.5], np.float32)

    def divergence(outputs, log_stds):
        mask = jnp.array([[True, True, False]])
        first, second = (
            ActionDistribution.create((3,), outputs[i, None], log_stds[i, None], mask)
            for i in range(2)
        )
        return first.kl_to(*second.per_row())[0]

    p, q = map(stats.norm, outputs[:, 3], deviations)
    expected = [
        stats.entropy(*special.softmax(outputs[:, :2], axis=1)),
        p.expect(lambda x: p.logpdf(x) - q.logpdf(x)),
    ]
    actual = compute(divergence, outputs, np.log(deviations))
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


def squashed(rows, mean=MEAN):
    output = jnp.tile(jnp.array([0, 0, mean]), (rows, 1))
    return SquashedDistribution.create((2,), output, jnp.full((rows, 1), np.log(STD)), None)


def squashed_density(value):
    """The slope of the probability that the action is below `value`."""
    below = stats.norm.cdf(np.arctanh([value - 1e-7, value + 1e-7]), MEAN, STD)
    return (below[1] - below[0]) / 2e-7


def test_squashed_log_probabilities_and_entropy_are_those_of_the_tanh_of_a_gaussian():
    noise = np.linspace(-3, 3, 13, dtype=np.float32)[:, None]

    def evaluate(noise):
        policy = squashed(13)
        action = policy.sample(jnp.hstack([jnp.zeros((13, 2)), noise]))
        return policy.reparameterised(noise), action, policy.log_prob(action), policy.entropy()

    (value, value_log_prob), action, action_log_prob, entropy = compute(evaluate, noise)

    np.testing.assert_allclose(value, np.tanh(MEAN + STD * noise), atol=1e-6)
    np.testing.assert_array_equal(action[:, 1:], value)
    expected = np.log(squashed_density(np.tanh(MEAN + STD * noise.astype(float))))
    np.testing.assert_allclose(value_log_prob, expected, atol=1e-3)
    np.testing.assert_allclose(action_log_prob[:, 1:], expected, atol=1e-3)
    expected, _ = integrate.quad(lambda x: special.entr(squashed_density(x)), -0.999, 0.99999)
    np.testing.assert_allclose(entropy[0], [np.log(2), expected], atol=1e-3)


def test_a_squashed_value_that_rounds_to_its_bound_has_a_finite_log_probability():
    def evaluate(mean):
        policy = squashed(1, mean)
        return policy.reparameterised(jnp.zeros((1, 1))), policy.log_prob(jnp.ones((1, 2)))

    (value, log_prob), log_prob_at_bound = compute(evaluate, np.float32(50))

    assert value == 1
    assert float(log_prob[0, 0]) == pytest.approx(stats.norm(0, STD).logpdf(0) + 100 - np.log(4))
    assert np.isfinite(log_prob_at_bound).all()
