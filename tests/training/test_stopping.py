"""Stop rules, and settings that are refused before a run starts."""

from pathlib import Path

import pytest
from gymnasium import spaces

import podrace
from tests.support import env_with, settings, train
from tests.support.envs import Bandit
from tests.training.fake_runner import fake_rounds

CORRIDOR = env_with("Corridor", length=16)  # Each round finishes 8 episodes of return 16.


@pytest.mark.parametrize(
    ("stop", "rounds", "reached"),
    [
        ({"steps": 129}, 2, False),
        ({"episodes": 17}, 3, False),
        ({"minutes": 1e-9}, 1, False),
        ({"mean_return": 16, "window": 20}, 3, True),
        ({"mean_return": 16.1, "window": 20}, 8, False),
        ({"when": "max_return >= 16"}, 1, True),
        ({"when": "mean_length > 15", "window": 9}, 2, True),
        ({"when": ["learn/updates >= 5", "mean_return < 0"]}, 5, True),
        ({"when": "eval/mean_return >= 16"}, 4, True),
    ],
)
@fake_rounds()
def test_stop_rules_act_between_rounds_and_on_full_windows(stop, rounds, reached):
    run = train(CORRIDOR, stop={"steps": 1024} | stop, eval={"every_steps": 500, "episodes": 1})
    assert (run.summary["env_steps"], run.summary["reached_target"]) == (rounds * 128, reached)


def test_rules_see_the_real_runners_episodes_updates_and_evaluations():
    rules = ["eval/mean_return >= 16", "learn/updates >= 5", "mean_length > 16"]
    run = train(
        CORRIDOR, stop={"steps": 1024, "when": rules}, eval={"every_steps": 500, "episodes": 1}
    )
    summary = run.summary
    assert (summary["env_steps"], summary["stop_reason"]) == (512, rules[0])
    assert (summary["episodes"], summary["mean_return"], summary["mean_length"]) == (32, 16, 16)
    assert [row["learn/updates"] for row in run.metrics] == [1, 2, 3, 4]
    assert not [kind for kind in summary["time_s"] if kind.startswith("wait")]


def test_is_success_is_tracked_by_default_and_can_stop_a_run():
    def make():
        return Bandit(spaces.Discrete(1), spaces.Discrete(4), lambda obs, action: action == 2)

    stop = {"steps": 50_000, "when": "info/is_success >= 0.9"}
    run = train(make, algorithm={"learning_rate": 0.01}, stop=stop)

    rates = [row["info/is_success"] for row in run.metrics]
    assert max(rates[:-1]) < 0.9 <= rates[-1] == run.summary["mean_return"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stop": {"when": "mean_retrun >= 1"}}, "Did you mean 'mean_return'"),
        ({"stop": {"when": "entropy <= 1"}}, "Did you mean 'learn/entropy'"),
        ({"checkpoint": {"when": "info/lives >= 1"}}, "must be listed in metrics.info_keys"),
        ({"checkpoint": {"best": "eval/mean_return"}}, "set eval.every_steps"),
        ({"rollout": {"groups": 9}}, "from 1 to the 8 env instances"),
        ({"rollout": {"length": 1e12}}, r"needs about .* of memory, mostly for the rollout"),
        ({"rollout": {"envs": 1e12}}, r"needs about .* of memory"),
        ({"network": {"hidden": [65536] * 9}}, "mostly for the networks"),
        ({"env": "CartPol-v1"}, "Did you mean 'CartPole-v1'"),
        ({"env": "envpool:CartPol-v1"}, "Did you mean 'CartPole-v1'"),
        ({"env": "tests.support.envs:Coridor"}, "Did you mean 'Corridor'"),
        ({"env": "nowhere.py:make"}, "There is no file"),
        ({"env": "no.such.module:make"}, "There is no module"),
        ({"env": {"id": "CartPole-v1", "wrappers": "ClipRewards"}}, "Did you mean 'ClipReward'"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(changes, message):
    with pytest.raises(podrace.InputError, match=message):
        train("CartPole-v1", **changes)
    assert not list(Path().iterdir())


def test_a_run_that_learned_nothing_or_lacked_a_statistic_says_so(capsys):
    half_a_batch = {"stop": {"steps": 1}, "rollout": {"envs": 4}, "algorithm": {"batch_size": 128}}
    run = podrace.train(CORRIDOR, **settings(metrics={"info_keys": "lives"}, **half_a_batch))
    assert [alarm["kind"] for alarm in run.summary["alarms"]] == ["no_update", "missing_statistic"]
    assert "Warning: There was no info/lives" in capsys.readouterr().out


@pytest.mark.parametrize("target", [16, 17])
@fake_rounds()
def test_a_missed_target_is_reported(target, capsys):
    stop = {"steps": 1, "mean_return": target, "window": 8}
    podrace.train(CORRIDOR, **settings(stop=stop))
    assert ("not reached: mean_return >= 17" in capsys.readouterr().out) == (target == 17)
