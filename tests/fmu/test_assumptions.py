"""Where FMPy, or Windows, does not do what one would suppose."""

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
from podrace.fmu.description import describe
from podrace.fmu.folders import Folder, sweep
from podrace.fmu.instance import Instance
from podrace.fmu.simulation import FmuError
from tests.fmu.test_stepping import integrate
from tests.support.fmus import Failure, altered


def test_an_unsigned_variable_keeps_its_limits(fmus):
    unsigned = altered(fmus.three, "unsigned.fmu", ("<Int32 ", "<UInt8 "))
    variables = describe(Archive(unsigned, 100)).variables
    assert (variables["gear"].low, variables["gear"].high, variables["gear"].bounded) == (
        1,
        5,
        True,
    )
    assert (variables["quirk"].limits, variables["quirk"].bounded) == ((0, 255), False)


def test_a_number_that_would_wrap_around_is_refused(fmus, maker):
    with pytest.raises(InputError, match=r"'quirk' must be .* to 2,147,483,647"):
        maker(fmus.two, start={"quirk": 2**32})


def test_an_input_clock_is_warned_of(fmus, maker):
    clock = '<Clock name="tick" valueReference="999" causality="input"/></ModelVariables>'
    make = maker(altered(fmus.three, "clocked.fmu", ("</ModelVariables>", clock)))
    assert "'tick' is an input clock" in make.said


def test_threads_that_load_libraries_leave_the_working_folder_as_it_was(fmus, monkeypatch):
    load, entered = fmpy.fmi1.cdll.LoadLibrary, threading.Event()

    def slowly(path):
        if threading.current_thread() is first:
            entered.set()
            time.sleep(0.1)
        else:
            first.join()
        return load(path)

    archive, before = Archive(fmus.two, 100), Path.cwd()
    description = describe(archive)
    with closing(Folder(archive)) as folder:
        first = threading.Thread(target=Instance, args=(description, folder.model))
        monkeypatch.setattr(fmpy.fmi1.cdll, "LoadLibrary", slowly)
        first.start()
        entered.wait(120)
        Instance(description, folder.model)
        first.join()
        assert Path.cwd() == before


def test_with_no_fork_each_episode_still_gets_a_new_process(fmus, maker, monkeypatch):
    config = {"parameters": {"fail_with": 0, "fail_at": 0}}
    make = maker(fmus.two, config, outputs=["pid"], reset="process", stop_time=6)
    monkeypatch.setattr(remote, "_FORKS", False)
    env = make()
    pids = [int(integrate(env, [0.0] * 60)[-1]) for _ in range(2)]
    assert psutil.Process(pids[1]).ppid() == os.getpid()
    assert not psutil.pid_exists(pids[0])
    env.set_parameters({"fail_at": 0.15, "fail_with": Failure.CRASH})
    env.reset()
    with pytest.raises(FmuError, match="was killed by signal SIG"):
        for _ in range(3):
            env.step([0.0])


def test_a_folder_whose_library_is_still_loaded_goes_in_a_later_sweep(fmus, scratch, monkeypatch):
    folder = Folder(Archive(fmus.two, 100))
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "rmtree", lambda path, ignore_errors: None)
        folder.close()
    assert folder.model.exists()
    sweep()
    assert not list(scratch.iterdir())
