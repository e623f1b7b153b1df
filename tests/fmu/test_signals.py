"""What sets an FMU's inputs besides a plain action: signals and increments."""

from pathlib import Path

import numpy as np
import pytest

from podrace.core.errors import InputError
from podrace.fmu.run_mode import RunMode
from podrace.fmu.time_series import CsvError, read_time_series
from tests.support.fmus import IN_PROCESS, Quirk, integrate

WIRING = {"inputs": ["gear"], "outputs": ["u", "x"], "control_period": 0.2, "stop_time": 0.8}


def play(env, seed=0):
    return np.array([env.reset(seed=seed)[0], *(env.step([1.0])[0] for _ in range(4))]).T


@pytest.mark.parametrize(("signal", "at_solver_steps"), [
    (3, [3] * 9),
    ({"step": {"time": 0.3, "before": 1, "after": 5}}, [1] * 3 + [5] * 6),
    ({"ramp": {"time": 0.2, "duration": 0.4, "after": 8}}, [0, 0, 0, 2, 4, 6, 8, 8, 8]),
    ("load.csv", [0, 2, 4, 3, 2, 1, 0, 0, 0]),
    ({"csv": {"file": "load.csv", "interpolation": "hold"}}, [0, 0, 4, 4, 4, 4, 0, 0, 0]),
    ({"csv": {"file": "load.csv", "offset": 0.2, "repeat": True}}, [4, 3, 2, 1, 0, 2, 4, 3, 2]),
    (lambda rng: lambda time: 10 * time, list(range(9))),
])  # fmt: skip
def test_a_signal_is_set_for_each_solver_step_and_observed_at_the_present_time(
    fmus, load_fmu, signal, at_solver_steps
):
    Path("load.csv").write_text("time,u\n0,0\n0.2,4\n0.6,0\n")
    fmu = load_fmu(fmus.fmi2, run_mode=IN_PROCESS, signals={"u": signal}, **WIRING)
    observed, integral = play(fmu.make())
    np.testing.assert_allclose(observed, at_solver_steps[::2], atol=1e-5)
    np.testing.assert_allclose(integral, 0.1 * np.cumsum([0, *at_solver_steps])[:9:2], atol=1e-5)
    assert ("goes from 0 to 0.6 s" in fmu.warnings) == (signal == "load.csv")


def test_signals_are_drawn_for_each_episode_from_its_seed(fmus, load_fmu):
    Path("day.csv").write_text("time,sun,wind\n0,0,0\n1000,1000,-1000\n")
    csv = {"file": "day.csv", "offset": {"uniform": [0, 900]}, "offset_multiple": 10}
    signals = {
        "u": {"steps": {"every": 0.4, "value": {"uniform": [1, 2]}}},
        "sun": {"csv": csv},
        "wind": {"csv": csv},
    }
    wiring = WIRING | {"outputs": ["u", "sun", "sun + wind"], "signals": signals}
    env = load_fmu(fmus.fmi3, run_mode=RunMode("reset", True, []), **wiring).make()
    first, second, again = play(env), play(env, seed=None), play(env)
    assert (first == again).all() and (first[:2] != second[:2]).all()
    assert (np.diff(first[0]) != 0).tolist() == [False, True, False, True]
    assert first[1, 0] % 10 == 0 and not first[2].any()


@pytest.mark.long
def test_a_model_that_divides_its_steps_still_gets_a_signal_in_each(fmus, load_fmu):
    start = {"quirk": int(Quirk.DIVIDING_TANK), "x0": 9}
    signals = {"u": {"step": {"time": 0.1, "after": 10}}}
    fmu = load_fmu(fmus.fmi2, signals=signals, start=start, **WIRING)
    assert play(fmu.make())[1, 1] == pytest.approx(9 + 1 - 0.06, abs=1e-3)


@pytest.mark.parametrize(("config", "actions"), [
    ({"bounds": [0, 5], "max_increment": 2}, [[1.0], [7.0], [-2.0], [-0.0]]),
    ({"bounds": [0, 5], "increments": [-2, 0, 1, 2]}, [2, 3, 0, 1]),
])  # fmt: skip
def test_increments_begin_at_the_start_value_and_stay_in_bounds(fmus, load_fmu, config, actions):
    wiring = {"inputs": {"u": config}, "outputs": [], "start": {"u": 3}}
    env = load_fmu(fmus.fmi2, run_mode=IN_PROCESS, **wiring).make()
    for _ in range(2):
        assert env.reset()[0][-1] == 3
        steps = [env.step(action) for action in actions]
        assert [step[0][-1] for step in steps] == [4, 5, 3, 3]
        assert steps[-1][1] == pytest.approx(1.5)


@pytest.mark.parametrize(("signals", "message"), [
    ({"brak": 1}, "no variable 'brak'. Did you mean 'brake'"),
    ({"u": 1}, "inputs.u sets it too"),
    ({"gain": 1}, "a numeric input or a tunable parameter"),
    ({"pair": 1}, r"Name an element, as in pair\[1\]"),
    ({"gear": "missing.csv"}, "missing.csv cannot be read"),
    ({"gear": {"step": {"time": 1}}}, "after is missing"),
    ({"gear": {}}, "exactly one of"),
    ({"gear": lambda rng: 2}, "must return a function of time"),
    ({"gear": lambda rng: lambda time: None}, "at time 0 it is None"),
])  # fmt: skip
def test_a_wrong_signal_is_refused_by_name(fmus, load_fmu, signals, message):
    with pytest.raises(InputError, match=message):
        integrate(load_fmu(fmus.fmi3, run_mode=IN_PROCESS, signals=signals).make(), [0.0])


@pytest.mark.parametrize("text", [
    "\ufeffload , Time\r\n1.5, 0\r\n\r\n-2, 60\r\n,\r\n",
    't;"a, b, c";load\n0;x;1,5\n60;y;-2\n',
    "when\tLOAD\n2024-01-31 23:59\t1.5\n2024-02-01T00:00:00\t-2e0",
])  # fmt: skip
def test_files_as_spreadsheets_save_them(text):
    Path("a.csv").write_bytes(text.encode())
    assert read_time_series(Path("a.csv"), "load", None) == ([0, 60], [1.5, -2])


@pytest.mark.parametrize(("text", "message"), [
    ("time,load\n0,1,5\n", "line 2, has 3 cells"),
    ("time,load\n0,1\n1,\n", "line 3: '' in the column 'load' is not a number"),
    ("time,load\n1,1\n0,1\n", "line 3: '0' .* is earlier"),
    ("time,load\n01/02/2024,1\n", "neither seconds nor a date"),
    ("time,loads\n0,1\n", "Did you mean 'loads'"),
    ("time;load\n0;1.800\n", "thousands or a fraction"),
    ("time,load\n", "at least one row"),
])  # fmt: skip
def test_a_file_that_is_unclear_is_refused_with_its_line(text, message):
    Path("a.csv").write_text(text)
    with pytest.raises(CsvError, match=message):
        read_time_series(Path("a.csv"), "load", None)
