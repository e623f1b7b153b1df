"""Exports against `policy.act`, in onnxruntime."""

import copy
from collections import Counter

import jax
import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats

from podrace.config.schema import NetworkConfig
from podrace.export.model import to_onnx
from tests.support.exports import (
    MLAGENTS,
    ROWS,
    UNITYS_OPERATORS,
    Plain,
    Unity,
    assert_acts_alike,
    gym_spec,
    operators,
    policy_of,
    saved_role,
    session,
    unity_spec,
)

INF = np.inf
FEW_ROWS = 128


def box(*shape, dtype=np.float32):
    return spaces.Box(-INF, INF, shape, dtype)


def test_every_kind_of_space():
    observation = spaces.Dict(
        cell=spaces.Discrete(19, start=2**30 + 1),
        dice=spaces.MultiDiscrete([[2, 3], [4, 2]], np.int16, start=[[0, -3], [1, 5]]),
        pair=spaces.Tuple([box(2, 3, dtype=np.float64), spaces.MultiBinary(3), box()]),
        counts=spaces.Box(-3, 3, (2,), np.int8),
    )
    action = spaces.Dict(
        move=spaces.Discrete(3, start=-1),
        heat=spaces.Box(300, 500, (1,)),
        more=spaces.Tuple(
            [
                spaces.Box(
                    np.array([-INF, 0, -INF, -0.1]), np.array([INF, INF, 2, 0.3]), dtype=float
                ),
                spaces.MultiDiscrete([2, 5], np.int32, start=[7, -2]),
                spaces.MultiBinary([2, 1]),
                spaces.Box(0, 9, (2, 2), np.uint8),
                spaces.Box(-2, 2, (2,), np.int32),
                box(),
            ]
        ),
    )
    assert_acts_alike(saved_role(gym_spec(observation, action, masked=True)), Plain)


NETWORKS = {
    "tanh": (unity_spec((8,), continuous=2), {}),
    "no layers": (unity_spec((3,), branches=(4,)), {"hidden": (), "normalize_observations": False}),
    "gru": (unity_spec((5,), continuous=2), {"memory": "gru", "activation": "elu"}),
    "lstm": (unity_spec((5,), branches=(3,)), {"memory": "lstm", "activation": "relu"}),
    "unity's lstm": (
        unity_spec((5,), (0,), (3,), continuous=2, branches=(2, 3)),
        MLAGENTS | {"memory": "lstm", "memory_size": 8},
    ),
    "normalised": (unity_spec((5,), continuous=2), {"rms_norm": True, "squash": True}),
    "q-values": (unity_spec((5,), branches=(3, 2)), {"q_values": True}),
    "categorical q-values": (
        unity_spec((5,), branches=(3, 2)),
        {"q_values": True, "atoms": 5, "rms_norm": True, "activation": "relu"},
    ),
    "critic only": (unity_spec((3, 8, 8), (4,), (5,), continuous=2), {"critic_only": ["0", "1"]}),
    "entities and goals": (
        unity_spec((4, 3), (2,), (5,), (3, 6), (3, 4, 5), (3,), continuous=3, goals=(1, 4, 5)),
        MLAGENTS | {"hypernetwork": True, "encoder": "fully_connected"},
    ),
    "entities alone": (unity_spec((5, 3), continuous=2), {}),
    "a flattened image": (unity_spec((3, 2, 2), continuous=2), {"encoder": "flat"}),
}


@pytest.mark.parametrize("rows", [FEW_ROWS, pytest.param(ROWS, marks=pytest.mark.long)])
@pytest.mark.parametrize("name", NETWORKS)
def test_networks(name, rows):
    spec, network = NETWORKS[name]
    _, unity = assert_acts_alike(saved_role(spec, **network), Plain, Unity, rows=rows)
    assert set(operators(unity.bytes)) <= UNITYS_OPERATORS


IMAGES = {
    "nature": (3, 36, 45),
    "small": (2, 6, 7),
    "residual": (3, 9, 12),
    "simple": (1, 29, 22),
    "nature_cnn": (2, 47, 36),
    "match3": (4, 5, 7),
    "fully_connected": (3, 2, 4),
    "resnet": (3, 16, 23),
}


def test_the_cases_cover_every_encoder_and_activation():
    schema = NetworkConfig.model_json_schema()["properties"]
    assert set(schema["encoder"]["enum"]) == {"auto", "flat", *IMAGES}
    used = {network.get("activation", "tanh") for _, network in NETWORKS.values()}
    assert set(schema["activation"]["enum"]) == used


@pytest.mark.parametrize("rows", [32, pytest.param(ROWS, marks=pytest.mark.long)])
@pytest.mark.parametrize("encoder", IMAGES)
def test_image_encoders(encoder, rows):
    style = {} if encoder in ("nature", "small", "residual") else MLAGENTS
    saved = saved_role(unity_spec(IMAGES[encoder], (2,), continuous=4), encoder=encoder, **style)
    _, unity = assert_acts_alike(saved, Plain, Unity, rows=rows)
    assert set(operators(unity.bytes)) <= UNITYS_OPERATORS


@pytest.mark.parametrize("unity", [False, True])
def test_convolutions_are_conv_operators_with_no_transposes_between_them(unity):
    saved = saved_role(unity_spec((3, 24, 24), continuous=1), encoder="resnet", **MLAGENTS)
    nodes = Counter(operators(to_onnx(saved, unity=unity)))
    assert (nodes["Conv"], nodes["MaxPool"], nodes["Concat"]) == (15, 3, 0)
    assert (nodes["Transpose"], nodes["Reshape"]) == (1, 1), "only to flatten the last image"


def test_a_set_large_enough_for_the_column_layout_exports():
    saved = saved_role(unity_spec((130, 3), (2,), continuous=2))
    assert_acts_alike(saved, Plain, Unity, rows=4)


def test_a_gymnasium_envs_images_and_bounds_in_both_kinds_of_model():
    class Cameras(Unity):
        def sensor(self, leaf, values):
            return {
                "['grey']": lambda: values[:, None] / 4,
                "['rgb']": lambda: np.moveaxis(values, -1, 1) / 255,
                "['stack']": lambda: np.moveaxis(values, -1, 2).reshape(-1, 6, 5, 5),
                "['time']": lambda: values[:, None],
            }[leaf.name]()

    observation = spaces.Dict(
        grey=spaces.Box(0, 4, (5, 6)),
        rgb=spaces.Box(0, 255, (6, 7, 3), np.uint8),
        stack=spaces.Box(0, 1, (2, 5, 5, 3)),
        time=box(),
    )
    wide = spaces.Box(np.float32([300, 0]), np.float32([500, INF]))
    action = spaces.Tuple([wide, spaces.Discrete(4), box(2, 1), spaces.MultiBinary(2)])
    saved = saved_role(gym_spec(observation, action), encoder="small")
    assert_acts_alike(saved, Plain, Cameras, rows=FEW_ROWS)


@pytest.mark.parametrize("kind", [Plain, Unity])
def test_samples_are_distributed_as_the_policys_are(kind):
    saved = saved_role(unity_spec((5,), continuous=2, branches=(3, 4)), **MLAGENTS)
    policy = policy_of(saved)
    rows = 20_000
    obs = np.linspace(-2, 2, 5, dtype=np.float32)
    mask = np.array([1, 1, 1, 1, 0, 1, 1], bool)
    many = np.tile(obs, (rows, 1))
    masks = np.tile(mask, (rows, 1))
    policy.seed(0)
    expected = policy.act((many,), deterministic=False, mask=masks)

    sampled, _ = kind(saved).act({"[0]": many}, masks, None, sampled=True)

    values, choices = sampled["['continuous']"], sampled["['discrete']"]
    assert np.abs(values).max() == 1
    assert stats.ks_2samp(values, expected["continuous"]).pvalue.min() > 1e-3
    assert abs(np.corrcoef(values.T)[0, 1]) < 0.03
    joint = np.outer(*policy.probabilities((obs,), mask)).astype(float).ravel()
    counts = np.bincount(choices[:, 0] * 4 + choices[:, 1], minlength=12)
    assert not counts[joint == 0].any()
    assert stats.chisquare(counts[joint > 0], joint[joint > 0] * rows / joint.sum()).pvalue > 1e-3


@pytest.mark.parametrize("kind", [Plain, Unity])
def test_dqns_samples_are_epsilon_greedy(kind):
    saved = saved_role(unity_spec((5,), branches=(4,)), q_values=True, atoms=5)
    saved.state.weights["acting.actor.policy_head.epsilon"] = np.array(0.3, np.float32)
    rows = 5000
    obs = np.linspace(-2, 2, 5, dtype=np.float32)
    mask = np.array([1, 0, 1, 1], bool)
    feeds = {"[0]": np.tile(obs, (rows, 1))}, np.tile(mask, (rows, 1))

    export = kind(saved)
    (best,) = export.act(*feeds, None)[0].values()
    (sampled,) = export.act(*feeds, None, sampled=True)[0].values()

    expected = 0.1 * mask + 0.7 * (np.arange(4) == best[0])
    counts = np.bincount(sampled.ravel(), minlength=4)
    assert not counts[1]
    assert stats.chisquare(counts[mask], rows * expected[mask]).pvalue > 1e-3


@pytest.mark.parametrize("kind", [Plain, Unity])
@pytest.mark.parametrize("draws", [4000, pytest.param(1_000_000, marks=pytest.mark.long)])
def test_no_illegal_choice_among_1400_with_extreme_logits(kind, draws):
    export = kind(saved_role(unity_spec((4,), branches=(1400,)), head=1e12))
    rng = np.random.default_rng(0)
    rows = np.arange(2000)[:, None]
    for _ in range(draws // len(rows)):
        mask = np.zeros((len(rows), 1400), bool)
        mask[rows, rng.integers(1400, size=(len(rows), rng.integers(1, 4)))] = True
        parts = {"[0]": rng.standard_normal((len(rows), 4), np.float32)}
        for sampled in (True, False):
            actions, _ = export.act(parts, mask, None, sampled)
            assert mask[rows, actions["['discrete']"]].all()


def test_exporting_compiles_nothing_and_changes_nothing():
    spec, network = NETWORKS["entities and goals"]
    saved = saved_role(spec, memory="lstm", **network)
    events = []
    before = copy.deepcopy(saved.state.weights)
    for array in saved.state.weights.values():
        array.flags.writeable = False

    def listen(event, *args, **details):
        if not event.endswith("jaxpr_trace_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        models = [to_onnx(saved, unity=unity) for unity in (True, False, True)]
        assert not events
        jax.jit(lambda x: x + 1)(0)
        assert events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert models[0] == models[2]
    np.testing.assert_equal(saved.state.weights, before)


def test_leaves_whose_paths_read_alike_get_inputs_of_their_own():
    observation = spaces.Dict({"a": spaces.Dict(b=box(1)), "a.b": box(2), "é \udcff": box(3)})
    model = session(to_onnx(saved_role(gym_spec(observation, box(1))), unity=False))
    widths = {tensor.name: tensor.shape[1] for tensor in model.get_inputs()}
    assert widths == {"obs.a.b": 1, "obs.a.b_": 2, "obs.é \\udcff": 3}
