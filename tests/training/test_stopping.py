from pathlib import Path

import pytest
from gymnasium import spaces

import podrace
from tests.support import env_with, train
from tests.support.envs import Bandit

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
def test_stop_rules_act_between_rounds_and_on_full_windows(stop, rounds, reached):
    run = train(CORRIDOR, stop={"steps": 1024} | stop, eval={"every_steps": 500, "episodes": 1})
    assert (run.summary["env_steps"], run.summary["reached_target"]) == (rounds * 128, reached)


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
    settings = {"algorithm": {"batch_size": 4096}, "metrics": {"info_keys": "lives"}}
    run = podrace.train(CORRIDOR, stop={"steps": 1}, layout={"workers": 0}, **settings)
    assert [alarm["kind"] for alarm in run.summary["alarms"]] == ["no_update", "missing_statistic"]
    assert "Warning: There was no info/lives" in capsys.readouterr().out


@pytest.mark.parametrize("target", [16, 17])
def test_a_missed_target_is_reported(target, capsys):
    stop = {"steps": 1, "mean_return": target}
    run = podrace.train(CORRIDOR, stop=stop, layout={"workers": 0})
    assert ("not reached: mean_return >= 17" in capsys.readouterr().out) == (target == 17)
    assert not [kind for kind in run.summary["time_s"] if kind.startswith("wait")]


def test_a_callback_can_log_save_and_stop():
    def callback(progress):
        progress.log("double", 2 * progress.env_steps)
        (progress.save if progress.env_steps == 128 else progress.stop)()

    run = train(CORRIDOR, callback=callback)

    assert [row["user/double"] for row in run.metrics] == [256, 512]
    assert (run.path / "checkpoints/rule-000000000128.safetensors").exists()
    assert run.summary["status"] == "finished"


def test_a_callbacks_exception_is_raised_after_saving():
    with pytest.raises(ZeroDivisionError):
        train(CORRIDOR, "run", callback=lambda progress: 1 / 0)
    assert podrace.Run("run").summary["status"] == "failed"
    assert Path("run/checkpoints/step-000000000128.safetensors").exists()
