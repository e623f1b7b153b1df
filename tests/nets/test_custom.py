from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest
from gymnasium import spaces

import podrace
from tests.support import ROOT, command, finish, python, train
from tests.support.envs import Bandit, box

EXAMPLE = f"{ROOT}/examples/own_network.py:Gated"


def test_a_class_from_python_gets_each_part_of_the_observation_and_learns():
    given = {}

    class Mine(eqx.Module):
        mlp: eqx.nn.MLP
        dropout: eqx.nn.Dropout

        def __init__(self, shapes, *, key, width):
            given.update(jax.tree.map(lambda leaf: leaf.shape, shapes))
            self.dropout = eqx.nn.Dropout()
            self.mlp = eqx.nn.MLP(3, width, width, 1, jax.nn.gelu, key=key)

        def __call__(self, obs):
            return self.dropout(self.mlp(obs["cue"]))

    def make():
        observation = spaces.Dict(
            cue=spaces.Discrete(3), x=box(2, 2), view=spaces.Box(0, 255, (6, 7, 3), np.uint8)
        )
        return Bandit(observation, spaces.Discrete(3), lambda obs, action: action == obs["cue"])

    custom = {"id": Mine, "kwargs": {"width": 8}}
    run = train(
        make, network={"custom": custom}, algorithm={"learning_rate": 0.02}, stop={"steps": 4000}
    )

    assert given == {"cue": (3,), "x": (2, 2), "view": (3, 6, 7)}
    assert run.summary["mean_return"] > 0.9
    policy = podrace.load(run.path, network=Mine)
    assert policy.act({"cue": 2, "x": np.zeros((2, 2)), "view": np.zeros((6, 7, 3))}) == 2
    with pytest.raises(podrace.InputError, match=r"Give network\.custom again"):
        podrace.evaluate(run.path, env=make)


def test_one_from_a_file_works_in_local_workers_and_loading_never_imports_it_unasked():
    inline = train("CartPole-v1", network={"custom": EXAMPLE})
    local = train(
        "CartPole-v1",
        "run",
        network={"custom": EXAMPLE},
        layout={"workers": 2, "inference": "local"},
    )

    assert local.summary["weights_sha256"] == inline.summary["weights_sha256"]
    assert podrace.load("run").act(np.zeros(4)) in (0, 1)
    assert (
        "runs no code unasked" in finish(python("-c", "import podrace; podrace.load('run')")).stderr
    )
    assert command("eval", "run", "--episodes", 1).returncode == 0


def test_a_module_that_gives_no_row_of_features_is_refused():
    def scalar(shapes, *, key):
        return eqx.nn.Linear(4, "scalar", key=key)

    with pytest.raises(podrace.InputError, match="1-D array of features"):
        train("CartPole-v1", network={"custom": scalar})
    assert not list(Path().iterdir())
