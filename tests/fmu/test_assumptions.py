"""Cases in which FMPy, or Windows, does not do what one would expect."""

import os
import shutil
import threading
import time
from contextlib import closing
from pathlib import Path

import fmpy.fmi1
import psutil
import pytest

from podrace.core.errors import InputError
from podrace.fmu import remote
from podrace.fmu.archive import Archive
from podrace.fmu.description import read_description
from podrace.fmu.folders import InstanceFolder, remove_abandoned_folders
from podrace.fmu.instance import FmuInstance
from podrace.fmu.run_mode import RunMode
from podrace.fmu.simulation import FmuError
from tests.support.fmus import IN_PROCESS, Failure, altered, integrate


def test_an_unsigned_variable_keeps_its_limits(fmus):
    unsigned = altered(fmus.fmi3, "unsigned.fmu", ("<Int32 ", "<UInt8 "))
    variables = read_description(Archive(unsigned, 100)).variables
    gear = variables["gear"]
    assert (gear.low, gear.high, gear.bounded) == (1, 5, True)
    assert (variables["quirk"].limits, variables["quirk"].bounded) == ((0, 255), False)


def test_a_number_that_would_wrap_around_is_refused(fmus, load_fmu):
    with pytest.raises(InputError, match=r"'quirk' must be .* to 2,147,483,647"):
        load_fmu(fmus.fmi2, start={"quirk": 2**32})


def test_an_input_clock_is_warned_of(fmus, load_fmu):
    clock = '<Clock name="tick" valueReference="999" causality="input"/></ModelVariables>'
    fmu = load_fmu(
        altered(fmus.fmi3, "clocked.fmu", ("</ModelVariables>", clock)), run_mode=IN_PROCESS
    )
    assert "'tick' is an input clock" in fmu.warnings


def test_threads_that_load_libraries_leave_the_working_folder_as_it_was(fmus, monkeypatch):
    load = fmpy.fmi1.cdll.LoadLibrary
    entered = threading.Event()

    def load_slowly(path):
        if threading.current_thread() is first:
            entered.set()
            time.sleep(0.1)
        else:
            first.join()
        return load(path)

    archive = Archive(fmus.fmi2, 100)
    before = Path.cwd()
    description = read_description(archive)
    with closing(InstanceFolder(archive)) as folder:
        first = threading.Thread(target=FmuInstance, args=(description, folder.model))
        monkeypatch.setattr(fmpy.fmi1.cdll, "LoadLibrary", load_slowly)
        first.start()
        entered.wait(120)
        FmuInstance(description, folder.model)
        first.join()
        assert Path.cwd() == before


def test_with_no_fork_each_episode_still_gets_a_new_process(fmus, load_fmu, monkeypatch):
    config = {"parameters": {"fail_with": 0, "fail_at": 0}}
    mode = RunMode("process", own_process=True, warnings=[])
    fmu = load_fmu(fmus.fmi2, config, mode, outputs=["pid"], stop_time=6)
    monkeypatch.setattr(remote, "_FORKS", False)
    env = fmu.make()
    pids = [int(integrate(env, [0.0] * 60)[-1]) for _ in range(2)]
    assert psutil.Process(pids[1]).ppid() == os.getpid()
    assert not psutil.pid_exists(pids[0])
    env.set_parameters({"fail_at": 0.15, "fail_with": Failure.CRASH})
    env.reset()
    with pytest.raises(FmuError, match="was killed by signal SIG"):
        for _ in range(3):
            env.step([0.0])


def test_a_folder_whose_library_is_still_loaded_is_removed_later(fmus, scratch, monkeypatch):
    folder = InstanceFolder(Archive(fmus.fmi2, 100))
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "rmtree", lambda path, ignore_errors: None)
        folder.close()
    assert folder.model.exists()
    remove_abandoned_folders()
    assert not list(scratch.iterdir())
