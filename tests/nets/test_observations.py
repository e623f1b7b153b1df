import numpy as np
from gymnasium import spaces

from podrace.config.schema import NetworkConfig
from podrace.core.spaces import RoleSpec
from podrace.envs.gym_spaces import convert_space
from podrace.nets.observations import ObsPreprocessor, RunningMoments


def spec_of(observation):
    return RoleSpec(
        convert_space(observation, "observation"), convert_space(spaces.Discrete(2), "action")
    )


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
    spec, samples = spec_of(space), [space.sample() for _ in range(100)]
    batch = spec.empty(100)
    for row, sample in enumerate(samples):
        spec.observation.write(batch, row, sample)

    reader = ObsPreprocessor(spec, NetworkConfig())
    features = reader.encode(batch, None).vector

    assert features.shape == (100, reader.width)
    np.testing.assert_allclose(features, [spaces.flatten(space, sample) for sample in samples])


def test_moments_match_numpy_for_constant_and_far_off_features():
    spec, rng = spec_of(spaces.Box(-np.inf, np.inf, (3,))), np.random.default_rng(0)
    data = (rng.normal(size=(1000, 3)) * [1, 0, 0.01] + [0, 1800, 1800]).astype(np.float32)
    reader = ObsPreprocessor(spec, NetworkConfig())
    moments = RunningMoments.initial(reader)
    for batch in np.split(data, [1, 300, 301]):
        moments = moments.including(reader, {"": batch})

    np.testing.assert_allclose(moments.mean, data.mean(0, dtype=float))
    np.testing.assert_allclose(moments.variance, data.var(0, dtype=float), atol=1e-12)
    features = np.asarray(reader.encode({"": data}, moments.scaling()).vector)
    np.testing.assert_allclose(features.std(0), [1, 0, 1], atol=0.01)
