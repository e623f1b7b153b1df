import json
import os
import pty
import re
import subprocess
from pathlib import Path

import imageio.v3 as imageio
import pytest

import podrace
from podrace.cli.view import chart
from tests.support import command, finish, python, train

ENV_FILE = """
import gymnasium
def make(render_mode=None):
    print("an env that chatters")
    return gymnasium.make("CartPole-v1", render_mode=render_mode)
def broken():
    return 1 / 0
"""


def test_train_resume_and_eval_from_another_folder():
    Path("my env.py").write_text(ENV_FILE)
    flags = ["--seed", 1, "--steps", "2e3", "--workers", 2, "--set", "rollout.length=32"]
    trained = command("train", "my env.py:make", "--run-dir", "[red] run", *flags)
    assert (trained.returncode, trained.stderr) == (0, "")
    assert "\x1b" not in trained.stdout
    assert re.search(r"Layout: \w+ with 2 workers", trained.stdout)
    assert re.search(
        r"2,048 of 2,000 steps \| return .* steps/s \| .* gone.* \| .*learn \d+%", trained.stdout
    )

    Path("elsewhere").mkdir()
    resumed = command("resume", "../[red] run", "--steps", 3000, "--workers", 0, cwd="elsewhere")
    assert resumed.returncode == 0
    assert podrace.Run("[red] run").summary["env_steps"] == 3072

    result = json.loads(
        command("eval", "../[red] run", "--episodes", 3, "--json", cwd="elsewhere").stdout
    )
    assert result["episodes"] == 3
    assert result["checkpoint"].endswith("step-000000003072.safetensors")
    assert (
        result["mean_return"]
        == result["mean_length"]
        == podrace.evaluate("[red] run", episodes=3).mean_return
    )


@pytest.mark.parametrize("name", ["play.mp4", "clips/play.gif"])
def test_a_video_has_a_frame_for_every_step(name, recwarn):
    result = podrace.evaluate(train("CartPole-v1").path, episodes=2, video=name)
    assert not [it for it in recwarn if "fork" in str(it.message)]
    frames = imageio.imread(name, index=None, plugin="FFMPEG" if name.endswith("4") else "pillow")
    assert frames.shape[1:3] == (400, 600)
    # A GIF merges frames that look the same.
    assert (
        sum(result.lengths) * (1 if name.endswith("4") else 0.5)
        <= len(frames)
        <= sum(result.lengths)
    )
    assert (frames[0] != frames[-1]).any()


def test_an_env_that_cannot_render_leaves_an_older_video_alone():
    run = train("tests.support.envs:Corridor")
    Path("play.gif").write_text("older")
    with pytest.raises(podrace.InputError, match="render"):
        podrace.evaluate(run.path, video="play.gif")
    assert Path("play.gif").read_text() == "older"
    assert sorted(path.name for path in Path().iterdir()) == ["play.gif", "runs"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "Cartpole-v1"], "Did you mean 'CartPole-v1'?"),
        (["train", "CartPole-v1", "--steps", "-3"], "--steps: stop.steps must be a whole number"),
        (["train", "CartPole-v1", "--set", "rollout.lenght=3"], "Did you mean 'length'?"),
        (["train", "CartPole-v1", "--init-from", "nowhere"], "nowhere is not a run"),
        (["train", "missing.yaml"], "There is no file missing.yaml"),
        (["resume", "."], "it has no config.yaml"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(arguments, message):
    result = command(*arguments)
    assert result.returncode == 2
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert not list(Path().iterdir())


def test_an_envs_exception_keeps_its_own_traceback_and_gives_status_1():
    Path("env.py").write_text(ENV_FILE)
    result = command("train", "env.py:broken")
    assert result.returncode == 1
    assert re.findall(r'File ".*/(.*)", line', result.stderr) == ["env.py"]
    assert result.stderr.endswith("ZeroDivisionError: division by zero\n")


def test_check_gives_status_1_for_problems():
    sound = command("check", "CartPole-v1")
    faulty = command(
        "check", "tests.support.envs:Faulty", "--set", "env.kwargs.fault=float64", "--json"
    )
    assert (sound.returncode, faulty.returncode) == (0, 1)
    assert "observes Box(4) and chooses Discrete(2)" in sound.stdout
    assert re.search(r"A step takes .*\nNo problems found", sound.stdout)
    assert "float64" in json.loads(faulty.stdout)["problems"][0]


def test_help_and_import_do_not_load_jax():
    result = finish(python("-X", "importtime", "-m", "podrace", "--help"))
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "podrace" in imported
    assert "jax" not in imported
    assert all(name in result.stdout for name in ("train", "resume", "eval", "check"))


def test_a_terminal_gets_the_live_view():
    ours, theirs = pty.openpty()
    arguments = ["train", "CartPole-v1", "--steps", 40_000, "--workers", 0, "--run-dir", "[bold]x"]
    terminal = {"TERM": "xterm", "COLUMNS": "100", "PYTHONUTF8": "1"}
    trainer = python(
        "-m", "podrace", *arguments, stdout=theirs, stderr=subprocess.STDOUT, env=terminal
    )
    os.close(theirs)
    screen = b""
    with open(ours, "rb", buffering=0) as stream, pytest.raises(OSError):  # noqa: PTH123
        while True:
            screen += stream.read(4096)

    assert finish(trainer).returncode == 0
    for expected in (
        "of 40,000 steps",
        "warming up",
        "steps/s",
        " left",
        "return ",
        "█",
        "time:",
        "learn ",
        "[bold]x",
    ):
        assert expected in screen.decode()
    assert screen.rindex(b"\x1b[?25h") > screen.rindex(b"\x1b[?25l")  # The cursor is back.


def test_the_chart_draws_the_curve():
    rows = [row.plain for row in chart([-10, 0, 10], width=8)]
    assert (rows[0], rows[3], rows[4], rows[-1]) == (" 10 │  █", "    │ ▁█", "    │ ██", "-10 │▁██")
