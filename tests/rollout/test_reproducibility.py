"""Workers change the speed, never what is learned."""

import json
import os
import random
import time
from pathlib import Path

import pytest

from tests.support import env_with, train

EVERY_LAYOUT = [(0, "auto"), *((n, place) for place in ("central", "local") for n in (1, 2, 7))]
SOME_LAYOUTS = [(0, "auto"), (7, "central"), (2, "local")]
TARGETS = {
    "cartpole": lambda folder: env_with("jittery_cartpole", folder=folder),
    "counting": lambda folder: {
        "id": "tests.support.counting:Counting",
        "kwargs": {"jitter": folder},
    },
}


def nap(progress):
    time.sleep(random.SystemRandom().random() * 0.02)


@pytest.mark.parametrize("lag", [0, 1])
@pytest.mark.parametrize("target", TARGETS)
def test_the_weights_are_the_same_for_any_workers_and_timing(target, lag):
    results = set()
    for workers, inference in EVERY_LAYOUT if (target, lag) == ("cartpole", 1) else SOME_LAYOUTS:
        folder = Path(f"{inference}-{workers}").resolve()
        folder.mkdir()

        def forget_the_probe(progress, folder=folder, workers=workers):
            nap(progress)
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
            callback=forget_the_probe,
        )

        steppers = {int(file.name): json.loads(file.read_text()) for file in folder.iterdir()}
        assert len(steppers) == max(1, workers)
        assert (os.getpid() in steppers) == (workers == 0)
        if workers:
            facts = {"jax": inference == "local", "platforms": "cpu", "gpus": ""}
            assert all(found == facts for found in steppers.values())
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

    assert weights(seed=0) == weights(seed=0, eval={"every_steps": 128, "episodes": 2})
    assert len({weights(seed=0), weights(seed=1), weights(seed=0, rollout={"lag": 1})}) == 3


@pytest.mark.parametrize("generator", ["own", "numpy", "random"])
def test_every_env_and_episode_gets_its_own_random_numbers(generator):
    def play():
        layout = {"workers": 4, "inference": "central"}
        return train(env_with("Noise", generator=generator), layout=layout, stop={"steps": 128})

    first, second = play(), play()

    returns = [row["return"] for row in first.episodes]
    assert len(set(returns)) == len(returns) == 128
    assert returns == [row["return"] for row in second.episodes]
    reasons = first.summary["not_reproducible_because"]
    assert reasons == ["the env draws from a global random generator"] * (generator != "own")


def test_an_env_that_ignores_its_seed_makes_the_run_not_reproducible():
    summary = train(env_with("Noise", generator="unseeded")).summary
    assert not summary["reproducible"]
    assert "same seed" in summary["not_reproducible_because"][0]


def test_training_leaves_the_callers_global_generators_alone():
    before = random.getstate()
    train(env_with("Noise", generator="random"))
    assert random.getstate() == before
