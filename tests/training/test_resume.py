import dataclasses
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import podrace
from podrace.runs import checkpoints
from podrace.runs.checkpoints import CheckpointManager
from tests.support import train


def state(run):
    return CheckpointManager(run.path).get("latest")[0].roles["agent"].state


def test_everything_is_restored_and_remote_actors_use_it_at_once():
    run = train(
        "Pendulum-v1",
        "run",
        algorithm={"learning_rate": 0.02},
        network={"normalize_observations": False},
    )
    before = state(run)
    frozen = {"algorithm": {"learning_rate": 0, "normalize_rewards": False}, "stop": {"steps": 640}}

    podrace.resume(run.path, layout={"workers": 2, "inference": "local"}, quiet=True, **frozen)

    after = state(run)
    for name, values in before.weights.items():
        np.testing.assert_allclose(after.weights[name], values, atol=1e-6, err_msg=name)
    assert run.metrics[-1]["learn/behaviour_kl"] < 1e-9
    assert [row["learn/updates"] for row in run.metrics] == [1, 2, 3, 4, 5]
    counts = [name for name in before.training if name.endswith("count")]
    assert len(counts) == 2
    assert all(after.training[name] == before.training[name] + 8 for name in counts)


def test_a_learner_restored_from_disk_makes_the_update_that_the_original_would():
    from podrace.core.learner import Clock
    from tests.algorithms.test_ppo import SPEC, learner, one_step_episodes

    original, restored = (learner({"normalize_observations": True}) for _ in range(2))
    original.learn(one_step_episodes(), Clock(1, 0, 99))
    path = CheckpointManager(Path()).add(
        "step",
        checkpoints.Checkpoint(1, {"a": checkpoints.SavedRole(SPEC, original.save(), {})}, {}),
        1,
    )
    restored.restore(checkpoints.read(path).roles["a"].state)

    data = one_step_episodes()
    for ppo in (original, restored):
        ppo.learn(
            dataclasses.replace(data, obs={"": data.obs[""] + 1}, reward=-data.reward),
            Clock(1, 48, 99),
        )

    for ours, theirs in zip(restored.save(), original.save(), strict=True):
        for name in theirs:
            np.testing.assert_allclose(ours[name], theirs[name], atol=1e-6, err_msg=name)


def test_two_resumes_match_each_other_whatever_their_workers():
    run = train("CartPole-v1", "a")
    first_life = run.episodes
    shutil.copytree("a", "b")

    podrace.resume("a", stop={"steps": 1024}, quiet=True)
    other = podrace.resume("b", stop={"steps": 1024}, layout={"workers": 3}, quiet=True)

    assert run.summary["weights_sha256"] == other.summary["weights_sha256"]
    assert run.summary["env_steps"] == 1024
    assert run.episodes[: len(first_life)] == first_life
    assert run.summary["mean_return"] == pytest.approx(
        np.mean([row["return"] for row in run.episodes])
    )


def test_counters_and_schedules_stay_exact_past_two_to_the_31():
    run, start = train("CartPole-v1"), 2**31 - 100
    saved = CheckpointManager(run.path).get("latest")[0]
    saved.roles["agent"].state.weights["acting.observations.seen"] = np.array(start)
    progress = saved.progress | {"env_steps": start, "rounds": 2**31}
    CheckpointManager(run.path).add(
        "step", dataclasses.replace(saved, env_steps=start, progress=progress), 1
    )

    podrace.resume(run.path, stop={"steps": start + 256}, quiet=True)

    assert [row["env_steps"] for row in run.metrics[-2:]] == [2**31 + 28, 2**31 + 156]
    assert state(run).weights["acting.observations.seen"] == 2**31 + 156
    assert run.metrics[-1]["learn/learning_rate"] == pytest.approx(1e-3 * 128 / (start + 256))
    assert run.metrics[-1]["learn/max_lag"] == 0


@pytest.mark.parametrize("stop", [{}, {"mean_return": 5, "window": 2}])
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
def test_weights_that_do_not_fit_are_refused_and_nothing_is_lost(changes, message):
    run = train("CartPole-v1")
    before = (run.path / "config.yaml").read_text(), run.summary
    with pytest.raises(podrace.InputError, match=message):
        podrace.resume(run.path, stop={"steps": 1024}, **changes)
    with pytest.raises(podrace.InputError, match=message):
        train("CartPole-v1", init_from=run.path, **changes)
    with pytest.raises(podrace.InputError, match=message):
        podrace.evaluate(run.path, **changes)
    assert ((run.path / "config.yaml").read_text(), run.summary) == before


def test_a_lambda_must_be_given_again():
    run = train(lambda: gym.make("CartPole-v1"))
    with pytest.raises(podrace.InputError, match="env=make_env in Python"):
        podrace.resume(run.path, stop={"steps": 640})
    again = podrace.resume(
        run.path, env=lambda: gym.make("CartPole-v1"), stop={"steps": 640}, quiet=True
    )
    assert again.summary["env_steps"] == 640


def test_init_from_takes_the_weights_and_network_but_starts_the_counters_afresh():
    source = train(
        "CartPole-v1", algorithm={"learning_rate": 0.02}, network={"normalize_observations": False}
    )
    options = {"layout": {"workers": 0}, "stop": {"steps": 1}, "algorithm": {"learning_rate": 0}}

    run = podrace.train("CartPole-v1", init_from=source.path, seed=1, quiet=True, **options)

    obs = np.random.default_rng(0).normal(size=(9, 4))
    ours, theirs = podrace.load(run.path), podrace.load(source.path)
    np.testing.assert_array_equal(ours.probabilities(obs), theirs.probabilities(obs))
    np.testing.assert_allclose(ours.value(obs), theirs.value(obs), atol=1e-4)
    assert (run.metrics[0]["round"], run.metrics[0]["learn/updates"]) == (1, 1)
    resumed = podrace.resume(run.path, stop={"steps": run.summary["env_steps"] + 1}, quiet=True)
    origin = resumed.summary["init_from"]
    assert origin == str(source.path.resolve() / "checkpoints/step-000000000512.safetensors")
    assert origin in resumed.summary["not_reproducible_because"][0]
