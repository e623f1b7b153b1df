import json
import os
import re
from pathlib import Path

import psutil
import pytest
import yaml

import podrace
from podrace.config.layers import target_layer
from podrace.config.resolve import resolve
from podrace.core.seeding import RandomStreams
from podrace.studies.goal import Goal
from podrace.studies.grid import cells, read_axes
from podrace.studies.scaling import _digest
from tests.support import alive, command, env_with, finish, python, settings, wait_until
from tests.support.envs import Faulty
from tests.support.games import game_with


def test_a_grid_that_is_killed_goes_on_and_counts_the_runs_that_never_get_there():
    config = settings(env=env_with("Matching"), algorithm={"gamma": 0}, stop={"steps": 2048})
    Path("job.yaml").write_text(yaml.safe_dump(config))
    flags = ["scale", "job.yaml", "--vary", "algorithm.learning_rate=1e-2,0", "--seeds", 1]
    flags += ["--scores", "7, 3", "--window", 20, "--run-dir", "my study"]
    first = python("-m", "podrace", *flags)
    wait_until(lambda: len(list(Path("my study").glob("*/config.yaml"))) == 2)
    family = psutil.Process(first.pid).children(recursive=True)
    first.kill()
    finish(first)
    wait_until(lambda: not any(map(alive, family)))

    text = command(*flags).stdout
    assert text.count("kept from before") == 1
    assert re.search(r"learning_rate=0 +0 of 1 +never +never", text)
    assert re.search(r"learning_rate=0 +1 of 1 .* 256 .*too few seeds to tell +[\d.]+ x 1.00", text)

    study = json.loads(command(*flags, "--json").stdout)
    learning, still = study["cells"]
    run = podrace.Run(Path("my study", learning["runs"][0]["path"]))
    returns = [episode["return"] for episode in run.episodes]
    ends = [i for i in range(32, len(returns) + 1, 16) if sum(returns[i - 20 : i]) >= 7 * 20]
    assert learning["scores"][1]["env_steps"]["median"] == ends[0] * 8
    assert still["scores"][1]["seconds"] == {"median": None, "interval": [None, None]}
    assert "learning_rate=0</td><td>0 of 1" in podrace.write_report("my study").read_text()


def test_a_lambda_can_be_studied_and_a_run_that_fails_is_counted():
    (victim,) = RandomStreams(0).seeds("env", range(1))
    options = settings(stop={"steps": 10**5}, faults={"max_restarts": 0})
    study = podrace.scale(
        lambda: Faulty("raise", 40, victim), scores=[1e6], seeds=1, quiet=True, **options
    )
    (cell,) = study["cells"]
    assert (cell["runs"][0]["status"], cell["scores"][0]["reached"]) == ("failed", 0)
    assert "step 40" in podrace.Run(study["path"] / cell["runs"][0]["path"]).summary["stop_reason"]


def test_a_score_needs_a_full_window():
    rows = [
        {"mean_return": mean, "episodes": 4 * i, "seconds": i, "env_steps": 10 * i}
        for i, mean in enumerate([None, 9, 9, 1, 5])
    ]
    assert Goal("mean_return", 5, window=10).arrival(rows) == (4, 40)
    evaluated = [row | {"eval/mean_return": row["mean_return"]} for row in rows]
    assert Goal("eval/mean_return", 5, window=10).arrival(evaluated) == (1, 10)


def test_one_of_several_roles_can_be_scored():
    env, statistic = game_with("Duel", names=["cat", "mouse"]), "roles/mouse/mean_return"
    options = settings(stop={"steps": 10**5, "window": 50})
    study = podrace.scale(env, scores=[0], statistic=statistic, seeds=1, quiet=True, **options)
    (entry,) = study["cells"][0]["runs"]
    *_, before, last = podrace.Run(study["path"] / entry["path"]).metrics
    assert before["roles/mouse/episodes"] < 50 <= last["roles/mouse/episodes"]
    assert entry["env_steps"] == [last["env_steps"]]


def test_two_lambdas_do_not_share_their_runs():
    def name(size):
        config = resolve([target_layer(lambda: Faulty(at=size))]).config
        return _digest("", config, Goal("mean_return", 1, 1))

    assert name(1) == name(1) != name(2)


def test_values_may_be_lists_and_settings_may_move_together():
    axes = read_axes(["network.hidden=[8, 8],[]", "workers,envs=[0,2],[7,14]"])
    assert [cell.label for cell in cells(axes)] == [
        f"network.hidden={hidden} layout.workers={workers} rollout.envs={envs}"
        for hidden in ("[8,8]", "[]")
        for workers, envs in ((0, 2), (7, 14))
    ]


@pytest.mark.parametrize(
    ("options", "words"),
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
def test_bad_input_is_refused_before_anything_runs(options, words):
    Path("mine.txt").touch()
    with pytest.raises(podrace.InputError, match=words):
        podrace.scale("CartPole-v1", **{"scores": [100]} | options)
    assert os.listdir() == ["mine.txt"]  # noqa: PTH208
