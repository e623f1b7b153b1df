"""A new kind of body, added in `make_mlp` alone, reaches every network, its size and its export."""

from itertools import pairwise

import equinox as eqx
import jax
import numpy as np
import pytest

from podrace.config.schema import NetworkConfig
from podrace.core.teammates import TeammateSpec, TeamView
from podrace.nets import layers
from podrace.nets.model import ModelSpec
from podrace.nets.sizes import network_size
from tests.support import exports

SPEC = exports.unity_spec((5,), continuous=2, branches=(3,))


class NormalisedResidual(eqx.Module):
    """Each layer is a projection, followed by a normalised residual block."""

    blocks: tuple
    width: int = eqx.field(static=True)

    def __init__(self, widths, activation, initializer, **options):
        self.blocks = tuple(
            (initializer.dense(inputs, width, 1.0), initializer.dense(width, width, 1.0))
            for inputs, width in pairwise(widths)
        )
        self.width = widths[-1]

    def __call__(self, x):
        for projection, residual in self.blocks:
            x = projection(x)
            x += jax.nn.relu(residual(layers.layer_norm(x)))
        return x


MLP = layers.MLP


@pytest.fixture(autouse=True)
def _new_body(monkeypatch):
    """Change what `make_mlp` builds. Other modules' references to `MLP` stay as they are."""
    monkeypatch.setattr(layers, "MLP", NormalisedResidual)


def body_types(network):
    def is_body(node):
        return isinstance(node, MLP | NormalisedResidual)

    return {type(node) for node in jax.tree.leaves(network, is_leaf=is_body) if is_body(node)}


@pytest.mark.parametrize("memory", [None, "gru"])
def test_the_actor_and_every_critic_get_the_new_body(memory):
    config = NetworkConfig(hidden=(8,), memory=memory)
    alone = ModelSpec("agent", SPEC, config, seed=0)
    team = TeamView((TeammateSpec("agent", SPEC, 2),), pooled=True)
    in_a_team = ModelSpec("agent", SPEC, config, seed=0, team=team)

    for network in (alone.acting, alone.valuing, alone.q_critic(1), in_a_team.valuing):
        assert body_types(network) == {NormalisedResidual}


def test_the_size_counts_the_new_bodys_layers():
    size = network_size(NetworkConfig(hidden=(8,)), SPEC, 1)
    assert size.acting_flops == 2 * (5 * 8 + 8 * 8 + 8 * 5)


def test_the_new_body_exports_with_only_unitys_operators():
    saved = exports.saved_role(SPEC)
    assert np.shape(saved.state.weights["acting.actor.torso.mlp.blocks.1.1.weight"]) == (12, 12)
    _, unity = exports.assert_acts_alike(saved, exports.Plain, exports.Unity, rows=64)
    assert set(exports.operators(unity.bytes)) <= exports.UNITYS_OPERATORS
