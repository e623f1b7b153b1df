"""The convolution, and which observations count as images."""

import jax
import numpy as np
import pytest
from gymnasium import spaces
from scipy import signal

import podrace
from podrace.config.images import find_images
from podrace.config.schema import NetworkConfig
from podrace.nets.compiled import Compiled
from podrace.nets.convolution import convolve
from podrace.nets.observations import pixels
from tests.support.exports import gym_spec


def spec_of(observation):
    return gym_spec(observation, spaces.Discrete(2))


def frames(*shape, high=255, dtype=np.uint8):
    return spaces.Box(0, high, shape, dtype)


@pytest.mark.parametrize(
    ("size", "stride", "sides"), [(8, 4, (23, 20)), (4, 2, (9, 12)), (3, 1, (5, 6))]
)
def test_the_convolution_matches_scipy_and_its_gradients_match_xlas_own(size, stride, sides):
    rng = np.random.default_rng(0)
    x, kernel = (
        rng.normal(size=shape).astype(np.float32) for shape in [(2, *sides, 3), (size, size, 3, 5)]
    )

    def reference(x, kernel):
        layout = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(
            x, kernel, (stride, stride), "VALID", dimension_numbers=layout
        )

    expected = signal.correlate(x[1], kernel[..., 4], mode="valid")[::stride, ::stride, 0]
    cotangent = rng.normal(size=(2, *expected.shape, 5)).astype(np.float32)

    def evaluate(x, kernel):
        output, backward = jax.vjp(lambda x, kernel: convolve(x, kernel, stride=stride), x, kernel)
        _, reference_backward = jax.vjp(reference, x, kernel)
        return output, backward(cotangent), reference_backward(cotangent)

    output, gradients, reference_gradients = Compiled(evaluate)(None, x, kernel)

    np.testing.assert_allclose(np.asarray(output)[1, ..., 4], expected, atol=1e-4)
    for ours, theirs in zip(gradients, reference_gradients, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (frames(4, 84, 84), ("nature", (84, 84, 4))),
        (frames(210, 160, 3), ("nature", (210, 160, 3))),
        (frames(2, 40, 48, 3), ("nature", (40, 48, 6))),
        (frames(64, 64), ("nature", (64, 64, 1))),
        (frames(10, 10, 7, high=1, dtype=np.float32), ("small", (10, 10, 7))),
        (frames(12, 8, 8, high=1), ("small", (8, 8, 12))),
        (frames(8, 8, 12, high=1), ("small", (8, 8, 12))),
        (frames(8, 8, high=1), None),
        (frames(128), None),
        (frames(3, 3, 2, high=1), None),
        (spaces.Box(-np.inf, np.inf, (10, 10, 3)), None),
    ],
)
def test_what_counts_as_an_image(space, expected):
    images = find_images(spec_of(space), NetworkConfig())
    assert [(image.encoder, image.shape) for image in images] == ([expected] if expected else [])
    assert find_images(spec_of(space), NetworkConfig(encoder="flat")) == ()


def test_an_encoder_with_no_image_to_read_is_refused():
    with pytest.raises(podrace.InputError, match="sides of 36 or more"):
        find_images(spec_of(frames(10, 10, 3)), NetworkConfig(encoder="nature"))


def test_channels_go_last_and_bytes_become_fractions():
    (image,) = find_images(spec_of(frames(2, 6, 7)), NetworkConfig())
    stored = np.arange(84, dtype=np.uint8).reshape(1, 2, 6, 7)
    np.testing.assert_allclose(pixels(image, stored), np.moveaxis(stored, 1, -1) / 255, rtol=1e-6)
