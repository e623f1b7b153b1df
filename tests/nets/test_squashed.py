"""The tanh of a Gaussian, against SciPy and against its own export."""

import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from scipy import integrate, stats

from podrace.nets.distributions import SquashedDistribution
from tests.support import exports
from tests.support.envs import box

MEAN, STD = 0.6, 0.8


def squashed(rows, mean=MEAN):
    output, log_std = jnp.tile(jnp.array([0, 0, mean]), (rows, 1)), jnp.full((rows, 1), np.log(STD))
    return SquashedDistribution.create((2,), output, log_std, None)


def density(value):
    """The slope of the chance that the action is below `value`."""
    below = stats.norm(MEAN, STD).cdf(np.arctanh([value - 1e-7, value + 1e-7]))
    return (below[1] - below[0]) / 2e-7


def test_log_probabilities_and_the_entropy_are_those_of_the_squashed_value():
    noise, policy = np.linspace(-3, 3, 13, dtype="f")[:, None], squashed(13)
    value, log_prob = policy.reparameterised(noise)
    action = policy.sample(np.hstack([np.zeros((13, 2), "f"), noise]))
    expected = np.log(density(np.tanh(MEAN + STD * noise.astype(float))))

    np.testing.assert_allclose(value, np.tanh(MEAN + STD * noise), atol=1e-6)
    np.testing.assert_array_equal(action[:, 1:], value)
    np.testing.assert_allclose(log_prob, expected, atol=1e-3)
    np.testing.assert_allclose(policy.log_prob(action)[:, 1:], expected, atol=1e-3)
    entropy = integrate.quad(lambda it: -density(it) * np.log(density(it)), -0.999, 0.99999)[0]
    np.testing.assert_allclose(policy.entropy()[0], [np.log(2), entropy], atol=1e-3)


def test_a_value_that_rounds_to_its_bound_has_a_finite_log_probability():
    policy = squashed(1, mean=50.0)
    value, log_prob = policy.reparameterised(jnp.zeros((1, 1)))
    assert value == 1
    assert float(log_prob[0, 0]) == pytest.approx(stats.norm(0, STD).logpdf(0) + 100 - np.log(4))
    assert np.isfinite(policy.log_prob(jnp.ones((1, 2)))).all()


@pytest.mark.parametrize("kind", [exports.Plain, exports.Unity])
def test_the_export_acts_and_samples_alike(kind):
    if kind.unity:
        spec, style = exports.unity_spec((5,), continuous=2, branches=(3,)), exports.MLAGENTS
    else:
        action = spaces.Tuple((box(2, low=300, high=500), spaces.Discrete(3)))
        spec, style = exports.gym_spec(box(5), action), {}
    saved = exports.saved_role(spec, squash=True, **style)
    (export,) = exports.assert_acts_alike(saved, kind, rows=100)

    (parts, mask), policy = (
        exports.observe(spec, 1, np.random.default_rng(2)),
        exports.policy_of(saved),
    )
    parts = {name: values.repeat(2000, axis=0) for name, values in parts.items()}
    mask, leaf = mask if mask is None else mask.repeat(2000, axis=0), spec.action.leaves[0]
    policy.seed(0)
    ours = leaf.pick(policy.act(spec.observation.nest(parts), deterministic=False, mask=mask))
    theirs = export.act(parts, mask, None, sampled=True)[0][leaf.name]
    assert stats.ks_2samp(ours, theirs).pvalue.min() > 1e-3
