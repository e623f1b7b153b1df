import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from scipy import special, stats

from podrace.core.spaces import RoleSpec
from podrace.envs.gym_spaces import convert_space
from podrace.nets.distributions import ActionDistribution, draw_noise


def spec_of(action):
    return RoleSpec(
        convert_space(spaces.Discrete(2), "observation"), convert_space(action, "action")
    )


def test_a_masked_hybrid_matches_scipy():
    spec, rows = (
        spec_of(spaces.Tuple([spaces.MultiDiscrete([2, 4]), spaces.Box(-1, 1, (2,))])),
        40_000,
    )
    output, log_std = np.array([0.3, -1, 2, 0, 1, 5, 0.5, -2], np.float32), jnp.array([-1.0, 0.5])
    mask = np.array([1, 1, 1, 1, 1, 0], bool)
    distribution = ActionDistribution.create(
        spec.choices, jnp.tile(output, (rows, 1)), log_std, jnp.tile(mask, (rows, 1))
    )
    first, second = special.softmax(output[:2]), special.softmax(output[2:5])
    normal = stats.norm(output[6:], np.exp(log_std))

    action = np.asarray(distribution.sample(draw_noise(spec, rows, np.random.default_rng(0))))

    choice = action[:, :2].astype(int)
    joint = np.bincount(choice[:, 0] * 4 + choice[:, 1], minlength=8).reshape(2, 4) / rows
    np.testing.assert_allclose(joint, np.outer(first, [*second, 0]), atol=0.008)
    assert all(
        stats.kstest(column, "uniform").pvalue > 0.01 for column in normal.cdf(action[:, 2:]).T
    )
    expected = np.c_[
        np.log(first)[choice[:, 0]], np.log(second)[choice[:, 1]], normal.logpdf(action[:, 2:])
    ]
    np.testing.assert_allclose(distribution.log_prob(action), expected, atol=1e-4)
    entropy = [stats.entropy(first), stats.entropy(second), *normal.entropy()]
    np.testing.assert_allclose(distribution.entropy()[0], entropy, atol=1e-5)
    assert distribution.sample(draw_noise(spec, rows, None))[0].tolist() == [0, 0, 0.5, -2]


@pytest.mark.parametrize("draws", [100_000, pytest.param(1_000_000, marks=pytest.mark.long)])
def test_extreme_logits_never_choose_an_illegal_action_nor_spoil_a_gradient(draws):
    rng, rows, choices = np.random.default_rng(0), 2000, 1400
    mask = np.zeros((rows, choices), bool)
    mask[np.arange(rows)[:, None], rng.integers(choices, size=(rows, 3))] = True
    mask[::2] = np.arange(choices) == rng.integers(choices, size=(rows // 2, 1))
    scale = 10.0 ** rng.integers(0, 30, (rows, 1))
    logits = jnp.asarray(np.where(mask, -1, 1) * rng.random((rows, choices)) * scale, jnp.float32)

    def create(logits):
        return ActionDistribution.create((choices,), logits, jnp.zeros(0), jnp.asarray(mask))

    noise = jnp.asarray(draw_noise(spec_of(spaces.Discrete(choices)), rows, rng))
    draw = jax.jit(lambda d, shift: d.sample(jnp.roll(noise, shift, axis=0)))
    distribution = create(logits)
    for shift in range(draws // rows):  # Each time, a row meets another row of noise.
        action = draw(distribution, shift)
        assert mask[np.arange(rows), np.asarray(action)[:, 0].astype(int)].all()

    def objective(logits):
        return (create(logits).entropy() + create(logits).log_prob(action)).sum()

    value, gradient = jax.value_and_grad(objective)(logits)
    assert np.isfinite(value)
    assert np.isfinite(gradient).all()
    assert not np.asarray(gradient)[~mask].any()


def test_the_divergence_between_two_matches_scipy():
    outputs = np.array([[0.3, -1, 2, 0.5], [1, 0.2, -3, -0.4]], np.float32)
    mask, deviations = jnp.array([[True, True, False]]), [0.5, 1.5]
    ours, other = (
        ActionDistribution.create((3,), jnp.array([row]), jnp.log(jnp.array([deviation])), mask)
        for row, deviation in zip(outputs, deviations, strict=True)
    )
    p, q = map(stats.norm, outputs[:, 3], deviations)
    expected = [
        stats.entropy(*special.softmax(outputs[:, :2], axis=1)),
        p.expect(lambda x: p.logpdf(x) - q.logpdf(x)),
    ]
    np.testing.assert_allclose(ours.kl_to(*other.per_row())[0], expected, rtol=1e-4)
