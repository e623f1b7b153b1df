"""Users' own Equinox networks, translated primitive by primitive."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from equinox import nn
from gymnasium import spaces

import podrace
from podrace.export.graph import DEFAULT_OPSET, UNITY_OPSET, Graph
from podrace.export.tensor import Tensor
from podrace.export.translation import translate
from podrace.nets.compiled import Compiled
from tests.support import ROOT
from tests.support.exports import (
    Plain,
    Unity,
    assert_acts_alike,
    gym_spec,
    run,
    saved_role,
    session,
)

RNG = np.random.default_rng(0)
KERNEL = RNG.standard_normal((2, 3, 2, 4), np.float32)
MATRIX = RNG.standard_normal((5, 3), np.float32)
ACTIVATIONS = ["relu", "relu6", "leaky_relu", "elu", "selu", "celu", "gelu", "silu", "sigmoid"]
ACTIVATIONS += ["softplus", "mish", "hard_tanh", "hard_swish", "soft_sign", "log_sigmoid"]
ACTIVATIONS += ["softmax", "log_softmax", "standardize"]


def make_layer(kind, *args, **kwargs):
    """An Equinox layer whose weights come from NumPy, which compiles nothing."""
    layer = eqx.filter_eval_shape(kind, *args, **kwargs)
    shapes, rest = eqx.partition(layer, lambda leaf: isinstance(leaf, jax.ShapeDtypeStruct))
    rng = np.random.default_rng(1)  # The same in each trace, and whichever tests ran before.
    weights = jax.tree.map(lambda leaf: 0.3 * rng.standard_normal(leaf.shape, np.float32), shapes)
    return eqx.combine(weights, rest)


def arithmetic(x):
    yield from (getattr(jax.nn, name)(x) for name in ACTIVATIONS)
    yield from (jax.nn.gelu(x, approximate=False), jnp.sin(x) * jnp.cos(x), jnp.sign(x), x**3)
    yield from (
        jnp.floor(x) + jnp.ceil(x),
        jnp.abs(x) ** 0.3,
        jax.lax.stop_gradient(x) - x[0, 0, 0],
    )
    yield from (jnp.where((x <= 0.5) & ~(x == 0) | (x > 1), x, 7), (x > 0).sum(1), x.min((0, 2)))
    yield from (jnp.linalg.norm(x), x.astype(bool), jnp.ones(2), jnp.log2(x * x + 1))


def movement(x):
    yield from (
        x[::-1, ::2],
        x[-1, 1:3],
        x[np.array([3, 0, 0])],
        x.transpose(2, 0, 1),
        x.ravel("F"),
    )
    yield from (
        *jnp.split(x, [1, 2], 1),
        jnp.stack(jnp.unstack(x, axis=1), 2),
        jnp.tile(x[0], (2, 1)),
    )
    yield from (jnp.pad(x, [(0, 0), (1, 2), (0, 1)], constant_values=3), jnp.repeat(x, 2, 1))
    yield from (jnp.append(x, np.arange(2.0)), jnp.broadcast_to(x[0, :, :1], (2, 6, 3)))
    yield from (
        x @ MATRIX,
        jnp.einsum("ji,abj->iab", MATRIX, x),
        jnp.einsum("aik,ajk->aji", x, x[:, :2]),
    )
    yield from (jnp.einsum("jk,abj->jkb", MATRIX, x), x[0, 0] @ x[1, 1])


def layers(x):
    key = np.zeros(2, np.uint32)
    yield make_layer(nn.Conv2d, 4, 6, (3, 2), (2, 1), ((1, 2), (0, 1)), (1, 2), 2, key=key)(x)
    yield make_layer(nn.Conv1d, 6, 2, 3, padding="SAME", key=key)(x[0])
    yield jax.vmap(make_layer(nn.Conv1d, 6, 2, 2, key=key))(x)
    layout = "NHWC", "HWIO", "NHWC"
    yield jax.lax.conv_general_dilated(x[None, ..., :2], KERNEL, (1, 2), "SAME", None, None, layout)
    yield from (nn.MaxPool2d(3, 2, 1)(x), nn.AvgPool2d((2, 3), 2, 1)(x), nn.MaxPool1d(2)(x[0]))
    yield jax.lax.reduce_window(x, -np.inf, jax.lax.max, (2, 3, 1), (2, 1, 1), "VALID")
    yield from (make_layer(nn.LayerNorm, 5)(x[0, 0]), make_layer(nn.RMSNorm, 5)(x[0, 0]))
    yield from (make_layer(nn.GroupNorm, 2, 4)(x), nn.AdaptiveAvgPool2d((2, 2))(x))
    yield make_layer(nn.MultiheadAttention, 2, 4, key=key)(*[x[0, :, :4]] * 3)


def translated(function, opset=DEFAULT_OPSET):
    graph = Graph(opset)
    x = Tensor.input(graph, "x", np.float32, (4, 6, 5))
    translate(jax.vmap(function), x).output("y", np.float32)
    return session(graph.to_bytes())


@pytest.mark.parametrize("family", [arithmetic, movement, layers])
def test_primitives_match_jax_in_both_opsets(family):
    def function(x):
        return jnp.concatenate([jnp.ravel(y).astype(float) for y in family(x)])

    x = np.random.default_rng(2).standard_normal((7, 4, 6, 5), np.float32)
    x[:, 0, 1] = 0
    with jax.numpy_rank_promotion("allow"):
        expected = np.asarray(Compiled(jax.vmap(function))(None, x))
        models = [translated(function, opset) for opset in (DEFAULT_OPSET, UNITY_OPSET)]
    for model in models:
        for rows in (1, 7):
            actual = run(model, {"x": x[:rows]})["y"]
            np.testing.assert_allclose(actual, expected[:rows], 1e-5, 1e-5, strict=True)


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (jnp.sort, "primitive sort, which cannot be exported"),
        (lambda x: jax.lax.scan(lambda c, row: (c + row, c), x[0], x)[0], "primitive scan"),
        (lambda x: x.astype(int), "convert_element_type to int32"),
        (lambda x: x[(x[0, 0] > 0).sum()], "indices that depend on the observation"),
        (lambda x: jnp.take(x, np.array([9]), 0), "indices out of range"),
        (lambda x: jax.lax.conv(x[None], x[None], (1, 1), "VALID"), "a kernel that depends"),
    ],
)
def test_any_other_primitive_is_refused_by_name(function, complaint):
    with pytest.raises(podrace.InputError, match=complaint):
        translated(function)


class ConvNetwork(eqx.Module):
    conv: nn.Conv2d
    mlp: nn.MLP
    dropout: nn.Dropout

    def __init__(self, shapes, *, key):
        self.conv = make_layer(nn.Conv2d, 3, 2, 3, key=key)
        self.dropout = nn.Dropout()
        self.mlp = make_layer(nn.MLP, 2 * 4 * 5 + 3 + 2 + 2, 8, 8, 1, jax.nn.gelu, key=key)

    def __call__(self, obs):
        parts = self.conv(obs["view"]).ravel(), obs["cue"], obs["x"][0][1], obs["x"][1][0]
        return self.dropout(self.mlp(jnp.concatenate(parts)))


def test_a_module_gets_each_part_of_the_observation_as_in_training():
    observation = spaces.Dict(
        cue=spaces.Discrete(3, start=5),
        x=spaces.Tuple([spaces.Box(-9, 9, (2, 2)), spaces.MultiBinary([1, 2])]),
        view=spaces.Box(0, 255, (6, 7, 3), np.uint8),
    )
    spec = gym_spec(observation, spaces.Box(-5, 5, (3,)))
    assert_acts_alike(saved_role(spec, 0.3, custom={"id": ConvNetwork}, memory="gru"), Plain)


def test_a_module_exports_for_unity():
    def make(shapes, *, key):
        return make_layer(nn.MLP, 4, 8, 8, 1, jnp.tanh, key=key)

    spec = gym_spec(spaces.Box(-9, 9, (4,)), spaces.Box(-1, 1, (2,)))
    assert_acts_alike(saved_role(spec, custom={"id": make}), Unity, rows=64)


@pytest.mark.long
def test_the_example_network_exports_for_unity_too():
    custom = {"id": f"{ROOT}/examples/own_network.py:Gated"}
    spec = gym_spec(spaces.Box(-9, 9, (4,)), spaces.Box(-1, 1, (2,)))
    assert_acts_alike(saved_role(spec, custom=custom), Plain, Unity)
