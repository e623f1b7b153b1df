"""Signals and cloning learn what the same run does not learn without them."""

from pathlib import Path

import numpy as np
import pytest

import podrace
from podrace.unity.demos import read_demo
from tests.support import SHARED, sparse, train
from tests.support.unity import build, learn, scalars

BASIC = SHARED / "mlagents/samples/ExpertBasic.demo"


def score(env, steps, network=(), **algorithm):
    rollout, algorithm = {"envs": 16, "length": 64}, {"minibatch_size": 256} | algorithm
    network = {"hidden": [64, 64]} | dict(network)
    sizes = {"rollout": rollout, "stop": {"steps": steps}, "network": network}
    return train(f"{sparse.__name__}:{env}", algorithm=algorithm, **sizes)


@pytest.mark.long
@pytest.mark.parametrize("signal", ["rnd", "curiosity"])
def test_novelty_finds_a_reward_that_plain_ppo_does_not(signal):
    assert score("Rooms", 60_000, **{signal: True}).summary["mean_return"] > 0.8
    assert score("Rooms", 60_000).summary["mean_return"] < 0.1


@pytest.mark.parametrize(
    ("steps", "method", "settings"),
    [
        (4000, "cloning", {"epochs": 30}),
        pytest.param(50_000, "gail", {"gamma": 0.9}, marks=pytest.mark.long),
        pytest.param(
            50_000,
            "gail",
            {"gamma": 0.9, "use_actions": True, "use_vail": True},
            marks=pytest.mark.long,
        ),
    ],
)
def test_with_the_reward_off_an_agent_does_as_it_is_shown(steps, method, settings):
    def mean_return(expert):
        demos = sparse.record(Path("demos"), sparse.Homing(), expert, 100)
        run = score("Homing", steps, reward_scale=0, **{method: {"demos": demos, **settings}})
        return podrace.evaluate(run.path, episodes=20).mean_return

    assert mean_return(sparse.homing_expert) > 12
    assert mean_return(lambda obs: -sparse.homing_expert(obs)) < 3


@pytest.mark.skipif(not BASIC.exists(), reason="Unity's samples are not here")
def test_cloning_unitys_basic_expert_reproduces_its_actions():
    expert = read_demo(BASIC.read_bytes(), None)

    def chances(strength):
        cloning = {"demos": BASIC, "epochs": 60, "strength": strength}
        run = train(f"{sparse.__name__}:Basic", algorithm={"reward_scale": 0, "cloning": cloning})
        each = podrace.load(run.path).probabilities(expert.obs["[0]"])
        return np.choose(expert.action[:, 0].astype(int), each.T)

    assert chances(3).min() > 0.9 and chances(0).max() < 0.4


@pytest.mark.long
@pytest.mark.parametrize("name", ["a2c", "impala"])
def test_the_other_algorithms_learn_from_gail_on_several_devices_with_memory(name):
    demos = sparse.record(Path("demos"), sparse.Basic(), lambda obs: 2, 5)
    gail = {"demos": demos, "use_actions": True, "gamma": 0.0, "learning_rate": 0.01}
    algorithm = {
        "name": name,
        "reward_scale": 0,
        "learning_rate": 0.01,
        "gail": gail,
        "rnd": {"strength": 0},
    }
    changes = {
        "layout": {"devices": "a0_l12"},
        "network": {"memory": "gru"},
        "stop": {"steps": 15_000},
    }
    run = train(f"{sparse.__name__}:Basic", algorithm=algorithm, **changes)
    assert run.metrics[3]["mean_return"] < 0.5 and run.summary["mean_return"] > 0.8


@pytest.mark.long
def test_a_team_with_cameras_entities_and_memory_takes_every_signal_under_ml_agents_tags():
    seen = [{"image": [3, 20, 20]}, {"entities": [3, 4]}, {"vector": 3, "goal": True}]
    shape = {
        "name": "Team",
        "group_size": 2,
        "observations": seen,
        "continuous": 1,
        "branches": [2, 3],
    }
    player = build(game="shaped", behaviors=[shape])
    network = {"hidden_units": 16, "num_layers": 1, "normalize": True}
    trainer = {
        "trainer_type": "poca",
        "max_steps": 1000,
        "summary_freq": 500,
        "hyperparameters": {"batch_size": 128, "buffer_size": 256, "num_epoch": 1},
        "network_settings": network | {"memory": {"memory_size": 8, "sequence_length": 4}},
    }
    expert, _ = learn({"behaviors": {"Team": trainer}}, "--env", player, "--run-id", "expert")
    podrace.evaluate(expert.path, record="team.safetensors")
    own, demos = {"network_settings": network}, {"demo_path": "team.safetensors"}
    gail = own | demos | {"use_actions": True, "use_vail": True}
    trainer |= {"reward_signals": {"curiosity": own, "rnd": own, "gail": gail}}
    run, _ = learn(
        {"behaviors": {"Team": trainer | {"behavioral_cloning": demos}}}, "--env", player
    )

    kinds = "Reward", "Value Estimate", "Baseline Estimate"
    tags = {f"Policy/{it} {kind}" for it in ("Curiosity", "Rnd", "Gail") for kind in kinds}
    losses = "Curiosity Forward", "Curiosity Inverse", "RND", "GAIL", "GAIL KL", "Pretraining"
    tags |= {f"Losses/{it} Loss" for it in losses}
    others = "Policy Estimate", "Expert Estimate", "Grad Mag Loss", "Beta"
    assert tags | {f"Policy/GAIL {it}" for it in others} <= scalars(run.path / "Team").keys()
    assert (run.path / "Team.onnx").exists()
