"""FMUs as envs: their values, their resets, their isolation and their failures."""

import os
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest

from podrace.core.errors import EnvError, InputError
from podrace.core.heartbeat import Heartbeat
from podrace.core.spans import current_timer
from podrace.envs.source import EnvSource
from podrace.fmu.run_mode import RunMode
from podrace.fmu.simulation import FmuError
from tests.support.fmus import IN_PROCESS, Failure, Quirk, altered, integrate

OWN_PROCESS = RunMode("reset", own_process=True, warnings=[])
PENDULUM = {"inputs": ["torque"], "outputs": [], "reward": "reward"}


@pytest.mark.parametrize(("name", "mode"), [
    ("fmi2", IN_PROCESS), ("fmi3", IN_PROCESS), ("once", OWN_PROCESS)
])  # fmt: skip
def test_each_step_integrates_one_period_until_the_stop_time(fmus, load_fmu, name, mode):
    start = {"x0": 1, "gain": 2}
    env = load_fmu(getattr(fmus, name), run_mode=mode, control_period=0.3, start=start).make()
    for _ in range(2):
        assert env.reset()[0] == [1]
        steps = [env.step([1.0]) for _ in range(6)]
        expected = 1 + 0.6 * np.arange(1, 7)
        np.testing.assert_allclose([step[0][0] for step in steps], expected, rtol=1e-6)
        np.testing.assert_allclose([step[1] for step in steps], expected)
        assert [step[2:4] for step in steps] == [(False, False)] * 5 + [(False, True)]


def test_the_pendulum_matches_gymnasiums(fmus, load_fmu):
    config = {"parameters": {"start_angle": 0, "start_speed": 0}}
    ours = load_fmu(fmus.pendulum, config, IN_PROCESS, **PENDULUM).make()
    theirs = gymnasium.make("Pendulum-v1")
    theirs.reset(seed=0)
    angle, speed = theirs.unwrapped.state
    ours.set_parameters({"start_angle": angle, "start_speed": speed})
    ours.reset()
    for action in np.random.default_rng(0).uniform(-2, 2, (200, 1)):
        obs, reward, *flags, _ = ours.step(action)
        expected = theirs.step(action)
        np.testing.assert_allclose([*obs, reward], [*expected[0], expected[1]], atol=1e-5)
        assert flags == list(expected[2:4])


@pytest.mark.parametrize(("name", "pair", "echo"), [
    ("fmi2", ["pair[1]", "pair[2]"], ["echo[1]", "echo[2]"]),
    ("fmi3", ["pair"], ["echo"]),
])  # fmt: skip
def test_mixed_inputs_arrays_and_a_function_for_the_reward(fmus, load_fmu, name, pair, echo):
    seen = []
    inputs = {"gear": {"values": [2, 5]}, **dict.fromkeys(pair, (0, 0.3)), "brake": None, "u": None}
    env = load_fmu(
        getattr(fmus, name),
        {"env": {"max_episode_steps": 30}},
        IN_PROCESS,
        inputs=inputs,
        outputs=["gear_seen", *echo, "x"],
        reward=lambda values: seen.append(values) or -values["u"],
        terminated="done",
    ).make()
    assert env.action_space["discrete"].nvec.tolist() == [2, 2]
    env.reset()
    action = {"continuous": np.float32([0.25, 0.3, 60]), "discrete": np.array([1, 0])}
    obs, reward, terminated, *_ = env.step(action)
    np.testing.assert_allclose([*obs, reward, terminated], [5, 0.25, 0.3, 6, -60, False])
    assert np.max([seen[0][key] for key in pair]) == 0.3  # Not the nearest float32, which is above.
    assert (seen[0]["time"], seen[0]["x"], seen[0]["gear"]) == (0.1, 6, 5)
    for _ in range(25):  # Past the FMU's own stop time, which the step limit replaces.
        obs, _, *flags, _ = env.step(action | {"discrete": np.array([0, 1])})
        assert (obs[0], obs[-1], flags) == (2, 6, [False, False])
    *_, terminated, truncated, info = env.step(action)
    assert (terminated, truncated, info["x"]) == (True, False, 12)


def test_a_variable_in_info_keys_is_read_though_it_is_not_observed(fmus, load_fmu):
    config = {"metrics": {"info_keys": ["gain"]}}
    env = load_fmu(fmus.fmi2, config, IN_PROCESS, stop_time=0.1, start={"gain": 4}).make()
    env.reset()
    obs, *_, info = env.step([0.0])
    assert (len(obs), info["gain"]) == (1, 4)


def test_parameters_are_drawn_for_each_episode_and_follow_the_lesson(fmus, load_fmu):
    config = {"parameters": {"x0": {"uniform": [1, 2]}}}
    source = load_fmu(
        fmus.fmi2, config, IN_PROCESS, stop_time=0.1, reward={"x": -2, "gain": 10}
    ).source
    with closing(source.open(Heartbeat(), range(1), 0)) as env:
        starts = [env.reset([0]).reports["agent"].deciding.obs[""][0, 0]]
        for _ in range(5):
            ended, deciding = env.step({"agent": {"": np.zeros((1, 1))}}).reports["agent"]
            assert ended.reward[0] == pytest.approx(10 - 2 * starts[-1])
            starts.append(deciding.obs[""][0, 0])
        assert len(set(starts)) == 6 and 1 <= min(starts) < max(starts) <= 2
        env.configure({"x0": source.samplers["x0"]._replace(kind="constant", numbers=(7.0,))})
        assert env.reset([0]).reports["agent"].deciding.obs[""][0, 0] == 7


@pytest.mark.parametrize(("quirk", "reset", "own_process", "warning"), [
    pytest.param(Quirk.NONE, "reset", False, "", marks=pytest.mark.long),
    (Quirk.GLOBAL, "reset", False, ""),
    (Quirk.STALE, "instance", False, "after the reset call, its outputs differ"),
    (Quirk.RESET_CRASHES, "instance", False, "SIGSEGV"),
    (Quirk.STALE_GLOBAL, "process", True, "after a new instance, its outputs differ"),
    (Quirk.PROCESS_WIDE, "reset", True, "cannot share a process"),
    (Quirk.FILES, "reset", True, "writes files"),
])  # fmt: skip
def test_two_envs_match_their_solo_runs_in_every_episode(
    fmus, load_fmu, quirk, reset, own_process, warning
):
    fmu = load_fmu(fmus.fmi3 if quirk % 2 else fmus.fmi2, start={"quirk": int(quirk)})
    assert (fmu.run_mode.reset, fmu.run_mode.own_process) == (reset, own_process)
    assert warning in fmu.warnings and bool(warning) == bool(fmu.warnings)
    first, second = fmu.make(), fmu.make()
    for _ in range(3):
        assert [first.reset()[0], second.reset()[0]] == [0, 0]
        seen = [(first.step([1.0])[1], second.step([-3.0])[1]) for _ in range(4)]
        np.testing.assert_allclose(seen, np.outer([1, 2, 3, 4], [0.1, -0.3]))
    assert not Path("state.txt").exists()


def test_a_reset_that_hangs_is_given_up(fmus, load_fmu):
    config = {"layout": {"start_timeout_s": 5}}
    fmu = load_fmu(fmus.fmi2, config, start={"quirk": int(Quirk.RESET_HANGS)})
    assert "hung" in fmu.warnings and fmu.run_mode.reset == "instance"


def test_a_source_that_was_packed_for_a_worker_needs_no_file(fmus, load_fmu):
    path = altered(fmus.fmi2, "copy.fmu")
    packed = load_fmu(path, run_mode=IN_PROCESS, start={"x0": 3}).source.pack()
    path.unlink()
    with closing(EnvSource.unpack(packed).open(Heartbeat(), range(2), 0)) as env:
        assert env.reset([0, 1]).reports["agent"].deciding.obs[""].tolist() == [[3], [3]]


def test_a_chosen_reset_level_is_used(fmus, load_fmu):
    assert load_fmu(fmus.fmi2, reset="process").run_mode == RunMode("process", True, [])


def test_a_model_that_never_repeats_is_not_blamed_on_its_reset(fmus, load_fmu):
    fmu = load_fmu(fmus.fmi2, start={"quirk": int(Quirk.NOISY)})
    assert "cannot be checked" in fmu.warnings and "does not reset" not in fmu.warnings


def test_a_chosen_level_that_does_not_work_is_refused(fmus, load_fmu):
    with pytest.raises(InputError, match=r"does not reset: .* Use instance"):
        load_fmu(fmus.fmi2, start={"quirk": int(Quirk.STALE)}, reset="reset")
    with pytest.raises(InputError, match=r"cannot share a process: .* Use process"):
        load_fmu(fmus.fmi2, start={"quirk": int(Quirk.PROCESS_WIDE)}, isolation="library")


def test_one_instance_in_a_process_is_honoured_and_its_cpu_time_is_counted(fmus, load_fmu):
    fmu = load_fmu(fmus.once, outputs=["pid"], stop_time=6)
    outside_cpu_s = current_timer().outside_cpu_s
    envs = fmu.make(), fmu.make()
    pids = [int(integrate(env, [0.0] * 60)[-1]) for env in envs]
    assert not fmu.warnings
    assert len({*pids, os.getpid()}) == 3 and current_timer().outside_cpu_s > outside_cpu_s
    assert len({psutil.Process(pid).cwd() for pid in (*pids, os.getpid())}) == 3
    for env in envs:
        env.close()
    assert not any(map(psutil.pid_exists, pids))


@pytest.mark.parametrize("name", ["fmi2", "fmi3"])
def test_what_each_status_means(fmus, load_fmu, name):
    def third_step(env, failure, at=0.2):
        env.set_parameters({"fail_with": failure, "fail_at": at})
        integrate(env, [1.0, 1.0])
        obs, *rest, info = env.step([1.0])
        return pytest.approx([*obs, *rest, info.get("solver_failed")])

    config = {"parameters": {"fail_with": 0, "fail_at": 0}}
    path = getattr(fmus, name)
    env = load_fmu(path, config, IN_PROCESS, on_error="end", failure_reward=-9).make()
    assert third_step(env, Failure.WARNING) == [0.3, 0.3, False, False, None]
    assert third_step(env, Failure.STOP) == [0.3, 0.3, True, False, False]
    assert third_step(env, Failure.ERROR) == [0.2, -9, True, False, True]
    assert third_step(env, Failure.NOT_A_NUMBER) == [0.2, -9, True, False, True]
    with pytest.raises(FmuError, match=r"at time 0.2, .*discard.*not converge.*on_discard: end"):
        third_step(env, Failure.DISCARD)
    with pytest.raises(FmuError, match="fatal"):
        third_step(env, Failure.FATAL)
    with pytest.raises(FmuError, match="fatal"):
        env.reset()

    env = load_fmu(path, config, IN_PROCESS, on_discard="end", stop_time=0.3).make()
    assert third_step(env, Failure.DISCARD) == [0.2, 0, True, False, True]
    assert third_step(env, Failure.STOP) == [0.3, 0.3, False, True, False]
    with pytest.raises(FmuError, match=r"x is nan.*on_error: end"):
        third_step(env, Failure.NOT_A_NUMBER)


@pytest.mark.parametrize("failure", [Failure.ERROR, Failure.FATAL])
def test_a_failure_names_the_model_and_the_env_with_no_traceback(fmus, load_fmu, failure):
    source = load_fmu(fmus.fmi2, run_mode=IN_PROCESS, start={"fail_with": int(failure)}).source
    with closing(source.open(Heartbeat(), range(3, 4), 0)) as env:
        env.reset([0])
        with pytest.raises(EnvError, match=r"^fmi2.fmu in env 3: at time 0, .*did not converge"):
            env.step({"agent": {"": np.zeros((1, 1))}})


def test_a_crash_in_its_own_process_raises_and_leaves_other_envs_working(fmus, load_fmu):
    fmu = load_fmu(fmus.once, {"parameters": {"fail_with": 0}}, OWN_PROCESS)
    crashing, other = fmu.make(), fmu.make()
    crashing.set_parameters({"fail_with": Failure.CRASH})
    with pytest.raises(FmuError, match="SIGSEGV"):
        integrate(crashing, [1.0])
    assert integrate(other, [10.0]) == [0, 1]


@pytest.mark.parametrize("reset", ["reset", "instance"])
def test_5000_episodes_leave_memory_flat_with_one_extraction(fmus, load_fmu, scratch, reset):
    env = load_fmu(fmus.fmi2, run_mode=IN_PROCESS._replace(reset=reset)).make()
    process = psutil.Process()
    (library,) = scratch.glob("*/model/binaries/*/*")
    unpacked = library.stat().st_mtime_ns
    resident, files = [], []
    for episode in range(5501):
        if episode % 1000 == 500:
            resident.append(process.memory_info().rss)
            files.append(process.num_fds())
        assert integrate(env, [10.0]) == [0, 1]
    # A leak shows in every interval. A huge page that the kernel fills in shows in only one.
    assert np.median(np.diff(resident)) < 100_000 and files[-1] <= files[0]
    assert list(scratch.glob("*/model/binaries/*/*")) == [library]
    assert library.stat().st_mtime_ns == unpacked


def test_an_enumeration_is_a_choice_and_a_string_takes_a_start_value(fmus, load_fmu):
    items = '<Item name="low" value="2"/><Item name="high" value="7"/>'
    gears = f'<SimpleType name="Gear"><Enumeration>{items}</Enumeration></SimpleType>'
    text = 'name="label" valueReference="0" causality="parameter" variability="fixed"'
    path = altered(
        fmus.fmi2,
        "typed.fmu",
        ("<DefaultExperiment", f"<TypeDefinitions>{gears}</TypeDefinitions><DefaultExperiment"),
        ('<Integer min="1" max="5"', '<Enumeration declaredType="Gear"'),
        ("</ModelV", f'<ScalarVariable {text}><String start=""/></ScalarVariable></ModelV'),
    )
    settings = {"inputs": "gear", "outputs": ["gear_seen", "x"], "start": {"label": "é b"}}
    env = load_fmu(path, run_mode=IN_PROCESS, **settings).make()
    assert env.action_space == gymnasium.spaces.Discrete(2)
    env.reset()
    assert [env.step(action)[0].tolist() for action in (1, 0)] == [[7, 4], [2, 4]]
