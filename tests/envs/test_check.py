"""`podrace.check` finds deliberate faults, and none in sound envs."""

import gymnasium as gym
import pytest

import podrace
from tests.support import env_with
from tests.support.envs import Faulty

INLINE = {"layout": {"workers": 0}}


@pytest.mark.parametrize(
    "target", ["CartPole-v1", "Pendulum-v1", "envpool:CartPole-v1", env_with("Masked")]
)
def test_a_sound_env_has_no_problems(target):
    report = podrace.check(target, steps=300, **INLINE)
    assert report.problems == []
    assert report.steps == 300
    assert report.episodes > 0


@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        ("out of bounds", "observation['x'][0] is 7, outside its space's -1 to 1"),
        ("float64", "observation['x'] is float64, but its space says float32"),
        ("extra key", "has the key 'y'"),
        ("missing key", "no entry ['n']"),
        ("scalar", "has shape (1,)"),
        ("bad choice", "observation['n'] is 3"),
        ("nan observation", "observation['x'][1] is nan"),
        ("infinite reward", "the reward is -inf"),
        ("number flag", "terminated is 0"),
        ("raise", "ZeroDivisionError: planted"),
    ],
)
def test_each_fault_is_found_with_its_step(fault, finding):
    (problem,) = podrace.check(env_with("Faulty", fault=fault), steps=60, **INLINE).problems
    assert finding in problem
    assert "step 40" in problem


def test_a_vector_envs_fault_is_found():
    def make():
        return gym.vector.SyncVectorEnv([lambda: Faulty("out of bounds")] * 2)

    assert "is 7, outside" in podrace.check(make, steps=60, **INLINE).problems[0]


def test_a_crash_is_reported_as_a_problem():
    assert "SIGSEGV in step 40" in podrace.check(env_with("Faulty", fault="segfault")).problems[0]


@pytest.mark.parametrize("generator", ["unseeded", "numpy"])
def test_an_ignored_seed_is_found(generator):
    report = podrace.check(env_with("Noise", generator=generator), steps=20, **INLINE)
    assert "ignores its seed" in report.problems[0]
    assert any("global random generator" in note for note in report.notes) == (generator == "numpy")


def test_waiting_is_not_counted_as_cpu_time():
    report = podrace.check(env_with("Sleepy", length=10**6), steps=30, **INLINE)
    assert report.step_cpu_s < 0.003 <= report.step_s
    assert any("No episode ended" in note for note in report.notes)


def test_settings_that_training_would_refuse_for_this_envs_teams_are_problems():
    turns = {"turn_steps": {"*": 10, "plaier_0": 5}}
    report = podrace.check("pettingzoo:tictactoe", steps=20, self_play=turns, **INLINE)
    assert "no team 'plaier_0'" in report.problems[0]


@pytest.mark.parametrize("resets", [True, False])
def test_later_episodes_that_earn_nothing_point_to_the_reset(resets):
    report = podrace.check(env_with("Matching", resets=resets), steps=20, **INLINE)
    assert any("Suspect the reset" in problem for problem in report.problems) != resets
