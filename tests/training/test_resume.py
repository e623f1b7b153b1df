"""Resuming a run, and starting a new one from its weights."""

import dataclasses
import shutil
from pathlib import Path

import gymnasium as gym
import jax
import numpy as np
import pytest

import podrace
from podrace.algorithms.base import LearnerSetup
from podrace.algorithms.ppo import PPO
from podrace.config.algorithms import PPOConfig
from podrace.config.schema import NetworkConfig
from podrace.core.learner import Clock
from podrace.core.seeding import RandomStreams
from podrace.core.transitions import Transitions
from podrace.extend.envs import role_spec
from podrace.nets.model import ModelSpec
from podrace.runs import checkpoints
from podrace.runs.checkpoints import Checkpoint, CheckpointManager, SavedRole
from tests.support import settings, train
from tests.support.envs import box
from tests.training.fake_runner import fake_rounds


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run that no test may change. Its observations are not normalised."""
    return train(
        "CartPole-v1",
        tmp_path_factory.mktemp("trained") / "run",
        algorithm={"learning_rate": 0.02},
        network={"normalize_observations": False},
    )


def copy_of(run, name="run"):
    return podrace.Run(shutil.copytree(run.path, name))


def learner_state(run):
    checkpoint, _ = CheckpointManager(run.path).get("latest")
    return checkpoint.roles["agent"].state


def test_everything_is_restored_and_workers_use_it_at_once(trained):
    run, before = copy_of(trained), learner_state(trained)
    frozen = {"algorithm": {"learning_rate": 0, "normalize_rewards": False}, "stop": {"steps": 640}}

    podrace.resume(run.path, layout={"workers": 1, "inference": "local"}, quiet=True, **frozen)

    after = learner_state(run)
    for name, values in before.weights.items():
        np.testing.assert_allclose(after.weights[name], values, atol=1e-6, err_msg=name)
    assert run.metrics[-1]["learn/behaviour_kl"] < 1e-9
    assert [row["learn/updates"] for row in run.metrics] == [1, 2, 3, 4, 5]
    counts = [name for name in before.training if name.endswith("count")]
    assert len(counts) == 2
    assert all(after.training[name] == before.training[name] + 8 for name in counts)


def one_step_episodes(seed, rows=48):
    rng, tick = np.random.default_rng(seed), np.arange(rows)
    obs = {"": rng.normal(seed, size=(rows, 2)).astype(np.float32)}
    return Transitions(
        env=np.zeros(rows, int),
        slot=np.zeros(rows, int),
        tick=tick,
        next_tick=tick + 1,
        version=np.ones(rows, int),
        obs=obs,
        action=rng.normal(size=(rows, 1)).astype(np.float32),
        log_prob=np.log(rng.uniform(0.1, 0.4, (rows, 1)), dtype=np.float32),
        reward=rng.normal(size=rows),
        terminated=np.ones(rows, bool),
        truncated=np.zeros(rows, bool),
        cut=np.ones(rows, bool),
        cut_obs=obs,
    )


def test_a_learner_restored_from_disk_makes_the_update_that_the_original_would():
    spec = role_spec(box(2), gym.spaces.Box(-1, 1, (1,)))
    setup = LearnerSetup(
        blueprint=ModelSpec("agent", spec, NetworkConfig(hidden=[]), 0),
        settings=PPOConfig(minibatch_size=48, epochs=5, kl_limit=None),
        envs=48,
        rollout_length=1,
        streams=RandomStreams(0),
        devices=jax.devices()[:1],
        env_steps=48,
    )
    original, restored = PPO(setup), PPO(setup)
    original.learn(one_step_episodes(seed=0), Clock(1, 0, 99))
    checkpoint = Checkpoint(1, {"agent": SavedRole(spec, original.save(), {})}, {})
    file = CheckpointManager(Path()).add("step", checkpoint, 1)
    restored.restore(checkpoints.read(file).roles["agent"].state)

    for learner in (original, restored):
        learner.learn(one_step_episodes(seed=1), Clock(1, 48, 99))

    for actual, expected in zip(restored.save(), original.save(), strict=True):
        for name in expected:
            np.testing.assert_allclose(actual[name], expected[name], atol=1e-6, err_msg=name)


@pytest.mark.parametrize("workers", [0, pytest.param(3, marks=pytest.mark.long)])
def test_two_resumes_match_each_other_whatever_their_workers(trained, workers):
    run, other = copy_of(trained, "a"), copy_of(trained, "b")

    podrace.resume(run.path, stop={"steps": 1024}, quiet=True)
    podrace.resume(other.path, stop={"steps": 1024}, layout={"workers": workers}, quiet=True)

    assert run.summary["weights_sha256"] == other.summary["weights_sha256"]
    assert run.summary["env_steps"] == 1024
    assert run.episodes[: len(trained.episodes)] == trained.episodes
    assert run.summary["mean_return"] == pytest.approx(
        np.mean([row["return"] for row in run.episodes])
    )


@pytest.mark.long
def test_counters_and_schedules_stay_exact_past_two_to_the_31():
    run, start = train("CartPole-v1"), 2**31 - 100
    saved, _ = CheckpointManager(run.path).get("latest")
    saved.roles["agent"].state.weights["acting.observations.seen"] = np.array(start)
    progress = saved.progress | {"env_steps": start, "rounds": 2**31}
    CheckpointManager(run.path).add(
        "step", dataclasses.replace(saved, env_steps=start, progress=progress), 1
    )

    podrace.resume(run.path, stop={"steps": start + 256}, quiet=True)

    assert [row["env_steps"] for row in run.metrics[-2:]] == [2**31 + 28, 2**31 + 156]
    assert learner_state(run).weights["acting.observations.seen"] == 2**31 + 156
    assert run.metrics[-1]["learn/learning_rate"] == pytest.approx(1e-3 * 128 / (start + 256))
    assert run.metrics[-1]["learn/max_lag"] == 0


@pytest.mark.parametrize("stop", [{}, {"mean_return": 5, "window": 2}])
@fake_rounds()
def test_resuming_a_finished_run_changes_nothing(stop, capsys):
    run = train("CartPole-v1", stop=stop)
    before = run.summary
    assert podrace.resume(run.path).summary == before
    assert "has already reached" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"env": "Acrobot-v1"}, r"the observation space is Box\(6\), not Box\(4\)"),
        ({"network": {"activation": "relu"}}, "need network.activation to be tanh"),
    ],
)
def test_weights_that_do_not_fit_are_refused_and_nothing_is_lost(trained, changes, message):
    run = copy_of(trained)
    before = (run.path / "config.yaml").read_text(), run.summary
    with pytest.raises(podrace.InputError, match=message):
        podrace.resume(run.path, stop={"steps": 1024}, **changes)
    with pytest.raises(podrace.InputError, match=message):
        train("CartPole-v1", init_from=run.path, **changes)
    with pytest.raises(podrace.InputError, match=message):
        podrace.evaluate(run.path, **changes)
    assert ((run.path / "config.yaml").read_text(), run.summary) == before


@fake_rounds()
def test_a_lambda_must_be_given_again():
    run = train(lambda: gym.make("CartPole-v1"))
    with pytest.raises(podrace.InputError, match="env=make_env in Python"):
        podrace.resume(run.path, stop={"steps": 640})
    again = podrace.resume(
        run.path, env=lambda: gym.make("CartPole-v1"), stop={"steps": 640}, quiet=True
    )
    assert again.summary["env_steps"] == 640


def test_init_from_takes_the_weights_and_network_but_starts_the_counters_afresh(trained):
    options = settings(stop={"steps": 1}, algorithm={"learning_rate": 0})
    del options["network"]

    run = podrace.train("CartPole-v1", init_from=trained.path, seed=1, quiet=True, **options)

    obs = np.random.default_rng(0).normal(size=(9, 4))
    new, source = podrace.load(run.path), podrace.load(trained.path)
    np.testing.assert_array_equal(new.probabilities(obs), source.probabilities(obs))
    np.testing.assert_allclose(new.value(obs), source.value(obs), atol=1e-4)
    assert (run.metrics[0]["round"], run.metrics[0]["learn/updates"]) == (1, 1)
    with fake_rounds():
        resumed = podrace.resume(run.path, stop={"steps": run.summary["env_steps"] + 1}, quiet=True)
    origin = resumed.summary["init_from"]
    assert origin == str(trained.path.resolve() / "checkpoints/step-000000000512.safetensors")
    assert origin in resumed.summary["not_reproducible_because"][0]
