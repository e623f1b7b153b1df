"""The example game, in the real engine."""

import json
import subprocess

import numpy as np
import psutil
import pytest

import podrace
from podrace.core.errors import EnvError
from podrace.envs.external.ports import free_address
from tests.support import alive, command, exports, long, python, train, wait_until
from tests.support.godot import EXAMPLE, engines, needs_godot, open_games

pytestmark = needs_godot
ROLE, OBS = "shared_policy", "['obs']"
TWO_DRONES = {"args": ["--drones=2"]}


def rotors(power, drones=2):
    return {ROLE: {"['brake']": np.zeros(drones, int), "['rotors']": np.full((drones, 2), power)}}


def test_a_drone_falls_by_the_engines_gravity_until_it_crashes():
    with open_games(kwargs=TWO_DRONES) as env:
        env.reset([0])
        first = env.step(rotors(-1.0)).reports[ROLE].deciding.obs[OBS]
        while (ended := env.step(rotors(-1.0)).reports[ROLE].ended) is None:
            pass

    # 98 pixels/s² for 8 frames of 1/60 s, in units of 200 pixels. Drag takes under 1%.
    np.testing.assert_allclose(first[:, 5], 98 * 8 / 60 / 200, rtol=0.01)
    assert ended.terminated.all()
    assert (ended.obs[OBS][:, 1] > 0.9).all()


def test_a_drone_that_hovers_is_truncated():
    with open_games(kwargs=TWO_DRONES) as env:
        env.reset([0])
        reports = [env.step(rotors(-0.02)).reports[ROLE] for _ in range(40)]

    assert [report.ended is not None for report in reports] == [False] * 39 + [True]
    assert reports[-1].ended.terminated.tolist() == [False, False]


def test_each_game_follows_its_own_seed():
    with open_games(kwargs=TWO_DRONES, count=3) as env:
        deciding = env.reset([5, 6, 5]).reports[ROLE].deciding
    first, second, third = deciding.obs[OBS].reshape(3, -1).tolist()

    assert deciding.env.tolist() == [0, 0, 1, 1, 2, 2]
    assert first == third != second


def test_the_engines_own_image_is_read_with_each_pixel_in_its_place():
    with open_games(kwargs={"args": ["--camera=1"]}) as env:
        obs = env.reset([0]).reports[ROLE].deciding.obs

    for image, (x, y, *_) in zip(obs["['camera_2d']"], obs[OBS], strict=True):
        assert np.argwhere(image).tolist() == [[int((y + 1) * 4), int((x + 1) * 6), 0]]


def test_it_listens_on_loopback_only():
    port = free_address(None).port
    with open_games(kwargs={"base_port": port}):
        sockets = psutil.Process().net_connections()
    assert [found.laddr.ip for found in sockets if found.laddr.port == port] == ["127.0.0.1"]


@pytest.mark.parametrize("fault", ["kill", long("suspend")])
def test_a_lost_game_is_replaced_up_to_the_limit_and_none_is_left(fault):
    kwargs = TWO_DRONES | {"timeout_s": 60 if fault == "kill" else 3}
    with open_games(kwargs=kwargs, count=2, faults={"max_restarts": 1}) as env:
        env.reset([0, 1])
        victim, survivor = sorted(engines(), key=lambda game: "--env_seed=0" not in game.cmdline())
        getattr(victim, fault)()
        step = env.step(rotors(0.0, drones=4))
        assert [restart.env for restart in step.restarts] == [0]
        assert step.reports[ROLE].deciding.env.tolist() == [0, 0, 1, 1]
        assert not env.step(rotors(0.0, drones=4)).restarts

        (replacement,) = set(engines()) - {survivor}
        replacement.kill()
        with pytest.raises(EnvError, match=r"SIGKILL.*faults\.max_restarts is 1"):
            env.step(rotors(0.0, drones=4))
    assert not engines()


def test_a_run_learns_from_every_drone_and_closes_its_game(tmp_path):
    run = tmp_path / "run"
    sizes = {"rollout": {"envs": 1, "groups": 1}, "stop": {"steps": 48}}
    train(f"godot:{EXAMPLE}", run, env={"kwargs": {"args": ["--drones=8"]}}, **sizes)
    episodes = [json.loads(line) for line in (run / "episodes.jsonl").read_text().splitlines()]

    assert len(episodes) >= 8
    assert all(0 <= episode["return"] <= episode["length"] <= 40 for episode in episodes)
    assert not engines()


@pytest.mark.long
def test_the_example_learns_and_its_export_flies_the_drones(tmp_path):
    run = tmp_path / "run"
    podrace.train(EXAMPLE / "hover.yaml", run_dir=run, quiet=True, stop={"mean_return": 24})
    assert json.loads((run / "summary.json").read_text())["reached_target"]
    assert not engines()

    model = exports.session(podrace.export_onnx(run, godot=True)[ROLE].read_bytes())
    total = 0.0
    with open_games() as env:
        deciding = env.reset([1]).reports[ROLE].deciding
        is_flying = np.ones(16, bool)
        for _ in range(39):
            feeds = {"obs": deciding.obs[OBS], "state_ins": np.ones(16, np.float32)}
            output = exports.run(model, feeds)["output"]
            action = {
                "['brake']": output[:, :2].argmax(1),
                "['rotors']": output[:, 2:4].clip(-1, 1),
            }
            ended, deciding = env.step({ROLE: action}).reports[ROLE]
            if ended is not None:
                is_flying[ended.slot] = False
            total += deciding.reward[is_flying].sum() / 16
    assert total > 22  # The first episodes of training score about 9.


@pytest.mark.long
def test_two_policies_with_cameras_train_in_workers_and_resume_and_are_evaluated(tmp_path):
    run = tmp_path / "run"
    env = {"kwargs": {"args": ["--drones=4", "--heavy=1", "--camera=1"]}}
    sizes = {"rollout": {"envs": 2}, "layout": {"workers": 2}, "stop": {"steps": 128}}
    train(f"godot:{EXAMPLE}", run, env=env, eval={"every_steps": 128, "episodes": 2}, **sizes)
    for arguments in (["resume", run, "--steps", 192], ["eval", run, "--episodes", 3]):
        done = command(*arguments)
        assert done.returncode == 0, done.stderr

    assert set(podrace.export_onnx(run, godot=True)) == {"heavy", ROLE}
    assert not engines()


@pytest.mark.long
def test_explain_says_to_free_a_game_from_the_clock(tmp_path):
    env = {"kwargs": {"fixed_fps": "off", "action_repeat": 2, "args": ["--drones=4"]}}
    train(
        f"godot:{EXAMPLE}",
        tmp_path / "run",
        env=env,
        rollout={"envs": 1, "groups": 1},
        stop={"steps": 128},
    )
    printed = " ".join(command("explain", tmp_path / "run").stdout.split())

    assert "The Godot games limit the run" in printed
    assert "--set env.kwargs.fixed_fps=60" in printed


@pytest.mark.long
def test_a_run_in_the_editor_ends_with_a_checkpoint_when_the_game_is_stopped(tmp_path):
    port, run = free_address(None).port, tmp_path / "run"
    arguments = "train", "godot:", "--run-dir", run, "--set", f"env.kwargs.editor_port={port}"
    with python("-m", "podrace", *arguments) as trainer:
        assert any("Press Play" in line for line in trainer.stderr)
        game = subprocess.Popen(
            ["godot3-server", "--path", EXAMPLE, "--fixed-fps", "60", f"--port={port}"]
        )
        try:
            metrics = run / "metrics.jsonl"
            wait_until(lambda: metrics.exists() and metrics.stat().st_size)
        finally:
            game.kill()
            game.wait()
        printed = "".join(trainer.communicate(timeout=60))

    assert "was stopped" in printed
    assert "Traceback" not in printed
    assert list(run.glob("checkpoints/*.safetensors"))


@pytest.mark.long
def test_a_killed_trainer_leaves_no_game_even_one_that_is_frozen(tmp_path):
    with python(
        "-m", "podrace", "train", f"godot:{EXAMPLE}", "--run-dir", tmp_path / "run"
    ) as trainer:
        try:
            wait_until(lambda: engines(trainer.pid))
            (game,) = engines(trainer.pid)
            game.suspend()
        finally:
            trainer.kill()
    wait_until(lambda: not alive(game), timeout=30)
