"""Policy heads: what a Policy does with each, and what its export does."""

import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats

from podrace.nets import networks
from podrace.nets.distributions import ActionDistribution
from podrace.nets.heads import PolicyHead
from tests.support import exports

DRAWS = 2000


def one_observation_many_times(spec):
    parts, mask = exports.observe(spec, 1, np.random.default_rng(2))
    parts = {name: values.repeat(DRAWS, axis=0) for name, values in parts.items()}
    return parts, None if mask is None else mask.repeat(DRAWS, axis=0)


@pytest.mark.parametrize("kind", [exports.Plain, exports.Unity])
def test_a_squashed_heads_export_acts_and_samples_as_the_policy_does(kind):
    if kind.unity:
        spec = exports.unity_spec((5,), continuous=2, branches=(3,))
        saved = exports.saved_role(spec, squash=True, **exports.MLAGENTS)
    else:
        action = spaces.Tuple((spaces.Box(300, 500, (2,)), spaces.Discrete(3)))
        spec = exports.gym_spec(spaces.Box(-1, 1, (5,)), action)
        saved = exports.saved_role(spec, squash=True)
    (export,) = exports.assert_acts_alike(saved, kind, rows=100)

    parts, mask = one_observation_many_times(spec)
    policy = exports.policy_of(saved)
    policy.seed(0)
    leaf = spec.action.leaves[0]
    expected = leaf.pick(policy.act(spec.observation.nest(parts), deterministic=False, mask=mask))
    sampled, _ = export.act(parts, mask, None, sampled=True)
    assert stats.ks_2samp(expected, sampled[leaf.name]).pvalue.min() > 1e-3


class EpsilonGreedyHead(PolicyHead):
    """Reads the outputs as Q-values. One time in four, it picks any legal choice."""

    def output_gains(self):
        return np.ones(sum(self.choices))

    def logits(self, output, mask):
        values = jnp.where(mask, output, -1e9)
        is_best = values == values.max(1, keepdims=True)
        return jnp.log(0.75 * is_best + 0.25 / mask.sum(1, keepdims=True))

    def distribution(self, output, log_std, mask):
        return ActionDistribution.create(self.choices, self.logits(output, mask), log_std, mask)


def test_a_new_head_is_one_class_for_acting_sampling_and_exporting(monkeypatch):
    spec = exports.unity_spec((5,), branches=(4,))
    monkeypatch.setattr(networks, "make_policy_head", lambda *_: EpsilonGreedyHead((4,), 0))
    saved = exports.saved_role(spec)
    parts, _ = one_observation_many_times(spec)
    mask = np.tile([True, False, True, True], (DRAWS, 1))

    probabilities = exports.policy_of(saved).probabilities((parts["[0]"][0],), mask[0])

    np.testing.assert_allclose(np.sort(probabilities), [0, 1 / 12, 1 / 12, 5 / 6], atol=1e-6)
    for export in exports.assert_acts_alike(saved, exports.Plain, exports.Unity, rows=64):
        sampled, _ = export.act(parts, mask, None, sampled=True)
        shares = np.bincount(sampled["['discrete']"][:, 0], minlength=4) / DRAWS
        np.testing.assert_allclose(shares, probabilities, atol=0.03)
