import contextlib
import json
import os
import re
from pathlib import Path

import psutil
import pytest
import yaml
from typer.testing import CliRunner

import podrace
from podrace.cli.main import app
from podrace.config.layers import target_layer
from podrace.config.resolve import resolve
from podrace.core.seeding import RandomStreams
from podrace.studies import scaling
from podrace.studies.goal import Goal
from podrace.studies.grid import cells, read_axes
from podrace.training.display import Silent
from podrace.training.launch import start_run
from tests.support import alive, env_with, finish, python, settings, wait_until
from tests.support.envs import Faulty
from tests.support.games import game_with
from tests.support.replay import NAME as RECORDING_LEARNER


def run_command(*arguments):
    """Run `podrace` in this process, and return what it printed."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


class InProcessTrial(contextlib.ExitStack):
    """A stand-in for a trial's process, which would import JAX and compile all over again."""

    def __init__(self, layers, path):
        super().__init__()
        start_run(layers, path, init_from=None, callback=None, display=Silent())

    def wait(self):
        return True

    def failure(self):
        return None


@pytest.mark.parametrize("in_process", [True, pytest.param(False, marks=pytest.mark.long)])
def test_a_killed_grid_resumes_and_counts_runs_that_never_reach_the_score(in_process, monkeypatch):
    config = settings(env=env_with("Matching"), algorithm={"gamma": 0}, stop={"steps": 2048})
    Path("job.yaml").write_text(yaml.safe_dump(config))
    flags = ["scale", "job.yaml", "--vary", "algorithm.learning_rate=1e-2,0", "--seeds", 1]
    flags += ["--scores", "7, 3", "--window", 20, "--run-dir", "my study"]
    first = python("-m", "podrace", *flags)
    wait_until(lambda: len(list(Path("my study").glob("*/config.yaml"))) == 2)
    children = psutil.Process(first.pid).children(recursive=True)
    first.kill()
    finish(first)
    wait_until(lambda: not any(map(alive, children)))

    if in_process:
        monkeypatch.setattr(scaling, "TrialProcess", InProcessTrial)
    text = run_command(*flags)
    assert text.count("kept from before") == 1
    assert re.search(r"learning_rate=0 +0 of 1 +never +never", text)
    assert re.search(r"learning_rate=0 +1 of 1 .* 256 .*too few seeds to tell +[\d.]+ x 1.00", text)

    study = json.loads(run_command(*flags, "--json"))
    learning, frozen = study["cells"]
    run = podrace.Run(Path("my study", learning["runs"][0]["path"]))
    returns = [episode["return"] for episode in run.episodes]
    ends = [i for i in range(32, len(returns) + 1, 16) if sum(returns[i - 20 : i]) >= 7 * 20]
    assert learning["scores"][1]["env_steps"]["median"] == ends[0] * 8
    assert frozen["scores"][1]["seconds"] == {"median": None, "interval": [None, None]}
    assert "learning_rate=0</td><td>0 of 1" in podrace.write_report("my study").read_text()


def test_a_lambda_can_be_studied_and_a_run_that_fails_is_counted():
    (failing_seed,) = RandomStreams(0).seeds("env", range(1))
    options = settings(
        stop={"steps": 10**5}, faults={"max_restarts": 0}, algorithm={"name": RECORDING_LEARNER}
    )
    study = podrace.scale(
        lambda: Faulty("raise", 40, failing_seed), scores=[1e6], seeds=1, quiet=True, **options
    )
    (cell,) = study["cells"]
    assert (cell["runs"][0]["status"], cell["scores"][0]["reached"]) == ("failed", 0)
    assert "step 40" in podrace.Run(study["path"] / cell["runs"][0]["path"]).summary["stop_reason"]


def test_a_score_needs_a_full_window():
    rows = [
        {"mean_return": mean, "episodes": 4 * i, "seconds": i, "env_steps": 10 * i}
        for i, mean in enumerate([None, 9, 9, 1, 5])
    ]
    assert Goal("mean_return", 5, window=10).time_to_score(rows) == (4, 40)
    evaluated = [row | {"eval/mean_return": row["mean_return"]} for row in rows]
    assert Goal("eval/mean_return", 5, window=10).time_to_score(evaluated) == (1, 10)


@pytest.mark.parametrize("statistic", ["roles/mouse/mean_return", "roles/mouse/info/mean_speed"])
def test_a_roles_score_waits_for_that_roles_window_and_stops_the_run(statistic):
    rows = [
        {statistic: 9, "episodes": 99, "roles/mouse/episodes": 4 * i, "seconds": i, "env_steps": i}
        for i in range(5)
    ]
    goal = Goal(statistic, 5, window=10)
    assert goal.time_to_score(rows) == (3, 3)
    assert goal.stop_layer().data == {"stop": {"mean_return": None, "when": [f"{statistic} >= 5"]}}


@pytest.mark.long
def test_one_of_several_roles_can_be_scored():
    env = game_with("Duel", names=["cat", "mouse"])
    statistic = "roles/mouse/mean_return"
    options = settings(stop={"steps": 10**5, "window": 50})
    study = podrace.scale(env, scores=[0], statistic=statistic, seeds=1, quiet=True, **options)
    (entry,) = study["cells"][0]["runs"]
    *_, before, last = podrace.Run(study["path"] / entry["path"]).metrics
    assert before["roles/mouse/episodes"] < 50 <= last["roles/mouse/episodes"]
    assert entry["env_steps"] == [last["env_steps"]]


def test_two_lambdas_do_not_share_their_runs():
    def name(size):
        config = resolve([target_layer(lambda: Faulty(at=size))]).config
        return scaling._settings_digest("", config, Goal("mean_return", 1, 1))

    assert name(1) == name(1) != name(2)


def test_values_may_be_lists_and_settings_may_move_together():
    axes = read_axes(["network.hidden=[8, 8],[]", "workers,envs=[0,2],[7,14]"])
    assert [cell.label for cell in cells(axes)] == [
        f"network.hidden={hidden} layout.workers={workers} rollout.envs={envs}"
        for hidden in ("[8,8]", "[]")
        for workers, envs in ((0, 2), (7, 14))
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vary": {"rollout.lenght": [1]}}, "Did you mean 'length'"),
        ({"vary": {"workers": [0, -1]}}, "layout.workers must be"),
        ({"vary": {"workers": []}}, "at least one"),
        ({"vary": {"workers": [1, 1]}}, "given twice"),
        ({"vary": {"workers": [1], "layout.workers": [2]}}, "named twice"),
        ({"vary": {"workers,envs": [1, 2]}}, "a list of 2"),
        ({"vary": {"seed": [1, 2]}}, "Use --seeds"),
        ({"scores": None}, "--scores 200,475"),
        ({"scores": ["high"]}, "must be a number"),
        ({"seeds": 0}, "--seeds must be"),
        ({"run_dir": "."}, "not an empty folder"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(options, message):
    Path("mine.txt").touch()
    with pytest.raises(podrace.InputError, match=message):
        podrace.scale("CartPole-v1", **{"scores": [100]} | options)
    assert os.listdir() == ["mine.txt"]  # noqa: PTH208
