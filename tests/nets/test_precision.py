"""`network.precision: bfloat16`."""

import re

import gymnasium as gym
import jax
import numpy as np
import pytest

import podrace
from podrace.config.schema import NetworkConfig
from podrace.envs.gym_conversion import convert_spaces
from podrace.nets.inference import Inference
from podrace.nets.model import ModelSpec
from podrace.nets.policy import Policy
from podrace.runs.checkpoints import CheckpointManager
from tests.support import long, train
from tests.support.jax_tasks import signs

OBSERVATION = gym.spaces.Dict(
    image=gym.spaces.Box(0, 255, (8, 8, 3), np.uint8), x=gym.spaces.Box(-1, 1, (5,))
)


@pytest.mark.parametrize("network", [{}, {"custom": "tests.combinations.in_jax:Flat"}])
def test_hidden_layers_and_their_gradients_compute_in_it_and_a_policy_does_not(network):
    spec, _ = convert_spaces(OBSERVATION, gym.spaces.Box(-1, 1, (2,)))
    full, short = (
        ModelSpec("", spec, NetworkConfig(precision=name, **network), 0)
        for name in ("float32", "bfloat16")
    )
    OBSERVATION.seed(0)
    obs = OBSERVATION.sample()
    batch = {leaf.name: leaf.pick(obs)[None] for leaf in spec.observation}

    def hidden_sum(actor):
        return actor.step(short.reader.encode(batch, None), None)[0].sum()

    gradient = jax.jit(jax.grad(hidden_sum)).trace(short.acting.actor)
    products = re.findall(r"dot_general.*-> tensor<.*x(\w+)>", gradient.lower().as_text())
    assert set(products) == {"bf16"}
    assert {leaf.dtype for leaf in jax.tree.leaves(gradient.out_info)} == {np.dtype(np.float32)}
    exact = Policy(full).act(obs)
    assert (Policy(short).act(obs) == exact).all()
    assert (
        0
        < np.abs(Inference(short).choose(batch, None)[0] - exact).max()
        < 0.05 * np.abs(exact).max()
    )


@pytest.mark.parametrize("layout", [{"inference": "central"}, long({})])
def test_it_learns_with_the_same_probabilities_in_actor_and_learner(layout):
    network = {"precision": "bfloat16", "normalize_observations": False}
    run = train(
        signs(),
        network=network,
        algorithm={"learning_rate": 0.01, "gamma": 0},
        layout=layout,
        stop={"steps": 2560},
    )

    assert run.metrics[0]["mean_return"] < 3.2 < 4.5 < run.metrics[-1]["mean_return"]
    assert max(row["learn/behaviour_kl"] for row in run.metrics) < 1e-6
    weights = CheckpointManager(run.path).get("latest")[0].roles["agent"].state.weights
    assert weights["acting.actor.torso.mlp.layers.0.weight"].dtype == np.float32
    assert podrace.export_onnx(run.path)["agent"].exists()
