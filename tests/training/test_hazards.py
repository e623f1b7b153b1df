"""Ways in which a run could quietly train on, or be judged on, something other than was meant."""

import os
import runpy
import subprocess
import sys
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import podrace
from podrace.config.layers import python_layer
from podrace.config.resolve import resolve
from podrace.core.seeding import RandomStreams
from podrace.planning.network_checks import idle_setting_warnings
from tests.support import ROOT, command, env_with, finish, python, train, wait_until
from tests.support.envs import Corridor
from tests.support.exports import unity_spec
from tests.training.fake_runner import fake_rounds


def alarm_kinds(run):
    return [alarm["kind"] for alarm in run.summary["alarms"]]


@fake_rounds()
def test_giving_the_env_again_keeps_its_arguments_wrappers_and_limit():
    def local(pay):
        return Corridor(99, pay=pay)

    clip = {"id": "ClipReward", "kwargs": {"max_reward": 4}}
    for make in (local, Corridor):
        run = train({"id": make, "kwargs": {"pay": 5}, "wrappers": [clip], "max_episode_steps": 3})
        assert podrace.evaluate(run.path, env=make).mean_return == 12
    with pytest.warns(UserWarning, match="are not passed"):
        assert podrace.evaluate(run.path, env=lambda: Corridor()).mean_return == 3


@fake_rounds()
def test_an_argument_that_cannot_be_stored_is_asked_for_by_name():
    run = train(env_with("Corridor", pay=np.array([2.0]), length=3))
    with pytest.raises(podrace.InputError, match=r"env\.kwargs\.pay"):
        podrace.evaluate(run.path)
    assert podrace.evaluate(run.path, env={"kwargs": {"pay": 2}}).mean_return == 6


@pytest.mark.parametrize("shape", [(2, 2), [2, 2]])
@fake_rounds()
def test_tuples_reach_wrappers_from_python_yaml_and_stored_runs(shape):
    run = train(
        {"id": "CartPole-v1", "wrappers": {"id": "ReshapeObservation", "kwargs": {"shape": shape}}}
    )
    assert podrace.evaluate(run.path, episodes=1).episodes == 1
    assert ("!tuple [2, 2]" in (run.path / "config.yaml").read_text()) == isinstance(shape, tuple)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (
            {"id": "CartPole-v1", "kwargs": {"sutton_barto_rewad": True}},
            "Did you mean 'sutton_barto_reward'",
        ),
        (env_with("Corridor", pey=2), "Did you mean 'pay'"),
        ({"id": "envpool:CartPole-v1", "kwargs": {"num_thread": 1}}, "Did you mean 'num_threads'"),
        (
            {"id": "CartPole-v1", "wrappers": {"id": "TimeLimit", "kwargs": {"max_steps": 1}}},
            "'max_episode_steps'",
        ),
        (
            {"id": "CartPole-v1", "wrappers": {"id": "TimeLimit", "max_episode_steps": 1}},
            "goes under kwargs",
        ),
    ],
)
def test_a_misspelt_argument_gets_a_suggestion(env, message):
    with pytest.raises(podrace.InputError, match=message):
        train(env)


class SeedsItself(Corridor):
    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(42)

    def step(self, action):
        self.pay = self.rng.random()
        return super().step(action)


@fake_rounds()
def test_copies_that_would_all_play_the_same_episodes_are_noticed():
    assert alarm_kinds(train(SeedsItself)) == ["identical_envs"]
    assert (
        "every copy plays the same" in podrace.check(SeedsItself, layout={"workers": 0}).problems[0]
    )
    assert alarm_kinds(train(Corridor)) == []


@fake_rounds()
def test_wrappers_whose_statistics_would_not_be_saved_are_noticed():
    def make():
        return gym.wrappers.ClipReward(
            gym.wrappers.NormalizeObservation(gym.make("CartPole-v1")), 0, 1
        )

    assert alarm_kinds(train(make)) == ["stateful_wrapper"]
    assert "NormalizeObservation" in podrace.check(make, steps=9, layout={"workers": 0}).problems[0]


SCRIPT = """\
import podrace
from tests.support import envs, train
PAY = 1
def make():
    return envs.Corridor(pay=PAY)
if __name__ == "__main__":
    PAY = 7
    print(podrace.evaluate(train(make).path).mean_return)
"""


@fake_rounds()
def test_a_script_evaluates_the_env_that_it_trained_on(capsys):
    Path("script.py").write_text(SCRIPT)
    runpy.run_path(str(Path("script.py").absolute()), run_name="__main__")
    assert capsys.readouterr().out == "35.0\n"


@pytest.mark.long
def test_a_script_in_its_own_process_evaluates_the_env_that_it_trained_on():
    Path("script.py").write_text(SCRIPT)
    assert finish(python("script.py")).stdout == "35.0\n"


@fake_rounds()
def test_a_memory_size_with_no_memory_draws_a_warning():
    (alarm,) = train(Corridor, network={"memory_size": 128}).summary["alarms"]
    assert (alarm["kind"], alarm["message"].split()[0]) == ("idle_setting", "network.memory_size")


@pytest.mark.parametrize(
    ("network", "goal", "idle"),
    [
        ({"sequence_length": 8}, False, ["network.sequence_length"]),
        ({"sequence_length": 8, "memory_size": 8, "memory": "gru"}, False, []),
        ({"hypernetwork": True}, False, ["network.hypernetwork"]),
        ({"hypernetwork": True}, True, []),
        ({"hypernetwork": True, "sequence_length": 64, "style": "mlagents"}, False, []),
    ],
)
def test_only_settings_that_do_nothing_are_called_idle(network, goal, idle):
    config = resolve([python_layer("", {"env": Corridor, "network": network})]).config
    spec = unity_spec((3,), (2,), continuous=1, goals=(1,) if goal else ())
    assert [text.split()[0] for _, text in idle_setting_warnings(config, {"agent": spec})] == idle


def test_the_last_round_is_evaluated_and_a_lone_checkpoint_can_be():
    run = train(Corridor, eval={"every_steps": 10**6})
    assert run.summary["best"]["value"] == run.summary["evaluation"]["mean_return"] == 5
    next(run.path.glob("checkpoints/best-*")).rename("alone.safetensors")
    with pytest.raises(podrace.InputError, match="name its env"):
        podrace.evaluate("alone.safetensors")
    assert podrace.evaluate("alone.safetensors", env=Corridor).mean_return == 5
    with pytest.raises(podrace.InputError, match="render_mode"):
        podrace.evaluate(run.path, render=True)


def test_a_run_in_a_thread_leaves_the_programs_other_processes_alone():
    started, other_processes = threading.Event(), []

    class Waits(Corridor):
        def step(self, action):
            started.set()
            wait_until(lambda: other_processes)
            return super().step(action)

    thread = threading.Thread(target=train, args=[Waits, "run"])
    thread.start()
    started.wait(60)
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
        other_processes.append(process)
        thread.join()
        process.communicate(b"\n")
    assert (process.returncode, podrace.Run("run").summary["status"]) == (0, "finished")


@pytest.mark.long
def test_a_reader_that_goes_away_does_not_end_the_run():
    read_end, write_end = os.pipe()
    os.close(read_end)
    result = command("train", "CartPole-v1", "--steps", 2000, "--run-dir", "run", stdout=write_end)
    os.close(write_end)
    assert (result.returncode, podrace.Run("run").summary["status"]) == (0, "finished")


@pytest.mark.long
def test_an_inline_env_stuck_in_native_code_is_named_and_the_run_saved():
    # Only the env with this seed hangs. The probe's env has another, so the run does start.
    (victim,) = RandomStreams(0).seeds("env", range(1))
    kwargs = f"env.kwargs={{fault: deadlock, at: 200, victim: {victim}}}"
    flags = ["--workers", 0, "--seed", 0, "--steps", 512, "--run-dir", "run", "--set", kwargs]
    flags += ["--set", "layout.step_timeout_s=1", "--set", "rollout.envs=1"]
    result = command("train", "tests.support.envs:Faulty", *flags)
    assert result.returncode == 1
    assert "hung for 1 s in step 200 of env 0" in result.stderr
    assert Path("run/checkpoints/step-000000000128.safetensors").exists()


@pytest.mark.long
def test_the_example_env_is_learned_with_the_defaults():
    result = finish(python(ROOT / "examples/own_env.py"))
    assert "info/is_success >= 0.95" in result.stdout
    assert float(result.stdout.split("Success rate:")[1].split()[0]) >= 0.9


SHARED = Corridor()


@pytest.mark.parametrize(
    "make",
    [
        lambda: SHARED,
        lambda: gym.wrappers.TimeLimit(SHARED, 3),
        lambda: gym.vector.SyncVectorEnv([lambda: SHARED] * 4),
    ],
)
def test_one_env_object_in_two_places_is_refused(make):
    with pytest.raises(podrace.EnvError, match="the same Corridor object twice"):
        train(make)
    assert "object twice" in podrace.check(make, steps=9, layout={"workers": 0}).problems[0]


def test_one_env_object_may_serve_one_place_in_run_after_run_but_not_evaluation_too():
    alone = {"envs": 1, "groups": 1, "length": 128}
    for _ in range(2):
        assert train(lambda: SHARED, rollout=alone).summary["mean_return"] == 5
    with pytest.raises(podrace.EnvError, match="object twice"):
        train(lambda: SHARED, rollout=alone, eval={"every_steps": 128})


class OldReset(Corridor):
    def reset(self):
        return super().reset()[0]


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda env_config: Corridor(), "Give it as env.kwargs.env_config"),
        (lambda: lambda: Corridor(), "returned a function"),
        (OldReset, r"Gymnasium's form is reset\(self"),
        (lambda: Path("maps/one.txt").read_text(), "relative, and the working folder is"),
    ],
)
def test_a_habit_from_another_trainer_gets_its_fix(make, advice):
    with pytest.raises(podrace.PodraceError, match=advice):
        train(make)
