"""The search is tested on simulated times, which cost nothing, and the runner on real runs."""

import math
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import podrace
from podrace.config.layers import python_layer, target_layer
from podrace.config.resolve import resolve
from podrace.studies import tuning
from podrace.studies.confirmation import Confirmation
from podrace.studies.goal import Goal
from podrace.studies.runner import Candidate, Pruning, TrialResult, TrialRunner, as_layers
from podrace.studies.space import SearchSpace
from tests.support import command, env_with, settings
from tests.support.replay import NAME as RECORDING_LEARNER


class SimulatedTrial(NamedTuple):
    changes: dict
    seed: int
    spent_s: float
    pruned: bool


def simulate_trials(monkeypatch, seconds_of):
    """Make each trial take about `seconds_of(config)`. Return a list that collects the trials."""
    trials = []

    class SimulatedRunner:
        def __init__(self, layers, goal, seed, scratch, budget_s):
            self.layers = layers
            self.remaining_s = budget_s
            self.seeds = count()
            self.rng = np.random.default_rng(seed)

        def run(self, changes, limit_s, seed=None, pruning=None):
            config = resolve([*self.layers, *as_layers(changes)]).config
            seconds = seconds_of(config) * self.rng.lognormal(0, 0.15)
            spent_s = min(seconds, limit_s)
            pruned = False
            num_checks = int(spent_s / pruning.interval_s) if pruning else 0
            for check in range(1, num_checks + 1):
                if pruned := pruning.should_prune(check, check * pruning.interval_s / seconds):
                    spent_s = check * pruning.interval_s
                    break
            self.remaining_s -= spent_s
            seed = next(self.seeds) if seed is None else seed
            trials.append(SimulatedTrial(changes, seed, spent_s, pruned))
            return TrialResult(
                seconds=seconds if spent_s == seconds else math.inf,
                spent_s=spent_s,
                scores=[0, spent_s / seconds],
                num_envs=16,
                failure=None,
                pruned=pruned,
            )

    monkeypatch.setattr(tuning, "TrialRunner", SimulatedRunner)
    return trials


def seconds_to_score(config):
    """The defaults take 20 s, and the best settings 5."""
    rate = config.algorithm.learning_rate.start
    envs = 16 if config.rollout.envs == "auto" else config.rollout.envs
    return 5 + 3 * math.log2(rate / 4e-3) ** 2 + 3 * math.log2(envs / 32) ** 2


def test_the_winner_is_confirmed_on_fresh_seeds_and_written_down(monkeypatch):
    trials = simulate_trials(monkeypatch, seconds_to_score)
    result = podrace.tune("MountainCar-v0", target_return=1, quiet=True, algorithm={"epochs": 3})
    tuned = resolve([target_layer(result["path"])]).config
    assert result["improved"]
    assert seconds_to_score(tuned) <= 8
    assert result["speedup"] == pytest.approx(20 / seconds_to_score(tuned), rel=0.25)
    assert (tuned.algorithm.epochs, tuned.stop.mean_return) == (3, 1)
    assert 500 < sum(trial.spent_s for trial in trials) <= 630
    assert any(trial.pruned for trial in trials)

    pairs = len(result["tuned_seconds"])
    seeds = [trial.seed for trial in trials]
    assert pairs >= 4
    assert not set(seeds[-2 * pairs :]) & set(seeds[: -2 * pairs])
    assert [trial.changes for trial in trials[-2 * pairs :]] == [{}, result["changes"]] * pairs


def test_the_times_from_the_search_do_not_count_in_the_confirmation(monkeypatch):
    simulate_trials(monkeypatch, lambda config: 10)
    runner = tuning.TrialRunner([target_layer("MountainCar-v0")], None, 0, None, budget_s=600)
    confirmation = Confirmation(runner, runner.run({}, 60), budget_s=600)
    result = confirmation.run(Candidate({"algorithm.epochs": 4}, [1.0]), note=lambda line: None)
    assert not result["improved"]
    assert result["verdict"].endswith("at the median of 10 fresh seeds: within the noise.")


@pytest.mark.long
def test_a_lucky_trial_is_not_taken_for_a_better_one(monkeypatch):
    simulate_trials(monkeypatch, lambda config: 10)
    results = [
        podrace.tune("MountainCar-v0", target_return=1, seed=seed, quiet=True) for seed in range(5)
    ]
    unimproved = [
        result for result in results if result["verdict"].startswith("Found nothing better")
    ]
    assert len(unimproved) >= 4, "a 95% interval is wrong now and then"
    assert [result["path"].name for result in results[:2]] == [
        "tuned-MountainCar-v0.yaml",
        "tuned-MountainCar-v0-2.yaml",
    ]
    starting = resolve([target_layer("MountainCar-v0"), *as_layers({"stop.mean_return": 1})])
    assert (
        resolve([target_layer(unimproved[0]["path"])]).config.algorithm == starting.config.algorithm
    )


def test_the_speedup_is_a_lower_bound_if_the_starting_config_never_reaches_the_score(monkeypatch):
    simulate_trials(
        monkeypatch, lambda config: 5 if config.algorithm.learning_rate.start > 1e-3 else 1e4
    )
    result = podrace.tune("MountainCar-v0", target_return=1, algorithm="ppo", quiet=True)
    assert result["verdict"].startswith("Over ")
    assert set(result["starting_seconds"]) == {None}


def test_with_no_settings_the_search_starts_from_the_chosen_learner(monkeypatch):
    names = set()
    simulate_trials(monkeypatch, lambda config: names.add(config.algorithm.name) or 100)
    podrace.tune("Pendulum-v1", target_return=1, layout={"workers": 0}, quiet=True)
    assert names == {"fast_sac"}


def test_the_space_leaves_out_settings_that_are_held_chosen_or_absent():
    layers = [target_layer("MountainCar-v0"), *as_layers({"layout.workers": 2})]
    space = SearchSpace(resolve(layers).config, 16, lambda name: name == "algorithm.epochs")
    assert not {"algorithm.epochs", "layout.workers", "algorithm.target_rate"} & space.reach.keys()
    doublings = {"rollout.envs": 1, "algorithm.gamma": 1, "rollout.length": 0}
    assert space.changes(doublings) == {"rollout.envs": 32, "algorithm.gamma": 0.98}


def make_runner(scratch, **changes):
    stop = {"steps": 10**9, "mean_return": 7, "window": 16}
    layers = [python_layer("test", settings(env=env_with("Matching"), stop=stop, **changes))]
    return TrialRunner(layers, Goal("mean_return", 7, 16), 0, scratch, 600)


def test_a_real_run_that_is_pruned_is_interrupted(tmp_path):
    runner = make_runner(tmp_path, algorithm={"name": RECORDING_LEARNER, "sleep_s": 0.1})
    result = runner.run({}, 300, pruning=Pruning(0.2, lambda check, score: True))
    assert (result.pruned, result.seconds, result.failure) == (True, math.inf, None)
    assert result.num_envs == 8
    assert podrace.Run(tmp_path / "run").summary["status"] == "interrupted"


@pytest.mark.long
def test_a_real_run_that_reaches_the_score_is_timed(tmp_path):
    result = make_runner(tmp_path).run({"algorithm.learning_rate": 0.01, "algorithm.gamma": 0}, 300)
    assert result.seconds < result.spent_s
    assert result.scores[-1] >= 7
    assert result.num_envs == 8


def test_a_budget_that_is_far_too_small_says_so():
    Path("tuned-CartPole-v1.yaml").write_text("mine")
    done = command("tune", "CartPole-v1", "--target-return", 475, "--budget", "0.1s")
    assert (done.returncode, done.stderr) == (0, "")
    assert "Found nothing better" in done.stdout
    assert "The budget covered only 0 trials" in Path("tuned-CartPole-v1-2.yaml").read_text()
    assert Path("tuned-CartPole-v1.yaml").read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": "soon"}, "such as 90s"),
        ({"budget": "0m"}, "such as 90s"),
        ({"target_return": None}, "--target-return"),
        ({"out": "mine.yaml"}, "a new .yaml file"),
        ({"out": "mine.yaml/under.yaml"}, "cannot be written to"),
        ({"env": "CartPole-v99"}, "CartPole"),
    ],
)
def test_bad_input_is_refused(options, message):
    Path("mine.yaml").write_text("mine")
    with pytest.raises(podrace.InputError, match=message):
        podrace.tune("CartPole-v1", **{"target_return": 1} | options)
    assert [file.read_text() for file in Path().iterdir()] == ["mine"]
