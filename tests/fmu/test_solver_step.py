"""The steps that an FMU is asked to take, and what the start-up trial says about them."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from podrace.fmu.instance import FmuInstance
from tests.support import long
from tests.support.fmus import IN_PROCESS, Quirk, altered, integrate

EULER = {"quirk": int(Quirk.EULER_TANK), "x0": 9, "gain": 0}
DIVIDING = EULER | {"quirk": int(Quirk.DIVIDING_TANK)}
DISCRETE = {"quirk": int(Quirk.DISCRETE)}
EXACT_LEVELS = [9, 4, 1]
"""The tank's level at times 0, 20 and 40, which is (3 - time / 20) ** 2."""
TWO_PERIODS = {"control_period": 20, "stop_time": 40}


def declaring(fmus, step):
    """The test FMU with another step in its description. It takes any multiple of 0.1."""
    attribute = f'stepSize="{step}"' if step else ""
    return altered(fmus.fmi2, "model.fmu", ('stepSize="0.1"', attribute))


@pytest.mark.parametrize(("declared", "solver_step"), [(20, 0.1), (None, 0.1), (0.1, None)])
def test_a_variable_step_fmu_takes_the_solver_step(fmus, load_fmu, declared, solver_step):
    path = declaring(fmus, declared)
    fmu = load_fmu(path, run_mode=IN_PROCESS, start=EULER, solver_step=solver_step, **TWO_PERIODS)
    np.testing.assert_allclose(integrate(fmu.make(), [0.0, 0.0]), EXACT_LEVELS, atol=0.01)


def test_a_discrete_model_runs_at_the_stated_time_and_the_trial_says_why(fmus, load_fmu):
    fmu = load_fmu(declaring(fmus, 1), start=DISCRETE, **TWO_PERIODS)
    assert integrate(fmu.make(), [1.0, 1.0]) == [0, 20, 40]
    assert "does not divide a long step" in fmu.warnings and "takes steps of 1," in fmu.warnings


def test_one_long_euler_step_is_named_with_both_values(fmus, load_fmu):
    fmu = load_fmu(declaring(fmus, None), start=EULER, **TWO_PERIODS)
    level = 9.0
    for _ in range(10):
        level -= 2 * level**0.5 / 10
    assert f"at time 20, x is 3 with steps of 20, and {level:.6g} with steps of 2." in fmu.warnings


@pytest.mark.parametrize(("start", "declared", "settings", "warning"), [
    long(EULER, 20, {}, "depends on the length of its steps"),
    long(EULER, 0.1, {"solver_step": 10}, "with steps of 10, and"),
    long(EULER, 20, {"control_period": 40}, "with steps of 20, and"),
    long(EULER, None, {"control_period": 40}, "it fails by time 40 with steps of 40, and not"),
    long(EULER, 20, {"solver_step": 0.1}, ""),
    (DISCRETE, None, {}, "Unless its sample time is 20, it runs at the wrong speed"),
    (DISCRETE, 1, {"solver_step": 2}, "runs at 0.5 times the stated speed"),
    long(DISCRETE, 1, {"control_period": 1}, ""),
    long(DISCRETE, None, {"solver_step": 1}, ""),
    long({}, 0.1, {}, "200 calls for each action"),
    long({}, 1, {"solver_step": 2}, ""),
])  # fmt: skip
def test_the_trial_warns_only_of_steps_that_matter(
    fmus, load_fmu, start, declared, settings, warning
):
    fmu = load_fmu(declaring(fmus, declared), start=start, **TWO_PERIODS | settings)
    assert warning in fmu.warnings and bool(warning) == bool(fmu.warnings)


@pytest.mark.parametrize(("start", "solver_step", "calls"), [
    (DIVIDING, None, 1), long(DIVIDING, 0.1, 200), long(DIVIDING | {"x0": 0}, None, 200)
])  # fmt: skip
def test_one_call_is_made_only_if_the_fmu_is_seen_to_divide_it(
    fmus, load_fmu, monkeypatch, start, solver_step, calls
):
    fmu = load_fmu(fmus.fmi2, start=start, solver_step=solver_step, **TWO_PERIODS)
    lengths = []
    monkeypatch.setattr(FmuInstance, "do_step", lambda _, time, length: lengths.append(length))
    integrate(fmu.make(), [0.0])
    assert lengths == [20 / calls] * calls and not fmu.warnings


def test_one_step_for_each_action_can_be_kept_and_is_warned_of(fmus, load_fmu):
    settings = {"start": EULER, "solver_step": 0.1, "step_by": "control_period", **TWO_PERIODS}
    fmu = load_fmu(fmus.fmi2, run_mode=IN_PROCESS, **settings)
    assert integrate(fmu.make(), [0.0]) == [9, 3]
    assert "one step of 20 for each action, and not 200 of 0.1" in fmu.warnings

    fixed_step = load_fmu(fmus.fmi3, run_mode=IN_PROCESS, **settings)
    assert integrate(fixed_step.make(), [0.0]) == pytest.approx([9, 4], abs=0.01)
    assert not fixed_step.warnings


@pytest.mark.long
@pytest.mark.skipif(shutil.which("omc") is None, reason="OpenModelica is not on the PATH")
def test_openmodelicas_own_export_follows_the_exact_solution(load_fmu):
    Path("export.mos").write_text(
        'loadString("model Drain input Real u(min=0, max=1e-9); output Real x(start=9, fixed=true);'
        ' equation der(x) = u - sqrt(x) / 10; annotation(experiment(Interval=20)); end Drain;");\n'
        'buildModelFMU(Drain, version="2.0", fmuType="cs");\n'
    )
    subprocess.run(["omc", "export.mos"], check=True, capture_output=True)
    fmu = load_fmu("Drain.fmu", solver_step=0.01, **TWO_PERIODS)
    np.testing.assert_allclose(integrate(fmu.make(), [0.0, 0.0]), EXACT_LEVELS, atol=0.001)
    assert not fmu.warnings
    assert "x is 3 with steps of 20" in load_fmu("Drain.fmu", **TWO_PERIODS).warnings
