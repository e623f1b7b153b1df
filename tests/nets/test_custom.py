"""Users' own networks, in training and when loaded."""

import pickle
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest
from gymnasium import spaces

import podrace
from podrace.config.schema import NetworkConfig
from podrace.nets.model import ModelSpec
from tests.support import ROOT, command, finish, python, train
from tests.support.envs import Bandit, box
from tests.support.exports import gym_spec

EXAMPLE = f"{ROOT}/examples/own_network.py:Gated"


def test_a_class_from_python_gets_each_part_of_the_observation_and_learns():
    received_shapes = {}

    class CueReader(eqx.Module):
        weight: jax.Array
        dropout: eqx.nn.Dropout

        def __init__(self, shapes, *, key, width):
            received_shapes.update(jax.tree.map(lambda leaf: leaf.shape, shapes))
            self.weight = jax.random.normal(key, (3, width))
            self.dropout = eqx.nn.Dropout()

        def __call__(self, obs):
            return self.dropout(jax.nn.gelu(obs["cue"] @ self.weight))

    def make_env():
        observation = spaces.Dict(
            cue=spaces.Discrete(3), x=box(2, 2), view=spaces.Box(0, 255, (6, 7, 3), np.uint8)
        )
        return Bandit(observation, spaces.Discrete(3), lambda obs, action: action == obs["cue"])

    run = train(
        make_env,
        network={"custom": {"id": CueReader, "kwargs": {"width": 8}}},
        algorithm={"learning_rate": 0.02},
        stop={"steps": 1536},
    )

    assert received_shapes == {"cue": (3,), "x": (2, 2), "view": (3, 6, 7)}
    assert run.summary["mean_return"] > 0.9
    policy = podrace.load(run.path, network=CueReader)
    assert policy.act({"cue": 2, "x": np.zeros((2, 2)), "view": np.zeros((6, 7, 3))}) == 2
    with pytest.raises(podrace.InputError, match=r"Give network\.custom again"):
        podrace.evaluate(run.path, env=make_env)


def test_a_network_from_a_file_is_rebuilt_alike_from_what_a_worker_is_sent():
    Path("net.py").write_text(
        "import equinox, jax\n"
        "def make(shapes, *, key):\n"
        "    return equinox.Partial(jax.numpy.dot, jax.random.normal(key, (3, 8)).T)\n"
    )
    network = NetworkConfig(custom=f"{Path('net.py').resolve()}:make")
    model = ModelSpec("agent", gym_spec(box(3), spaces.Discrete(2)), network, seed=0)
    in_worker = pickle.loads(pickle.dumps(model))
    np.testing.assert_equal(in_worker.acting.to_arrays(), model.acting.to_arrays())


@pytest.mark.long
def test_a_network_from_a_file_works_in_local_workers_and_is_never_imported_unasked():
    network = {"custom": EXAMPLE}
    inline = train("CartPole-v1", network=network)
    local = train(
        "CartPole-v1", "run", network=network, layout={"workers": 2, "inference": "local"}
    )

    assert local.summary["weights_sha256"] == inline.summary["weights_sha256"]
    assert podrace.load("run").act(np.zeros(4)) in (0, 1)
    new_process = finish(python("-c", "import podrace; podrace.load('run')"))
    assert "runs no code unasked" in new_process.stderr
    assert command("eval", "run", "--episodes", 1).returncode == 0


def test_a_module_that_gives_no_row_of_features_is_refused():
    def scalar(shapes, *, key):
        return eqx.Partial(jax.numpy.dot, np.ones(4, np.float32))

    with pytest.raises(podrace.InputError, match="1-D array of features"):
        train("CartPole-v1", network={"custom": scalar})
    assert not list(Path().iterdir())
