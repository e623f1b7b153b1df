import errno
import os
import shutil
import signal
from pathlib import Path

import pytest

import podrace
from podrace.runs.checkpoints import CheckpointManager
from tests.support import finish, python, train
from tests.support.replay import train_replay


@pytest.fixture(scope="module")
def run_saved_every_round(tmp_path_factory):
    checkpoint = {"every_minutes": 1e-9, "best": "user/none"}
    return train_replay(
        "CartPole-v1", run_dir=tmp_path_factory.mktemp("run"), checkpoint=checkpoint
    )


def steps(run, kind):
    return [entry.env_steps for entry in CheckpointManager(run.path).entries(kind)]


def test_the_last_few_the_best_and_those_that_rules_ask_for_are_kept():
    scores = iter([1, 5, 2, 9, 3, 8, 7, 0])
    hashes = {}

    def callback(progress):
        progress.log("score", next(scores))
        if progress.env_steps == 128:
            progress.save()

    settings = {
        "every_steps": 200,
        "keep": 3,
        "best": "user/score",
        "when": "user/score >= 7",
        "keep_when": 2,
    }
    run = train("CartPole-v1", checkpoint=settings, stop={"steps": 1024}, callback=callback)

    assert (steps(run, "step"), steps(run, "best"), steps(run, "rule")) == (
        [640, 896, 1024],
        [512],
        [768, 896],
    )
    for which in ("best", 512, "latest", "1024", 768):
        hashes[which] = CheckpointManager(run.path).get(which)[0].weights_sha256
    assert hashes["best"] == hashes[512] != hashes[768] != hashes["latest"] == hashes["1024"]
    stopped = train("CartPole-v1", stop={"steps": 1024, "when": "round >= 4"})
    assert steps(stopped, "step") == [512], "by default a short run is saved only at its end"
    assert hashes["best"] == stopped.summary["weights_sha256"]
    with pytest.raises(podrace.InputError, match="steps 512, 640, 768, 896, 1024"):
        podrace.load(run.path, checkpoint=100)


def test_checkpoints_can_be_saved_by_the_minute(run_saved_every_round):
    assert steps(run_saved_every_round, "step") == [256, 384, 512]


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda data: data[:-9], id="cut short"),
        pytest.param(lambda data: b"", id="empty"),
        pytest.param(lambda data: data[:-9] + b"\x55" * 9, id="altered array"),
        pytest.param(lambda data: data.replace(b"tanh", b"relu"), id="altered header"),
    ],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(damage, run_saved_every_round):
    run = podrace.Run(shutil.copytree(run_saved_every_round.path, "run"))
    newest = CheckpointManager(run.path).entries()[-1].path
    newest.write_bytes(damage(newest.read_bytes()))

    with pytest.warns(UserWarning, match=newest.name):
        assert CheckpointManager(run.path).get("latest")[0].env_steps == 384
    with pytest.raises(podrace.InputError, match=newest.name):
        podrace.load(newest)


def test_a_newer_format_is_refused_not_misread(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("podrace.runs.arrays.FORMAT_VERSION", 2)
        run = train_replay("CartPole-v1")
    with pytest.raises(podrace.InputError, match="format version 2"):
        podrace.load(run.path)


def test_a_full_disk_loses_no_checkpoint(monkeypatch):
    def fill_the_disk(progress):
        def full(descriptor):
            raise OSError(errno.ENOSPC, "No space left on device")

        if progress.env_steps == 384:
            patch.setattr(os, "fsync", full)

    with monkeypatch.context() as patch, pytest.raises(podrace.PodraceError, match="No space left"):
        checkpoint = {"every_steps": 128, "keep": 1}
        train_replay("CartPole-v1", run_dir="run", callback=fill_the_disk, checkpoint=checkpoint)

    assert CheckpointManager(Path("run")).get("latest")[0].env_steps == 256
    assert not list(Path("run").rglob("*.partial"))


@pytest.mark.parametrize(
    ("function", "resumed_step"),
    [
        pytest.param("os.fsync", 256, marks=pytest.mark.long),
        ("os.replace", 256),
        pytest.param("os.unlink", 384, marks=pytest.mark.long),
    ],
)
def test_a_trainer_killed_while_saving_resumes_from_a_complete_checkpoint(
    function, resumed_step, capsys
):
    script = f"""
import os, signal
from tests.support.replay import train_replay
def kill_at_the_third_save(progress):
    if progress.env_steps == 384:
        {function} = lambda *args, **options: os.kill(os.getpid(), signal.SIGKILL)
checkpoint = {{"every_steps": 128, "keep": 1, "best": "user/none"}}
train_replay("CartPole-v1", run_dir="run", callback=kill_at_the_third_save, checkpoint=checkpoint)
"""
    assert finish(python("-c", script)).returncode == -signal.SIGKILL
    with Path("run/metrics.jsonl").open("a") as file:
        file.write('{"env_steps":99')

    run = podrace.resume("run")

    assert f"step-{resumed_step:012d}" in capsys.readouterr().out
    assert [row["env_steps"] for row in run.metrics] == [128, 256, 384, 512]
    assert [row["episode"] for row in run.episodes] == list(range(run.summary["episodes"]))
    assert not list(Path("run").rglob("*.partial"))
