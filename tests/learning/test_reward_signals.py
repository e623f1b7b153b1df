"""Signals and cloning learn what the same run does not learn without them."""

from pathlib import Path

import numpy as np
import pytest

import podrace
from podrace.unity.demos import read_demo
from tests.support import SHARED, long, sparse, train
from tests.support.unity import build, learn, scalars

BASIC = SHARED / "mlagents/samples/ExpertBasic.demo"


def train_on(env, steps, algorithm, hidden=(64, 64), length=64, **kwargs):
    return train(
        {"id": f"{sparse.__name__}:{env}", "kwargs": kwargs},
        algorithm={"minibatch_size": 256} | algorithm,
        network={"hidden": list(hidden)},
        rollout={"envs": 16, "length": length, "groups": 1},
        stop={"steps": steps},
    )


@pytest.mark.parametrize(
    ("signal", "low", "high"), [("rnd", 0.8, 1), ("curiosity", 0.8, 1), (None, 0, 0.1)]
)
def test_only_novelty_finds_the_end_of_a_combination_lock(signal, low, high):
    novelty = {signal: {"learning_rate": 3e-3, "network": {"hidden": [32]}}} if signal else {}
    algorithm = {"learning_rate": {"start": 0.01, "end": 0.01}, "minibatch_size": 128, **novelty}
    run = train_on("Lock", 12_288, algorithm, hidden=[16], length=32)
    assert low <= run.summary["mean_return"] <= high


@pytest.mark.long
@pytest.mark.parametrize("signal", ["rnd", "curiosity"])
def test_novelty_finds_the_last_of_three_rooms_and_plain_ppo_does_not(signal):
    assert train_on("Rooms", 60_000, {signal: True}).summary["mean_return"] > 0.8
    assert train_on("Rooms", 60_000, {}).summary["mean_return"] < 0.1


@pytest.mark.long
def test_gail_with_the_reward_off_goes_to_whichever_prize_the_expert_took():
    def mean_return(expert_action):
        demos = sparse.record(Path("demos"), sparse.Basic(), lambda obs: expert_action, 5)
        gail = {"demos": demos, "use_actions": True, "gamma": 0.0, "learning_rate": 0.01}
        gail["network"] = {"hidden": [16]}
        algorithm = {"reward_scale": 0, "learning_rate": 0.01, "minibatch_size": 128, "gail": gail}
        return train_on("Basic", 4096, algorithm, hidden=[16], length=32).summary["mean_return"]

    assert mean_return(sparse.Basic.RIGHT) > 0.8
    assert mean_return(sparse.Basic.LEFT) < 0.1


@pytest.mark.parametrize(
    ("steps", "method", "settings"),
    [
        (2048, "cloning", {"epochs": 30}),
        long(50_000, "gail", {"gamma": 0.9}),
        long(50_000, "gail", {"gamma": 0.9, "use_actions": True, "use_vail": True}),
    ],
)
def test_with_the_reward_off_an_agent_does_as_it_is_shown(steps, method, settings):
    def mean_return(expert):
        demos = sparse.record(Path("demos"), sparse.Homing(), expert, 100)
        run = train_on("Homing", steps, {"reward_scale": 0, method: {"demos": demos, **settings}})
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
    demos = sparse.record(Path("demos"), sparse.Basic(), lambda obs: sparse.Basic.RIGHT, 5)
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
    tags = {f"Policy/{signal} {kind}" for signal in ("Curiosity", "Rnd", "Gail") for kind in kinds}
    losses = "Curiosity Forward", "Curiosity Inverse", "RND", "GAIL", "GAIL KL", "Pretraining"
    tags |= {f"Losses/{loss} Loss" for loss in losses}
    others = "Policy Estimate", "Expert Estimate", "Grad Mag Loss", "Beta"
    assert tags | {f"Policy/GAIL {name}" for name in others} <= scalars(run.path / "Team").keys()
    assert (run.path / "Team.onnx").exists()
