"""Preprocessing of observations, against Gymnasium and NumPy."""

import jax
import numpy as np
from gymnasium import spaces

from podrace.config.schema import NetworkConfig
from podrace.core.running_moments import RunningMoments
from podrace.nets.observations import ObsPreprocessor
from tests.support.exports import gym_spec


def test_encoding_matches_gymnasiums_flatten():
    space = spaces.Tuple(
        [
            spaces.Box(-3, 3, (2, 2)),
            spaces.Box(0, 255, (2,), np.uint8),
            spaces.Dict(
                a=spaces.Discrete(19, start=2), b=spaces.MultiDiscrete([2, 3], start=[-1, 4])
            ),
            spaces.MultiBinary((2, 2)),
        ],
        seed=0,
    )
    spec = gym_spec(space, spaces.Discrete(2))
    samples = [space.sample() for _ in range(100)]
    batch = spec.empty(100)
    for row, sample in enumerate(samples):
        spec.observation.write(batch, row, sample)

    preprocessor = ObsPreprocessor(spec, NetworkConfig())
    features = jax.jit(preprocessor.encode)(batch, None).vector

    assert features.shape == (100, preprocessor.width)
    np.testing.assert_allclose(features, [spaces.flatten(space, sample) for sample in samples])


def test_moments_match_numpy_for_constant_and_far_off_features():
    spec = gym_spec(spaces.Box(-np.inf, np.inf, (3,)), spaces.Discrete(2))
    rng = np.random.default_rng(0)
    data = (rng.normal(size=(1000, 3)) * [1, 0, 0.01] + [0, 1800, 1800]).astype(np.float32)
    preprocessor = ObsPreprocessor(spec, NetworkConfig())
    moments = RunningMoments.initial(preprocessor.boxes)
    for batch in np.split(data, [1, 300, 301]):
        moments = moments.including(preprocessor.boxes, {"": batch})

    np.testing.assert_allclose(moments.mean, data.mean(0, dtype=float))
    np.testing.assert_allclose(moments.variance, data.var(0, dtype=float), atol=1e-12)
    features = np.asarray(jax.jit(preprocessor.encode)({"": data}, moments.scaling()).vector)
    np.testing.assert_allclose(features.std(0), [1, 0, 1], atol=0.01)
