"""Exports for Godot, fed and read as the plugin does, against podrace's own Policy."""

import numpy as np
import onnx
import pytest
from gymnasium import spaces

import podrace
from podrace.core.errors import InputError
from podrace.export.model import to_onnx
from tests.support import long
from tests.support.exports import gym_spec, observe, policy_of, run, saved_role, session

ROWS = 50
VECTOR = spaces.Box(-np.inf, np.inf, (5,))


def push(size):
    return spaces.Box(-1, 1, (size,))


def ordered(**entries):
    return spaces.Dict(list(entries.items()))


def read_as_the_plugin(output, action_space):
    """Return the actions by key, and the columns that the plugin skips."""
    means_only = all(isinstance(space, spaces.Box) for space in action_space.values())
    actions, skipped = {}, []
    for key, space in action_space.items():
        if isinstance(space, spaces.Discrete):
            logits, output = np.hsplit(output, [space.n])
            actions[key] = logits.argmax(axis=1)
        else:
            means, output = np.hsplit(output, space.shape)
            actions[key] = means.clip(-1, 1)
            if not means_only:
                log_stds, output = np.hsplit(output, space.shape)
                skipped.append(log_stds)
    assert not output.size
    return actions, skipped


HYBRID = ordered(turn=push(2), jump=spaces.Discrete(3), aim=push(1), fire=spaces.Discrete(2))
SENSORS = ordered(
    obs=VECTOR, gear=spaces.Discrete(4), eye_2d=spaces.Box(0, 255, (6, 7, 3), np.uint8), map=VECTOR
)


@pytest.mark.parametrize(
    ("observation", "action", "network"),
    [
        (ordered(obs=VECTOR), ordered(turn=push(2), aim=push(1)), {}),
        (ordered(obs=VECTOR), ordered(jump=spaces.Discrete(3)), {"q_values": True}),
        (ordered(obs=VECTOR), HYBRID, {"squash": True}),
        long(SENSORS, HYBRID, {"critic_only": ["map"]}),
    ],
)
def test_the_plugin_would_take_the_policys_most_likely_actions(observation, action, network):
    spec = gym_spec(observation, action)
    saved = saved_role(spec, **network)
    parts, _ = observe(spec, ROWS, np.random.default_rng(0))
    obs = {leaf.path[0]: parts[leaf.name] for leaf in spec.observation}
    feeds = {key: values.reshape(ROWS, -1).astype(np.float32) for key, values in obs.items()}
    state = np.ones(ROWS, np.float32)

    outputs = run(session(to_onnx(saved, godot=True)), feeds | {"state_ins": state})

    actions, _ = read_as_the_plugin(outputs["output"], action)
    policy = policy_of(saved)
    expected = [policy.act({key: obs[key][row] for key in obs}) for row in range(ROWS)]
    for key in action:
        np.testing.assert_allclose(actions[key], [row[key] for row in expected], atol=1e-4)
    np.testing.assert_array_equal(outputs["state_outs"], state)


def test_the_model_declares_what_the_plugin_looks_up_and_has_the_learned_deviations():
    saved = saved_role(gym_spec(VECTOR, HYBRID))
    data = to_onnx(saved, godot=True)
    model = session(data)
    feeds = {"obs": np.zeros((1, 5), np.float32), "state_ins": np.ones(1, np.float32)}
    _, log_stds = read_as_the_plugin(run(model, feeds)["output"], HYBRID)

    assert onnx.load_from_string(data).opset_import[0].version == 17
    assert [(out.name, out.shape) for out in model.get_outputs()] == [
        ("output", ["batch", 11]),
        ("state_outs", ["batch"]),
    ]
    (learned,) = (array for name, array in saved.state.weights.items() if name.endswith("log_std"))
    np.testing.assert_allclose(np.hstack(log_stds)[0], learned)


@pytest.mark.parametrize(
    ("spec", "network", "cause"),
    [
        (gym_spec(VECTOR, push(1)), {"memory": "gru"}, "no state is kept"),
        (gym_spec(VECTOR, spaces.Discrete(2), masked=True), {}, "no mask"),
        (gym_spec(VECTOR, spaces.Box(-2, 2, (1,))), {}, "from -1 to 1"),
        (gym_spec(VECTOR, spaces.Discrete(2, start=1)), {}, "count from 0"),
        (gym_spec(spaces.Tuple([VECTOR]), push(1)), {}, "flat Dictionary"),
        (gym_spec(ordered(output=VECTOR), push(1)), {}, "no input can be named"),
    ],
)
def test_a_policy_that_the_plugin_cannot_run_is_refused(spec, network, cause):
    with pytest.raises(InputError, match=f"{cause}.*without --godot"):
        to_onnx(saved_role(spec, **network), godot=True)


def test_one_model_cannot_be_for_both_engines():
    with pytest.raises(InputError, match="either for Unity or for Godot"):
        podrace.export_onnx("run", unity=True, godot=True)
