"""Finding the program to run, and refusing settings that cannot work."""

import sys

import pytest

from podrace.config import targets
from podrace.core.errors import EnvError, InputError
from podrace.core.heartbeat import Heartbeat
from podrace.envs.external.builds import find_build
from podrace.envs.factories.base import EnvRequest
from podrace.godot.options import GodotOptions
from podrace.godot.programs import find_program
from tests.support.godot import factory_for, open_games

needs_shell = pytest.mark.skipif(sys.platform == "win32", reason="The programs are shell scripts")


def script(path, body="echo $@; exit 3"):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def arguments_given(env):
    """The script prints them and exits, so they are the end of its log."""
    with pytest.raises(EnvError, match=r"(?s)3.*needs a Sync node.*Its log ends") as raised:
        env.reset([42])
    words = str(raised.value).splitlines()[-1].split()
    return " ".join(word for word in words if not word.startswith("--port="))


@needs_shell
@pytest.mark.parametrize(
    ("kwargs", "expected"),
    [
        ({}, "--fixed-fps 60 --disable-render-loop --headless --env_seed=42"),
        (
            {
                "fixed_fps": "off",
                "show_window": True,
                "action_repeat": 4,
                "speedup": 8,
                "args": "-v",
            },
            "--env_seed=42 --action_repeat=4 --speedup=8 -v",
        ),
    ],
)
def test_an_exported_game_gets_its_arguments_and_is_not_restarted_if_it_never_ran(
    tmp_path, kwargs, expected
):
    script(tmp_path / "my game.x86_64")
    with open_games(tmp_path / "my game", kwargs | {"log_folder": str(tmp_path)}) as env:
        assert arguments_given(env) == expected
    assert len((tmp_path / "Game-0.log").read_text().splitlines()) == 1


@needs_shell
def test_watching_opens_a_window_at_the_speed_of_the_clock(tmp_path):
    factory = factory_for(script(tmp_path / "game.x86_64"), {"speedup": 8})
    env = factory.make(EnvRequest(1, 0, Heartbeat(), render_mode="human"))
    try:
        assert arguments_given(env) == "--env_seed=42 --speedup=1"
    finally:
        env.close()


@needs_shell
@pytest.mark.parametrize(
    ("version", "window", "engine"),
    [(5, False, "godot"), (4, False, "godot3-server"), (4, True, "godot3")],
)
def test_a_project_is_run_by_an_engine_of_its_version(
    tmp_path, monkeypatch, version, window, engine
):
    (tmp_path / "project.godot").write_bytes(b"; notes\r\nconfig_version=%d\r\n" % version)
    monkeypatch.setenv("PATH", str(tmp_path))
    options = GodotOptions(show_window=window)
    with pytest.raises(InputError, match=r"env\.kwargs\.engine=PATH"):
        find_program(str(tmp_path), options)
    for name in ("godot", "godot3", "godot3-server"):
        script(tmp_path / name)

    for game in (tmp_path, tmp_path / "project.godot"):
        assert find_program(str(game), options) == (tmp_path / engine, ("--path", str(tmp_path)))


def test_the_console_wrapper_of_a_windows_export_is_passed_over(tmp_path):
    script(tmp_path / "game.console.exe")
    game = script(tmp_path / "game.exe")
    assert find_build(targets.GODOT, str(tmp_path), "win32") == game


def test_paths_in_a_file_count_from_its_folder(tmp_path):
    (tmp_path / "game").mkdir()
    env = {"id": "godot:game", "kwargs": {"engine": "bin/godot"}}
    targets.anchor_env(env, tmp_path)
    assert env == {
        "id": f"godot:{tmp_path / 'game'}",
        "kwargs": {"engine": str(tmp_path / "bin/godot")},
    }


@pytest.mark.parametrize(
    ("game", "kwargs", "settings", "cause"),
    [
        ("absent", {}, {}, "no Godot build"),
        ("", {"speed_up": 2}, {}, "speedup"),
        ("", {}, {"rollout": {"envs": 2}}, "editor plays one game"),
        ("", {}, {"env": {"max_episode_steps": 9}}, "Reset After"),
        ("", {}, {"ghosts": {}}, "ghosts need teams"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(game, kwargs, settings, cause):
    with pytest.raises(InputError, match=cause):
        factory_for(game, kwargs, **settings)
