"""The sizes of networks, against counts made by hand."""

import tracemalloc

import pytest

from podrace.config.schema import NetworkConfig
from podrace.nets.sizes import network_size
from tests.support.exports import unity_spec

VECTOR = unity_spec((4,), branches=(2,))


def test_a_dense_network_has_the_size_of_its_matrices():
    actor = 4 * 64 + 64 * 32 + 32 * 2
    critic = 4 * 16 + 16 * 1

    size = network_size(NetworkConfig(hidden=(64, 32), critic_hidden=(16,)), VECTOR, 3)

    assert size.weights == actor + critic
    assert size.units == 64 + 32 + 3 * 16
    assert size.acting_flops == 2 * actor
    assert size.judging_flops == 2 * (actor + 3 * critic)
    assert size.working_bytes == 4 * (4 * 4 + 2 * 64 + 2 * 2)


def test_the_nature_encoder_has_the_published_weights_and_uses_each_at_every_pixel():
    kernels = 8 * 8 * 4 * 32, 4 * 4 * 32 * 64, 3 * 3 * 64 * 64
    dense = 7 * 7 * 64 * 512 + 512 * 6
    network = NetworkConfig(hidden=(), shared_critic=True)

    size = network_size(network, unity_spec((4, 84, 84), branches=(6,)), 1)

    assert size.weights == sum(kernels) + dense
    multiplies = 20**2 * kernels[0] + 9**2 * kernels[1] + 7**2 * kernels[2] + dense
    assert size.acting_flops == size.judging_flops == 2 * multiplies


def test_each_entity_adds_its_embedding_and_its_attention():
    two, three = (
        network_size(NetworkConfig(), unity_spec((count, 5), continuous=1), 1) for count in (2, 3)
    )
    assert three.acting_flops - two.acting_flops == 2 * (5 * 128 + 4 * 128 * 128)


@pytest.mark.parametrize("extra", [{}, {"memory": "lstm", "memory_size": 4096}])
def test_a_large_network_is_measured_without_allocating_it(extra):
    spec = unity_spec((4,), (2,), (3, 40, 40), continuous=1, goals=(1,))
    network = NetworkConfig(hidden=(4096, 256), hypernetwork=True, **extra)
    tracemalloc.start()
    try:
        size = network_size(network, spec, 1)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert size.weights > 2e8
    assert peak_bytes < 2e6


def test_a_users_network_is_not_run():
    def fails(shapes, *, key):
        raise AssertionError

    custom = NetworkConfig(custom={"id": fails})
    assert network_size(custom, VECTOR, 1) == network_size(NetworkConfig(), VECTOR, 1)
