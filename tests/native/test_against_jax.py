"""The kernels give what the JAX code gives, to within rounding, on any number of threads."""

import numpy as np
import pytest

from podrace.core.actions import draw_noise
from podrace.core.learner import Clock
from podrace.native import library
from podrace.native.inference import NativeInference
from podrace.nets.inference import Inference
from tests.native.cases import CASES, ROWS, experience, make_learner, random_obs
from tests.support.learners import state_digest


@pytest.mark.parametrize("values", CASES)
def test_inference_and_learning_agree_with_jax_whatever_the_threads(values):
    (reference, model), (one, _), (three, _) = (
        make_learner(values, threads) for threads in (0, 1, 3)
    )
    rng, weights = np.random.default_rng(3), reference.acting_state()
    obs, noise = random_obs(model, ROWS, rng), draw_noise(model.spec, ROWS, rng)
    expected = Inference(model, weights).decide(obs, None, ROWS, noise)
    native = NativeInference(library.load("ppo"), model.spec, model.network, weights)
    for ours, theirs in zip(native.decide(obs, None, noise=noise)[:3], expected[:3], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5 if not model.network.squash else 2e-3)
    row = {name: values[77:78] for name, values in obs.items()}
    assert (native.decide(row, None).log_prob == native.decide(obs, None).log_prob[77]).all()

    transitions, clock = experience(reference, model), Clock(0, 0, 10**6)
    metrics = [learner.learn(transitions, clock) for learner in (reference, one, three)]
    assert state_digest(one) == state_digest(three) != state_digest(reference)
    assert metrics[1] == pytest.approx(metrics[0], rel=2e-3, abs=2e-5)
    for ours, theirs in zip(one.save(), reference.save(), strict=True):
        assert ours.keys() == theirs.keys()
        for name, array in theirs.items():
            if "target" in name and name.endswith("epsilon"):  # Nothing reads it.
                continue
            assert ours[name].dtype == array.dtype, name
            # Adam's first steps have the same size for any gradient, even for mere rounding.
            slack = 2e-5 if values["name"] == "ppo" or "optimisers" in name else 7e-4
            atol = 2e-3 * np.abs(array).max(initial=0) if "optimisers" in name else slack
            np.testing.assert_allclose(ours[name], array, rtol=1e-4, atol=atol, err_msg=name)
