"""Workers change the speed, never what is learned."""

import json
import os
import random
import time
from pathlib import Path

import pytest

from tests.support import env_with, train
from tests.support.replay import train_replay

EVERY_LAYOUT = [(0, "auto"), *((n, place) for place in ("central", "local") for n in (1, 2, 7))]
SOME_LAYOUTS = [(0, "auto"), (7, "central"), (2, "local")]
FEWEST_LAYOUTS = [(0, "auto"), (3, "central"), (2, "local")]
TARGETS = {
    "cartpole": lambda folder: env_with("jittery_cartpole", folder=folder),
    "counting": lambda folder: {
        "id": "tests.support.counting:Counting",
        "kwargs": {"jitter": folder},
    },
}


@pytest.mark.parametrize(
    ("target", "lag", "layouts"),
    [
        ("cartpole", 0, FEWEST_LAYOUTS),
        pytest.param("cartpole", 1, EVERY_LAYOUT, marks=pytest.mark.long),
        pytest.param("counting", 0, SOME_LAYOUTS, marks=pytest.mark.long),
        pytest.param("counting", 1, SOME_LAYOUTS, marks=pytest.mark.long),
    ],
)
def test_the_weights_are_the_same_for_any_workers_and_timing(target, lag, layouts):
    results = set()
    for workers, inference in layouts:
        folder = Path(f"{inference}-{workers}").resolve()
        folder.mkdir()

        def sleep_and_remove_the_probes_file(progress, folder=folder, workers=workers):
            time.sleep(random.SystemRandom().random() * 0.02)
            if workers and progress.metrics["round"] == 1:
                gone = [file for file in folder.iterdir() if not Path("/proc", file.name).exists()]
                for file in gone:
                    file.unlink()

        run = train(
            TARGETS[target](str(folder)),
            rollout={"envs": 16, "length": 8, "groups": 8, "lag": lag},
            algorithm={"batch_size": 32 if target == "counting" else 128, "minibatch_size": 16},
            layout={"workers": workers, "inference": inference},
            stop={"steps": 16 * 8 * 12},
            callback=sleep_and_remove_the_probes_file,
        )

        facts_by_pid = {int(file.name): json.loads(file.read_text()) for file in folder.iterdir()}
        assert len(facts_by_pid) == max(1, workers)
        assert (os.getpid() in facts_by_pid) == (workers == 0)
        if workers:
            expected = {"jax": False, "platforms": "cpu", "gpus": ""}
            assert all(facts == expected for facts in facts_by_pid.values())
        assert run.summary["reproducible"]
        if target == "cartpole":
            assert max(row["learn/max_lag"] for row in run.metrics) == lag
        else:
            assert any("roles/late/learn/updates" in row for row in run.metrics)
        episodes = tuple((row["env"], row["return"]) for row in run.episodes)
        results.add((run.summary["weights_sha256"], episodes))
    assert len(results) == 1


def test_the_hash_follows_the_seed_and_the_lag_but_not_evaluation():
    def weights(**changes):
        return train("CartPole-v1", **changes).summary["weights_sha256"]

    plain = weights(seed=0)
    assert plain == weights(seed=0, eval={"every_steps": 128, "episodes": 2})
    assert len({plain, weights(seed=1), weights(seed=0, rollout={"lag": 1})}) == 3


@pytest.mark.parametrize(
    "generator",
    [
        "numpy",
        pytest.param("own", marks=pytest.mark.long),
        pytest.param("random", marks=pytest.mark.long),
    ],
)
def test_every_env_and_episode_gets_its_own_random_numbers(generator):
    def play():
        layout = {"workers": 2, "inference": "central"}
        return train_replay(
            env_with("Noise", generator=generator), layout=layout, stop={"steps": 128}
        )

    first, second = play(), play()

    returns = [row["return"] for row in first.episodes]
    assert len(set(returns)) == len(returns) == 128
    assert returns == [row["return"] for row in second.episodes]
    reasons = first.summary["not_reproducible_because"]
    assert reasons == (
        [] if generator == "own" else ["the env draws from a global random generator"]
    )


def test_an_env_that_ignores_its_seed_makes_the_run_not_reproducible():
    summary = train_replay(env_with("Noise", generator="unseeded")).summary
    assert not summary["reproducible"]
    assert "same seed" in summary["not_reproducible_because"][0]


def test_training_leaves_the_callers_global_generators_alone():
    before = random.getstate()
    train(env_with("Noise", generator="random"), stop={"steps": 128})
    assert random.getstate() == before
