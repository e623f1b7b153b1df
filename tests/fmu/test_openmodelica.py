"""The example's water tank, as the real OpenModelica exports it, against its closed form."""

import math
import shutil
import subprocess

import numpy as np
import pytest

from podrace.fmu.simulation import FmuError
from tests.support import ROOT

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(shutil.which("omc") is None, reason="OpenModelica is not on the PATH"),
]
WIRING = {"inputs": ["voltage"], "outputs": ["level"], "reward": "level", "control_period": 5}
solvers = pytest.mark.parametrize(
    "solver", [{"solver_step": 0.002}, {"interface": "model_exchange", "tolerance": 1e-8}]
)


@pytest.fixture(scope="module")
def tank(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tank")
    for name in ("WaterTank.mo", "export.mos"):
        shutil.copy(ROOT / "examples/fmu/tank" / name, folder)
    subprocess.run(["omc", "export.mos"], cwd=folder, check=True, capture_output=True)
    return folder / "WaterTank.fmu"


def seconds_to_reach(level, start, inflow):
    """Solve 20 level' = inflow - 2 sqrt(level) for the time."""
    root, first_root = math.sqrt(level), math.sqrt(start)
    ratio = (inflow - 2 * first_root) / (inflow - 2 * root)
    return 20 * (first_root - root + inflow / 2 * math.log(ratio))


@solvers
def test_it_drains_and_fills_as_the_closed_form_says(tank, load_fmu, solver):
    inputs = {"inputs": {"voltage": [2, 4]}, "stop_time": 20}
    fmu = load_fmu(
        tank, signals={"demand": 10}, start={"start_level": 9}, **WIRING | inputs | solver
    )
    assert not fmu.warnings
    env, times = fmu.make(), np.array([5, 10, 15, 20])
    env.reset()
    drained = [env.step([2.0])[1] for _ in times]  # The pump only meets the demand.
    np.testing.assert_allclose(drained, (3 - times / 20) ** 2, atol=2e-4)
    env.reset()
    filled = [seconds_to_reach(env.step([4.0])[1], start=9, inflow=10) for _ in times]
    np.testing.assert_allclose(filled, times, atol=2e-3)


@solvers
def test_a_tank_that_runs_dry_says_why(tank, load_fmu, solver, capfd):
    settings = WIRING | solver | {"stop_time": 100, "signals": {"demand": 5}}
    env = load_fmu(tank, **settings).make()
    env.reset()
    with pytest.raises(FmuError, match=r"sqrt\(.*level\) was -"):
        for _ in range(20):
            env.step([0.0])
    assert capfd.readouterr() == ("", "")
