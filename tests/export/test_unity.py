"""What Unity's runtime relies on, held against the models that come with ML-Agents."""

import numpy as np
import onnx
import pytest
from gymnasium import spaces

import podrace
from podrace.export.model import to_onnx
from tests.support import SHARED
from tests.support.exports import MLAGENTS, gym_spec, run, saved_role, session, unity_spec

SAMPLES = SHARED / "mlagents/samples"
LSTM = {"memory": "lstm", "memory_size": 64}
MODELS = {
    "3DBall": (unity_spec((8,), continuous=2), {}),
    "Basic": (unity_spec((20,), branches=(3,)), {}),
    "Hallway": (unity_spec((105,), (3,), branches=(5,)), LSTM),
    "Sorter": (unity_spec((20, 23), (10,), (8,), branches=(3, 3, 3)), {}),
    "deterContinuous2vis8vec2action_v2_0": (unity_spec((8,), continuous=2), {}),
    "deterDiscrete1obs3action_v2_0": (unity_spec((20,), branches=(3,)), {}),
    "hybrid0vis8vec_2c_2_3d_v2_0": (unity_spec((8,), continuous=2, branches=(2, 3)), LSTM),
}


def declared(tensors):
    """Return each tensor's name, type and shape. An axis of any length is None."""
    rows = []
    for tensor in tensors:
        tensor_type = tensor.type.tensor_type
        shape = [None if axis.dim_param else axis.dim_value for axis in tensor_type.shape.dim]
        rows.append((tensor.name, tensor_type.elem_type, shape))
    return rows


def constant_outputs(model):
    graph = model.graph
    values = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Identity" and node.input[0] in values:
            values[node.output[0]] = values[node.input[0]]
    return {output.name: values[output.name] for output in graph.output if output.name in values}


def opsets(model):
    return [opset.version for opset in model.opset_import]


def first_run(model):
    """Unity reads the constants by running a model once, on one row of zeros."""
    shapes = {name: [1, *shape[1:]] for name, _, shape in declared(model.graph.input)}
    zeros = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    return run(session(model.SerializeToString()), zeros)


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="Unity's sample models are not at hand")
@pytest.mark.parametrize("name", MODELS)
def test_tensors_constants_and_opset_are_those_of_unitys_model(name):
    spec, network = MODELS[name]
    theirs = onnx.load(SAMPLES / f"{name}.onnx")
    ours = onnx.load_from_string(to_onnx(saved_role(spec, **MLAGENTS, **network), unity=True))

    assert declared(ours.graph.input) == declared(theirs.graph.input)
    expected = declared(theirs.graph.output)
    outputs = declared(ours.graph.output)
    if network:  # These two are older than deterministic outputs, and misdeclare the batch.
        outputs = [output for output in outputs if not output[0].startswith("deterministic_")]
        expected[-1][2][0] = None
    assert outputs == expected
    values = first_run(ours)
    known = constant_outputs(theirs)
    if name.startswith("hybrid"):  # It says that it has no memory, beside a state of 128.
        del known["memory_size"]
    assert "version_number" in known
    for output, value in known.items():
        np.testing.assert_array_equal(values[output], value, strict=True)
    assert opsets(ours) == opsets(theirs)
    assert ours.ir_version <= theirs.ir_version


def test_an_empty_sensor_keeps_its_input_and_a_camera_its_shape():
    saved = saved_role(unity_spec((3, 20, 24), (0,), (2,), branches=(2,)), encoder="simple")
    model = onnx.load_from_string(to_onnx(saved, unity=True))
    shapes = [shape[1:] for _, _, shape in declared(model.graph.input)]
    assert shapes == [[3, 20, 24], [0], [2], [2]]
    assert all(np.isfinite(value).all() for value in first_run(model).values())


@pytest.mark.parametrize(
    ("observation", "action", "reason"),
    [
        (spaces.Discrete(4), spaces.Discrete(2), r"observation Discrete\(4\) .* gives floats"),
        (spaces.Box(-1, 1, (2, 2, 2)), spaces.Discrete(2), "only an image has three axes"),
        (spaces.Box(0, 1, (2,)), spaces.Discrete(3, start=-1), "count from 0, not from -1"),
        (spaces.Box(0, 1, (2,)), spaces.Box(0, 5, (1,), int), "a float, not int64"),
    ],
)
def test_spaces_that_do_not_fit_are_refused_with_the_reason(observation, action, reason):
    with pytest.raises(podrace.InputError, match=reason):
        to_onnx(saved_role(gym_spec(observation, action)), unity=True)
