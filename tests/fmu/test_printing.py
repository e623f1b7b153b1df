"""What an FMU prints goes to a log."""

from pathlib import Path

import pytest

from podrace.fmu import printing
from podrace.fmu.run_mode import RunMode
from podrace.fmu.simulation import FmuError
from tests.support.fmus import IN_PROCESS, Failure, Quirk, integrate


@pytest.mark.parametrize("own_process", [False, True])
def test_printing_goes_to_the_log_and_into_the_error(fmus, load_fmu, capfd, own_process):
    start = {"quirk": int(Quirk.FILES), "fail_with": int(Failure.ERROR), "fail_at": 0.1}
    mode = RunMode("reset", own_process, [])
    env = load_fmu(fmus.fmi2, run_mode=mode, start=start, log_folder="logs").make()
    with pytest.raises(FmuError, match=r"logged: Wrote the state. The solver did not .*env-0.log"):
        integrate(env, [1.0, 1.0])
    assert Path("logs/env-0.log").read_text().count("Wrote the state.\n") == 3
    assert capfd.readouterr() == ("", "")


def test_a_log_stays_small_and_an_empty_one_is_removed(fmus, load_fmu, monkeypatch):
    monkeypatch.setattr(printing, "MAX_LOG_BYTES", 200)
    for quirk in (Quirk.NONE, Quirk.FILES):
        start = {"quirk": int(quirk)}
        env = load_fmu(fmus.fmi2, run_mode=IN_PROCESS, start=start, log_folder=quirk.name).make()
        for _ in range(50):
            integrate(env, [1.0])
        env.close()
    assert not list(Path("NONE").iterdir())
    assert 0 < Path("FILES/env-0.log").stat().st_size < 300


def test_a_model_that_writes_to_the_descriptor_gets_its_own_process(fmus, load_fmu, capfd):
    fmu = load_fmu(fmus.fmi2, start={"quirk": int(Quirk.WRITES)})
    integrate(fmu.make(), [1.0])
    assert fmu.run_mode.own_process and "prints straight to the terminal" in fmu.warnings
    assert capfd.readouterr() == ("", "")
