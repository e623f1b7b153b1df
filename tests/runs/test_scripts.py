"""The env of a script is the one that was trained, or the call stops and says why."""

import runpy
import sys
from pathlib import Path

import pytest

import podrace
from tests.support import command, finish, long, python
from tests.support.replay import NAME as REPLAY
from tests.training.fake_runner import fake_rounds

HEAD = """
import argparse, os, shutil, sys, podrace
from tests.support import envs, train
parser = argparse.ArgumentParser()
parser.add_argument("--length", type=int, default=5)
parser.add_argument("--run", default="run")
parser.add_argument("--api-key")
"""
NO_GUARD = """
args = parser.parse_args()
def make():
    return envs.Corridor(length=args.length)
train(make, args.run)
"""
PARSES_LATE = """
def make():
    return envs.Corridor(length=parser.parse_args().length)
train(make, "run")
"""
MAIN_SETS_GLOBAL = """
LENGTH = 5
def make():
    return envs.Corridor(length=LENGTH)
if __name__ == "__main__":
    LENGTH = parser.parse_args().length
    train(make, "run")
"""
MAIN_DEFINES_GLOBAL = """
class Mine(envs.Corridor):
    def __init__(self):
        super().__init__(length=args.length)
if __name__ == "__main__":
    args = parser.parse_args()
    train(Mine, "run")
"""
MAIN_SETS_NOTHING = """
LENGTH, made = 2, []
def make():
    made.append(1)
    return envs.Corridor(length=LENGTH)
if __name__ == "__main__":
    args = parser.parse_args()
    make()
    train(make, "run")
"""

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def run_script(monkeypatch):
    def run(text, *arguments):
        Path("script.py").write_text(HEAD + text)
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", ["script.py", *map(str, arguments)])
            runpy.run_path(str(Path("script.py").absolute()), run_name="__main__")

    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", ["another.py", "--length", "9"])
    with fake_rounds():
        yield run


def length_in(run="run", **options):
    return podrace.evaluate(run, episodes=1, **options).mean_length


@pytest.mark.parametrize(
    "script", [NO_GUARD, long(PARSES_LATE), long(MAIN_SETS_NOTHING)], ids=range(3)
)
def test_a_script_is_imported_with_the_command_line_that_trained(script, run_script):
    run_script(script, "--length", 2)
    assert length_in() == 2

    assert sys.argv == ["another.py", "--length", "9"]


def test_a_resume_and_a_run_from_the_stored_config_keep_the_command_line(run_script):
    run_script(NO_GUARD, "--length", 2)
    podrace.resume("run", stop={"steps": 640}, quiet=True)
    podrace.train("run/config.yaml", run_dir="copy", quiet=True)
    assert length_in("copy") == 2


def test_each_run_of_one_script_has_its_own_env(run_script):
    for length in (2, 3):
        run_script(NO_GUARD, "--length", length, "--run", length)
    assert [length_in("2"), length_in("3"), length_in("2")] == [2, 3, 2]


def test_a_script_is_imported_in_the_folder_that_it_was_started_in(run_script, monkeypatch):
    Path("length.txt").write_text("4")
    run_script(NO_GUARD.replace("args.length", "int(open('length.txt').read())"))
    monkeypatch.chdir("run")
    assert length_in(".") == 4


@pytest.mark.parametrize(
    ("script", "name"), [(MAIN_SETS_GLOBAL, "LENGTH"), (MAIN_DEFINES_GLOBAL, "args.length")]
)
def test_a_value_that_only_the_main_block_sets_is_named(script, name, run_script):
    run_script(script, "--length", 2)
    for call in (podrace.evaluate, podrace.resume):
        with pytest.raises(podrace.InputError, match=f"{name} in script.py is not what it was"):
            call("run", stop={"steps": 640})


def test_code_that_is_named_again_is_taken_as_it_is_now(run_script):
    run_script(MAIN_SETS_GLOBAL, "--length", 2)
    assert length_in(env="script.py:make") == 5

    podrace.resume("run", env="script.py:make", stop={"steps": 640}, quiet=True)
    assert length_in() == 5


def test_the_running_script_is_warned_if_it_scores_one_run_on_the_env_of_another(run_script):
    sweep = "args.length = 3\npodrace.evaluate('run')"
    with pytest.warns(UserWarning, match=r"args\.length changed"):
        run_script(NO_GUARD + sweep, "--length", 2)


def test_state_that_an_env_keeps_in_the_script_is_no_difference(run_script):
    run_script("""
total, log = 0, []
class Counted(envs.Corridor):
    copies = 0
    def __init__(self):
        global total
        total += 1
        type(self).copies += 1
        log.append(total)
        super().__init__(length=2)
train(Counted, "run")
print(podrace.evaluate("run", episodes=1))
""")
    assert length_in() == 2


def test_an_edit_or_an_environment_variable_gives_a_warning(run_script, monkeypatch):
    monkeypatch.setenv("LENGTH", "2")
    script = NO_GUARD.replace("args.length", "int(os.environ['LENGTH'])")
    run_script(script)
    monkeypatch.setenv("LENGTH", "3")
    with pytest.warns(UserWarning, match=r"\$LENGTH changed"):
        assert length_in() == 3

    Path("script.py").write_text(HEAD + script.replace("length=", "length=1 + "))
    with pytest.warns(UserWarning, match=r"script\.py changed"):
        assert length_in() == 4


@pytest.mark.parametrize("flag", [["--api-key", "hunter2"], ["--api-key=hunter2"]])
def test_a_secret_on_the_command_line_is_not_stored(flag, run_script):
    run_script(NO_GUARD, *flag, "--length", 2)

    files = filter(Path.is_file, Path("run").rglob("*"))
    assert not [file for file in files if b"hunter2" in file.read_bytes()]
    with pytest.warns(UserWarning, match="in place of a secret"):
        assert length_in() == 2


def test_a_script_that_clears_its_run_folder_does_not_do_so_again(run_script):
    run_script("shutil.rmtree('run', ignore_errors=True)" + NO_GUARD)
    with pytest.raises(podrace.InputError, match="tried to delete"):
        length_in()
    assert podrace.Run("run").summary["env_steps"] == 512


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (NO_GUARD, "reads a command line"),
        (PARSES_LATE, "reads a command line"),
        (MAIN_SETS_GLOBAL, "only the main block of script.py sets LENGTH"),
        (MAIN_DEFINES_GLOBAL, "only the main block of script.py sets args"),
        (MAIN_SETS_NOTHING, None),
    ],
)
def test_a_run_from_before_scripts_were_recorded_stops_if_in_doubt(script, cause, run_script):
    run_script(script, "--length", 2)
    Path("run/script.json").unlink()
    if cause is None:
        assert length_in() == 2
    else:
        with pytest.raises(podrace.InputError, match=cause):
            length_in()


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"format_version": 2}', "Upgrade podrace"), ('{"format_version": 1, "argv": 3}', "damaged")],
)
def test_a_later_or_damaged_record_is_refused(text, message, run_script):
    run_script(NO_GUARD)
    Path("run/script.json").write_text(text)
    with pytest.raises(podrace.InputError, match=message):
        length_in()


@pytest.mark.long
def test_a_file_that_a_command_trained_sees_no_arguments_later(run_script):
    Path("script.py").write_text(HEAD + NO_GUARD)
    flags = ["--run-dir=run", "--steps=16", "--workers=0", f"--set=algorithm.name={REPLAY}"]
    assert command("train", "script.py:make", *flags).returncode == 0
    assert length_in() == 5


@pytest.mark.long
def test_a_value_that_workers_do_not_get_is_named():
    Path("corridors.py").write_text(
        "from tests.support import envs\nLENGTH = 5\n"
        "def make(): return envs.Corridor(length=LENGTH)"
    )
    Path("script.py").write_text(
        "import corridors\nfrom tests.support.replay import train_replay\ncorridors.LENGTH = 2\n"
        "train_replay(corridors.make, layout={'workers': 1, 'inference': 'central'})"
    )
    assert "their LENGTH differs from this script's" in finish(python("script.py")).stderr


@pytest.mark.long
def test_a_script_that_was_run_as_a_module_is_imported_in_the_same_way():
    Path("project").mkdir()
    Path("project/script.py").write_text(HEAD + NO_GUARD)
    assert finish(python("-m", "project.script", "--length", 2)).returncode == 0
    assert '"mean_length": 2.0' in command("eval", "run", "--json").stdout


@pytest.mark.long
def test_the_commands_and_their_workers_get_the_scripts_command_line():
    Path("script.py").write_text(HEAD + NO_GUARD)
    assert finish(python("script.py", "--length", 2)).returncode == 0

    resumed = command("resume", "run", "--steps", 1024, "--workers", 1)

    assert (resumed.returncode, resumed.stderr) == (0, "")
    assert {episode["length"] for episode in podrace.Run("run").episodes} == {2}
    assert '"mean_length": 2.0' in command("eval", "run", "--json").stdout
