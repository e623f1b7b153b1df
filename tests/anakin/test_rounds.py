"""Whole runs on the device, against the host's path and against known values."""

import shutil

import numpy as np
import pytest

import podrace
from podrace.planning import on_device
from podrace.runs.checkpoints import CheckpointManager
from tests.support import long, settings, train
from tests.support.jax_tasks import OFFSET, signs
from tests.support.plans import plan_of
from tests.support.replay import train_replay

ROUND = 8 * 16
PPO = {"learning_rate": 0.02, "gamma": 0.8, "minibatch_size": 64}
TASK = signs(fuse=3)
REPLAY = {
    "gamma": 0.5,
    "warmup": 200,
    "minibatch_size": 64,
    "replay_size": 2000,
    "learning_rate": 0.01,
}
SIGNS = np.array([[OFFSET - 1, 0], [OFFSET + 1, 0]], np.float32)


def weights(run, which="latest"):
    return CheckpointManager(run.path).get(which)[0].roles["agent"].state.weights


def assert_close(ours, theirs, prefix="", atol=1e-3):
    for name in filter(lambda name: name.startswith(prefix), theirs):
        np.testing.assert_allclose(ours[name], theirs[name], atol=atol, rtol=1e-3, err_msg=name)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(
        TASK,
        run_dir=tmp_path_factory.mktemp("on device") / "run",
        algorithm=PPO,
        stop={"steps": 22 * ROUND},
        checkpoint={"every_steps": 2 * ROUND, "keep": 20},
        eval={"every_steps": 11 * ROUND},
    )


def test_ppo_learns_in_calls_of_several_rounds_and_stops_at_its_own(run):
    assert run.summary["layout"]["on_device"]
    assert run.summary["workload"]["rounds_per_call"] == 5
    assert [row["env_steps"] for row in run.metrics] == list(range(ROUND, 23 * ROUND, ROUND))
    assert run.metrics[-1]["learn/updates"] == 22
    first, last = run.metrics[0], run.metrics[-1]
    assert first["mean_return"] < 0.65 * first["mean_length"]
    assert last["eval/mean_return"] == last["eval/mean_length"]
    assert max(row["learn/behaviour_kl"] for row in run.metrics[5:]) < 0.01
    assert all(row["info/is_success"] == (row["length"] < 5) for row in run.episodes)


def test_the_critic_and_the_episodes_are_those_of_the_hosts_path():
    """With no reward for actions and one minibatch, neither depends on the random streams."""
    env = signs(pays=0, base=1, fuse=3)
    options = {
        "algorithm": PPO | {"minibatch_size": ROUND, "kl_limit": None},
        "stop": {"steps": 6 * ROUND},
        "kernels": False,
    }
    ours = train(env, **options)
    theirs = train(env, layout={"inference": "central"}, **options)

    assert theirs.summary["layout"]["placement"] == "inline"
    assert_close(weights(ours), weights(theirs), "valuing")
    assert_close(weights(ours), weights(theirs), "acting.observations")
    assert [row | {"seconds": 0} for row in ours.episodes] == [
        row | {"seconds": 0} for row in theirs.episodes
    ]


@pytest.mark.parametrize(
    ("devices", "changes"),
    [("a01_l01", {}), long("a0123_l0123", {"network": {"memory": "gru", "sequence_length": 6}})],
)
@pytest.mark.long
def test_neither_the_devices_nor_the_size_of_a_call_change_what_is_learned(
    run, devices, changes, monkeypatch
):
    """So a checkpoint from the middle of a call holds the weights of its own round."""
    options = {"algorithm": PPO, "stop": {"steps": 2 * ROUND}} | changes
    expected = weights(train(TASK, **options)) if changes else weights(run, 2 * ROUND)
    monkeypatch.setattr(on_device, "_MOST_ROUNDS", 1)

    sharded = train(TASK, layout={"devices": devices}, **options)

    assert sharded.summary["workload"]["rounds_per_call"] == 1
    assert_close(weights(sharded), expected)


def test_a_resume_goes_on_from_the_saved_learner(run, tmp_path):
    copy = shutil.copytree(run.path, tmp_path / "copy")

    resumed = podrace.resume(
        copy, stop={"steps": 24 * ROUND}, eval={"every_steps": None}, quiet=True
    )

    assert resumed.metrics[-1]["learn/updates"] == 24
    assert weights(resumed)["acting.observations.seen"] == 24 * ROUND
    assert resumed.metrics[-1]["mean_return"] > 0.9 * resumed.metrics[-1]["mean_length"]


def test_explain_says_that_the_device_is_the_limit(run):
    explanation = podrace.explain(run.path)
    assert explanation["time_shares"]["device"] > 0
    assert not any("rollout.lag=1" in change["flags"] for change in explanation["changes"])


@pytest.mark.long
def test_measuring_the_parts_of_a_round_does_not_change_what_is_learned(run):
    measured = train(
        TASK, algorithm=PPO, stop={"steps": 22 * ROUND}, metrics={"noise_scale_every": 1}
    )

    assert measured.summary["weights_sha256"] == run.summary["weights_sha256"]
    assert 0 < measured.metrics[10]["device/rollout_share"] <= 1
    assert any("learn/noise_scale" in row for row in measured.metrics)


@pytest.mark.parametrize(
    ("reward", "algorithm", "message"),
    [
        ("nan", PPO, "Bad data in step 40 of env 0: the reward is nan"),
        long(3e38, PPO, "not finite after 256 env steps.* 3e\\+38, in step 40 of env 0"),
        long(3e38, {"name": "dqn"} | REPLAY, "not finite after 256 env steps"),
    ],
)
def test_a_fault_in_the_middle_of_a_call_leaves_the_round_before_it(reward, algorithm, message):
    with pytest.raises(podrace.NonFiniteError, match=message):
        train(signs(poison=[40, reward]), run_dir="run", algorithm=algorithm)

    run = podrace.Run("run")
    assert run.summary["env_steps"] == 2 * ROUND
    assert all(np.isfinite(values).all() for values in weights(run).values())


@pytest.mark.parametrize(
    ("algorithm", "network", "devices"),
    [
        long({"name": "fast_sac"}, {}, "cpu"),
        ({"name": "dqn", "epsilon": 0.05}, {}, "a01_l01"),
        long(
            {
                "name": "sac",
                "updates_per_transition": 0.25,
                "target_rate": 0.05,
                "temperature": 0.01,
            },
            {},
            "cpu",
        ),
        long(
            {"name": "dqn", "epsilon": 0.05},
            {"memory": "gru", "memory_size": 8, "sequence_length": 4},
            "cpu",
        ),
    ],
)
def test_a_replay_learner_finds_the_actions_and_their_values_past_the_time_limit(
    algorithm, network, devices
):
    env = signs(continuous=algorithm["name"] != "dqn", limit=2)
    run = train(
        env,
        algorithm=REPLAY | algorithm,
        network=network,
        layout={"devices": devices},
        stop={"steps": 24 * ROUND},
    )

    policy = podrace.load(run.path)
    state = {"state": policy.initial_state(2)} if network else {}
    action = policy.act(SIGNS, **state)
    assert run.summary["layout"]["on_device"]
    assert ((action[0] if network else action).ravel() > 0).tolist() == [False, True]
    assert run.episodes[0]["env_steps"] == ROUND
    assert np.mean([row["return"] for row in run.episodes[:60]]) < 1.4
    # Without the value at the time limit, these would be 1.25.
    np.testing.assert_allclose(policy.value(SIGNS, **state), 2, atol=0.25)
    assert run.metrics[-1]["learn/updates"] == (24 * ROUND - 200) // 4


@pytest.mark.long
def test_lag_and_held_noise_are_kept_on_the_device():
    options = {
        "algorithm": PPO | {"held_noise_steps": 8},
        "network": {"normalize_observations": False},
    }
    fresh, stale = (
        train(signs(continuous=True), rollout={"lag": lag}, **options) for lag in (0, 2)
    )

    assert [row["learn/lag"] for row in stale.metrics] == [0, 1, 2, 2]
    assert max(row["learn/behaviour_kl"] for row in fresh.metrics) < 1e-6
    assert min(row["learn/behaviour_kl"] for row in stale.metrics[1:]) > 1e-4


def test_settings_that_need_the_host_are_named():
    run = train_replay(signs())
    assert not run.summary["layout"]["on_device"]
    assert "copied to the host, because the learner is your own" in run.summary["layout"]["reason"]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({}, "whole rounds run on the device"),
        ({"algorithm": {"name": "pg"}}, "pg learns from whole episodes"),
        ({"algorithm": {"rnd": {}}}, "reward signals"),
        ({"algorithm": {"batch_size": 64}}, "batch_size is not one round"),
        ({"algorithm": {"name": "dqn", "save_replay": True}}, "save_replay"),
        ({"layout": {"devices": "a0_l1"}}, "different devices"),
        ({"layout": {"devices": "a01_l01"}, "rollout": {"envs": 7}}, "7 envs do not divide"),
    ],
)
def test_the_plan_says_where_the_rounds_run(changes, reason):
    assert reason in plan_of(signs(), **settings(**changes)).layout_reason
