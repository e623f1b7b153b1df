"""The `podrace` command. It runs in the test's process unless the test is about a process."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout, suppress
from pathlib import Path

import imageio.v3 as imageio
import pytest
import yaml

import podrace
from podrace.cli import process, view
from podrace.cli.main import main
from podrace.training.display import PlainLines
from tests.support import command, finish, python, settings, train

ENV_FILE = """
import gymnasium
def make(render_mode=None):
    print("an env that chatters")
    return gymnasium.make("CartPole-v1", render_mode=render_mode)
def broken():
    return 1 / 0
"""


@pytest.fixture
def run_command(monkeypatch, capsys):
    """Return a function that runs `podrace` in this process, and reports as a subprocess would."""
    monkeypatch.setattr(process, "collect_garbage_rarely", lambda: None)
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)  # To restore it.

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["podrace", *map(str, arguments)])
        monkeypatch.setattr(sys, "excepthook", sys.excepthook)  # Typer replaces it.
        with pytest.raises(SystemExit) as stopped:
            main()
        stdout, stderr = capsys.readouterr()
        return subprocess.CompletedProcess(arguments, stopped.value.code, stdout, stderr)

    return run


def write_small_config(env):
    Path("small.yaml").write_text(yaml.safe_dump(settings(env=env)))
    return "small.yaml"


@pytest.mark.filterwarnings("error::UserWarning")
def test_train_resume_and_eval_from_another_folder(run_command, monkeypatch):
    Path("my env.py").write_text(ENV_FILE)
    small = ["recipe=false", "network.hidden=16", "rollout={envs: 8, length: 16}"]
    small += ["algorithm={minibatch_size: 64, epochs: 4}", "layout.inference=central"]
    flags = ["--seed", 1, "--steps", "2e3", "--workers", 2, *(f"--set={text}" for text in small)]
    trained = run_command("train", "my env.py:make", "--run-dir", "[red] run", *flags)
    assert (trained.returncode, trained.stderr) == (0, "")
    assert "\x1b" not in trained.stdout
    assert re.search(r"Layout: \w+ with 2 workers", trained.stdout)
    assert re.search(
        r"2,048 of 2,000 steps \| return .* steps/s \| .* gone.* \| .*learn \d+%", trained.stdout
    )

    Path("elsewhere").mkdir()
    with monkeypatch.context() as patch:
        patch.chdir("elsewhere")
        resumed = run_command("resume", "../[red] run", "--steps", 3000, "--workers", 0)
    assert resumed.returncode == 0
    assert podrace.Run("[red] run").summary["env_steps"] == 3072

    # A new process must find the env's file, and keep what the env prints out of the JSON.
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


@pytest.mark.parametrize(
    ("name", "plugin", "share_of_frames"),
    [
        ("play.mp4", "FFMPEG", 1),
        # A GIF merges frames that look the same.
        pytest.param("clips/play.gif", "pillow", 0.5, marks=pytest.mark.long),
    ],
)
@pytest.mark.long
def test_a_video_has_a_frame_for_every_step(name, plugin, share_of_frames, recwarn):
    result = podrace.evaluate(train("CartPole-v1").path, episodes=2, video=name)
    assert not [warning for warning in recwarn if "fork" in str(warning.message)]
    frames = imageio.imread(name, index=None, plugin=plugin)
    assert frames.shape[1:3] == (400, 600)
    assert sum(result.lengths) * share_of_frames <= len(frames) <= sum(result.lengths)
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
def test_bad_input_gets_one_message_and_status_2(arguments, message, run_command):
    result = run_command(*arguments)
    assert result.returncode == 2
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert not list(Path().iterdir())


def test_an_envs_exception_keeps_its_own_traceback_and_gives_status_1(run_command):
    Path("env.py").write_text(ENV_FILE)
    result = run_command("train", "env.py:broken")
    assert result.returncode == 1
    assert re.findall(r'File ".*/(.*)", line', result.stderr) == ["env.py"]
    assert result.stderr.endswith("ZeroDivisionError: division by zero\n")


def test_check_gives_status_1_for_problems(run_command):
    sound = run_command("check", "CartPole-v1")
    faulty = run_command(
        "check", "tests.support.envs:Faulty", "--set", "env.kwargs.fault=float64", "--json"
    )
    assert (sound.returncode, faulty.returncode) == (0, 1)
    assert "observes Box(4) and chooses Discrete(2)" in sound.stdout
    assert re.search(r"A step takes .*\nPlan: ppo.*\n.*\nNo problems found", sound.stdout)
    assert "float64" in json.loads(faulty.stdout)["problems"][0]


def test_help_and_import_do_not_load_jax():
    result = finish(python("-X", "importtime", "-m", "podrace", "--help"))
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "podrace" in imported
    assert "jax" not in imported
    assert all(name in result.stdout for name in ("train", "resume", "eval", "check"))


def read_until_closed(terminal_fd):
    screen = b""
    with suppress(OSError):  # Linux reports the closed end as an error.
        while chunk := os.read(terminal_fd, 4096):
            screen += chunk
    os.close(terminal_fd)
    return screen


def test_a_terminal_gets_the_live_view(run_command, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setattr(view, "_REFRESH_S", 0)
    config = write_small_config("CartPole-v1")
    terminal_fd, program_fd = pty.openpty()
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(read_until_closed, terminal_fd)
        with os.fdopen(program_fd, "w", encoding="utf-8") as stdout, redirect_stdout(stdout):
            result = run_command("train", config, "--steps", 2000, "--run-dir", "[bold]x")
    screen = reading.result()

    assert result.returncode == 0
    for expected in (
        "of 2,000 steps",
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


def test_sigterm_saves_the_run_and_gives_status_143(run_command, monkeypatch):
    class Terminating(PlainLines):
        def update(self, status):
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(view, "choose_display", Terminating)
    result = run_command("train", write_small_config("CartPole-v1"), "--run-dir", "run")
    summary = podrace.Run("run").summary
    assert result.returncode == 128 + signal.SIGTERM
    assert (summary["status"], summary["stop_reason"]) == ("interrupted", "SIGTERM")
    assert result.stdout.endswith(f"Continue with: podrace resume {Path('run').absolute()}\n")


def test_the_chart_draws_the_curve():
    rows = [row.plain for row in view.chart([-10, 0, 10], width=8)]
    assert (rows[0], rows[3], rows[4], rows[-1]) == (" 10 │  █", "    │ ▁█", "    │ ██", "-10 │▁██")
