"""The user's paths keep their meaning when their code changes the working folder."""

import os
import sys
from pathlib import Path

import pytest

import podrace
from tests.support import train
from tests.support.envs import Corridor
from tests.support.replay import train_replay
from tests.training.fake_runner import fake_rounds

MOVING_MODULE = """
import os
from tests.support.envs import Corridor
os.chdir("simulator")
def make():
    with open("length.txt") as file:
        return Corridor(length=int(file.read()))
"""


@pytest.fixture(autouse=True)
def simulator(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("simulator").mkdir()
    Path("simulator/length.txt").write_text("3")
    Path("moving.py").write_text(MOVING_MODULE)
    yield
    assert [path.name for path in Path("simulator").iterdir()] == ["length.txt"]


@fake_rounds()
@pytest.mark.parametrize("run_dir", ["run", None])
def test_an_env_that_changes_folder_leaves_the_run_where_it_was_asked_for(run_dir, tmp_path):
    def make():
        os.chdir(tmp_path / "simulator")
        return Corridor()

    run = train(make, run_dir)
    assert Path.cwd() == tmp_path
    relative = run.path.relative_to(tmp_path)
    podrace.resume(relative, env=make, stop={"steps": 640}, quiet=True)
    train(make, "second", init_from=relative)

    os.chdir("simulator")
    assert run.summary["env_steps"] == 640
    os.chdir(tmp_path)
    assert (relative / "checkpoints/step-000000000640.safetensors").is_file()
    assert Path(podrace.Run("second").summary["init_from"]).parent == run.path / "checkpoints"


@fake_rounds()
def test_a_module_that_changes_folder_finds_its_files_in_every_call():
    train("moving.py:make", "run")

    assert podrace.evaluate("run", episodes=1, record="play").mean_length == 3
    assert Path("play").is_file()
    assert podrace.check("moving.py:make", steps=9, layout={"workers": 0}).ok


@pytest.mark.long
def test_a_worker_makes_the_same_relative_move_as_the_trainer():
    run = train_replay("moving.py:make", layout={"workers": 1, "inference": "central"})
    assert run.summary["mean_length"] == 3


@pytest.mark.long
def test_a_video_and_a_study_go_where_they_were_asked_for():
    Path("algorithm.py").write_text(
        "import os\nfrom tests.support.replay import Replay\nos.chdir('simulator')"
    )
    Path("drawn.py").write_text(
        f"import os, gymnasium\nos.chdir({str(Path('simulator').absolute())!r})\n"
        "def make(render_mode=None): return gymnasium.make('CartPole-v1', render_mode=render_mode)"
    )
    study = podrace.scale(
        "CartPole-v1",
        algorithm={"name": "algorithm.py:Replay"},
        recipe=False,
        layout={"workers": 0},
        stop={"steps": 64},
        scores=[5],
        seeds=1,
        run_dir="study",
        quiet=True,
    )
    (run,) = study["cells"][0]["runs"]
    podrace.evaluate(Path("study", run["path"]), env="drawn.py:make", episodes=1, video="a.gif")

    assert Path("a.gif").read_bytes().startswith(b"GIF")
