"""The search is tried on made-up times, which cost nothing. The runner is tried on real runs."""

import math
from itertools import count
from pathlib import Path

import numpy as np
import pytest

import podrace
from podrace.config.layers import python_layer, target_layer
from podrace.config.resolve import resolve
from podrace.studies import tuning
from podrace.studies.goal import Goal
from podrace.studies.search import Attempt, Runner, as_layers
from tests.support import command, env_with, settings


def pretend(monkeypatch, seconds_of):
    made = []

    class Pretender:
        def __init__(self, layers, goal, seed, scratch, budget_s):
            self.layers, self.left_s, self.seeds = layers, budget_s, count()
            self.rng = np.random.default_rng(seed)

        def attempt(self, changes, limit_s, seed=None, looks=None):
            config = resolve([*self.layers, *as_layers(changes)]).config
            seconds, pruned = seconds_of(config) * self.rng.lognormal(0, 0.15), False
            spent = min(seconds, limit_s)
            for look in range(1, int(spent / looks[0]) + 1) if looks else ():
                if pruned := looks[1](look, look * looks[0] / seconds):
                    spent = look * looks[0]
                    break
            self.left_s -= spent
            made.append((changes, next(self.seeds) if seed is None else seed, spent, pruned))
            reached = seconds if spent == seconds else math.inf
            return Attempt(reached, spent, [0, spent / seconds], 16, None, pruned)

    monkeypatch.setattr(tuning, "Runner", Pretender)
    return made


def valley(config):
    """The defaults take 20 s, and the best settings 5."""
    rate, envs = config.algorithm.learning_rate.start, config.rollout.envs
    return (
        5
        + 3 * math.log2(rate / 4e-3) ** 2
        + 3 * math.log2((16 if envs == "auto" else envs) / 32) ** 2
    )


def test_the_winner_is_confirmed_on_fresh_seeds_and_written_down(monkeypatch):
    made = pretend(monkeypatch, valley)
    result = podrace.tune("MountainCar-v0", target_return=1, quiet=True, algorithm={"epochs": 3})
    tuned = resolve([target_layer(result["path"])]).config
    assert result["improved"]
    assert valley(tuned) <= 8
    assert result["speedup"] == pytest.approx(20 / valley(tuned), rel=0.25)
    assert (tuned.algorithm.epochs, tuned.stop.mean_return) == (3, 1)
    assert 500 < sum(spent for _, _, spent, _ in made) <= 630
    assert any(pruned for *_, pruned in made)

    pairs, seeds = len(result["tuned_seconds"]), [seed for _, seed, _, _ in made]
    assert pairs >= 4
    assert not set(seeds[-2 * pairs :]) & set(seeds[: -2 * pairs])
    assert [changes for changes, *_ in made[-2 * pairs :]] == [{}, result["changes"]] * pairs


def test_a_lucky_trial_is_not_taken_for_a_better_one(monkeypatch):
    pretend(monkeypatch, lambda config: 10)
    results = [
        podrace.tune("MountainCar-v0", target_return=1, seed=s, quiet=True) for s in range(5)
    ]
    in_vain = [it for it in results if it["verdict"].startswith("Found nothing better")]
    assert len(in_vain) >= 4, "a 95% interval is wrong now and then"
    assert [result["path"].name for result in results[:2]] == [
        "tuned-MountainCar-v0.yaml",
        "tuned-MountainCar-v0-2.yaml",
    ]
    starting = resolve([target_layer("MountainCar-v0"), *as_layers({"stop.mean_return": 1})])
    assert resolve([target_layer(in_vain[0]["path"])]).config.algorithm == starting.config.algorithm


def test_a_start_that_never_gets_there_is_beaten_by_a_bound(monkeypatch):
    pretend(monkeypatch, lambda config: 5 if config.algorithm.learning_rate.start > 1e-3 else 1e4)
    result = podrace.tune("MountainCar-v0", target_return=1, quiet=True)
    assert result["verdict"].startswith("Over ")
    assert set(result["starting_seconds"]) == {None}


def test_a_real_run_is_timed_or_pruned(tmp_path):
    stop = {"steps": 10**9, "mean_return": 7, "window": 16}
    layers = [python_layer("test", settings(env=env_with("Matching"), stop=stop))]
    runner = Runner(layers, Goal("mean_return", 7, 16), 0, tmp_path, 600)
    done = runner.attempt({"algorithm.learning_rate": 0.01, "algorithm.gamma": 0}, 300)
    assert (done.seconds < done.spent_s, done.returns[-1] >= 7, done.envs) == (True, True, 8)
    cut = runner.attempt({"algorithm.learning_rate": 0}, 300, looks=(0.2, lambda *_: True))
    assert (cut.pruned, cut.seconds, cut.failure) == (True, math.inf, None)
    assert podrace.Run(tmp_path / "run").summary["status"] == "interrupted"


def test_a_budget_that_is_far_too_small_says_so():
    done = command("tune", "CartPole-v1", "--target-return", 475, "--budget", "0.1s")
    assert (done.returncode, done.stderr) == (0, "")
    assert "Found nothing better" in done.stdout
    assert "The budget covered only 0 trials" in Path("tuned-CartPole-v1.yaml").read_text()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"budget": "soon"}, "such as 90s"),
        ({"budget": "0m"}, "such as 90s"),
        ({"target_return": None}, "--target-return"),
        ({"out": "mine.yaml"}, "a new .yaml file"),
        ({"out": "mine.yaml/under.yaml"}, "cannot be written to"),
        ({"env": "CartPole-v99"}, "CartPole"),
    ],
)
def test_bad_input_is_refused(options, words):
    Path("mine.yaml").write_text("mine")
    with pytest.raises(podrace.InputError, match=words):
        podrace.tune("CartPole-v1", **{"target_return": 1} | options)
    assert [file.read_text() for file in Path().iterdir()] == ["mine"]
