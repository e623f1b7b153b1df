"""Bad FMU files, wrong settings, and what `podrace check` shows for an FMU."""

import contextlib
import random
import shutil
from pathlib import Path

import fmpy
import pytest
from typer.testing import CliRunner

import podrace
from podrace.cli.main import app
from podrace.core.errors import EnvError, InputError
from podrace.fmu.archive import Archive
from podrace.fmu.description import read_description
from podrace.fmu.folders import InstanceFolder, remove_abandoned_folders
from tests.support import finish, python
from tests.support.fmus import altered

BINARIES = f"binaries/{fmpy.platform}/"


@pytest.mark.parametrize(("replacement", "message"), [
    ((BINARIES, "binaries/win32/"), f"has binaries for win32, and this machine is {fmpy.platform}"),
    ((BINARIES, "sources/"), "fmpy compile"),
    (('modelIdentifier="integrator"', 'modelIdentifier="other"'), "lacks its library"),
    (("CoSimulation", "Other"), "neither co-simulation nor model exchange"),
    (('fmiVersion="2.0"', 'fmiVersion="1.0"'), "is for FMI 1"),
    (("<CoSimulation", '<CoSimulation needsExecutionTool="true"'), "tool-coupling"),
    (("</ModelVariables>", ""), "modelDescription.xml cannot be read"),
    (("modelDescription.xml", "model/modelDescription.xml"), "not the folder"),
])  # fmt: skip
def test_an_fmu_that_cannot_run_here_is_refused_by_name(fmus, load_fmu, replacement, message):
    with pytest.raises(InputError, match=f"bad.fmu.*{message}"):
        load_fmu(altered(fmus.fmi2, "bad.fmu", replacement))


@pytest.mark.parametrize("name", ["../out", "a/../../out", "..\\out", "C:/out", "{here}/out"])
def test_an_archive_may_not_unpack_outside_its_folder(fmus, load_fmu, tmp_path, name):
    with pytest.raises(InputError, match="outside its folder"):
        load_fmu(altered(fmus.fmi2, "bad.fmu", extra=[(name.format(here=tmp_path), "text")]))
    assert not list(tmp_path.rglob("out"))


def test_files_that_are_too_large_missing_or_incomplete(fmus, load_fmu):
    large = altered(fmus.fmi2, "large.fmu", extra=[("resources/table", bytes(3_000_000))])
    with pytest.raises(InputError, match=r"unpacks to 3.0\d MB, past the limit of 2 MB"):
        load_fmu(large, max_unpacked_mb=2)
    with pytest.raises(InputError, match=r"There is no FMU .* Did you mean 'large.fmu'"):
        load_fmu("lage.fmu")
    intact = fmus.fmi2.read_bytes()
    for data, message in [
        (b"", "not a zip"),
        (intact[:5000], "not a zip"),
        (intact[:5000] + b"changed" + intact[5007:], "damaged"),
    ]:
        Path("bad.fmu").write_bytes(data)
        with pytest.raises(InputError, match=message):
            load_fmu("bad.fmu")
    library = f"{BINARIES}integrator{fmpy.sharedLibraryExtension}"
    with pytest.raises(EnvError, match="its library does not load"):
        load_fmu(altered(fmus.fmi2, "bad.fmu", (BINARIES, "old/"), extra=[(library, "text")]))


def test_a_mangled_file_gives_only_input_errors(fmus):
    rng = random.Random(0)
    intact = altered(fmus.fmi3, "intact.fmu").read_bytes()
    for _ in range(200):
        data = bytearray(intact)
        for _ in range(rng.randint(1, 3)):  # The description and the zip's index are at the end.
            data[-rng.randint(1, rng.choice([250, 1500, len(data)]))] = rng.randrange(256)
        Path("mangled.fmu").write_bytes(data)
        with contextlib.suppress(InputError):
            archive = Archive(Path("mangled.fmu"), 10)
            assert read_description(archive).fmi_version == 3
            InstanceFolder(archive).close()


@pytest.mark.parametrize(("kwargs", "message"), [
    ({"inputs": ["brak"]}, "inputs.brak: the FMU has no variable 'brak'. Did you mean 'brake'"),
    ({"outputs": ["gearseen"]}, "Did you mean 'gear_seen'"),
    ({"reward": {"xx": 1}}, "reward: the FMU has no variable 'xx'"),
    ({"terminated": "Done"}, "Did you mean 'done'"),
    ({"inputs": ["x"]}, "'x' must be a numeric input.* causality is output.* It has: u, gear"),
    ({"start": {"x": 1}}, "'x' must be a parameter.* causality is output"),
    ({"config": {"parameters": {"gian": 1}}}, "parameters.gian: .* Did you mean 'gain'"),
    ({"config": {"parameters": {"x": 1}}}, "parameters.x: .* causality is output"),
    ({"control_period": 0.25}, "0.25 is not a multiple of the solver's step, 0.1. Use 0.2 or 0.3"),
    ({"control_period": 0.01}, "not a multiple .* Use 0.1,"),
    ({"stop_time": 0.05}, "before the first step ends"),
    ({"inputs": ["pair"]}, "gives 'pair' no bounds"),
    ({"inputs": {"u": [-200, 0]}}, "must be a number from -100 to 100"),
    ({"inputs": {"u": [1, -1]}}, "lower bound comes first"),
    ({"inputs": {"u": [-1, 0, 1]}}, r"must be \[low, high\], or {values"),
    ({"inputs": {"gear": {"values": [1, 2.5]}}}, "whole number"),
    ({"inputs": {"brake": [0, 1]}}, "is a choice"),
    ({"start": {"pair": [1, 2, 3]}}, "takes 2 values, not 3"),
    ({"start": {"gain": "high"}}, "must be a number"),
    ({"reward": "echo"}, "is an array"),
    ({"reward": "missing.py:reward"}, "There is no file"),
    ({"control_perod": 1}, "Did you mean 'control_period'"),
])  # fmt: skip
def test_a_wrong_setting_is_refused_by_name(fmus, load_fmu, kwargs, message):
    with pytest.raises(InputError, match=message):
        load_fmu(fmus.fmi3, **kwargs)


def test_training_a_bare_fmu_points_to_check(fmus):
    with pytest.raises(InputError, match=r"no reward of its own.*podrace check"):
        podrace.train(fmus.fmi2)


@pytest.mark.parametrize("name", ["fmi2", pytest.param("fmi3", marks=pytest.mark.long)])
def test_the_starting_config_loads_from_another_folder(fmus, monkeypatch, name):
    awkward = ('"gear"', '"on"'), ('"x"', '"bus.x: #1"'), (BINARIES, BINARIES.replace("/", "\\"))
    altered(getattr(fmus, name), "my model; é.zip", *awkward)
    report = podrace.check("fmu:my model; é.zip")
    assert {"u", "on", "gain"} <= {variable["name"] for variable in report.variables}
    assert "terminated: done" in report.starting_config
    Path("start.yaml").write_text(report.starting_config, "utf-8")
    monkeypatch.chdir("scratch")
    report = podrace.check("../start.yaml", steps=100, layout={"workers": 0})
    assert report.ok and report.episodes >= 5 and not report.starting_config


def test_the_command_prints_a_config_and_then_checks_that_config(fmus):
    shutil.copy(fmus.fmi3, "model.fmu")
    printed = CliRunner().invoke(app, ["check", "model.fmu"])
    assert printed.exit_code == 0 and "  id: model.fmu\n" in printed.stdout
    Path("model.yaml").write_text(printed.stdout)
    report = podrace.check("model.yaml", steps=50, env={"kwargs": {"start": {"quirk": 2}}})
    assert report.ok and "Each episode gets a new instance" in report.notes[-1]


def test_only_the_folders_of_dead_processes_are_removed(fmus, scratch):
    code = (
        "import os, pathlib, sys; from podrace.fmu.folders import Archive, InstanceFolder;"
        "kept = InstanceFolder(Archive(pathlib.Path(sys.argv[1]), 1)); os._exit(9)"
    )
    assert finish(python("-c", code, fmus.fmi2)).returncode == 9
    with contextlib.closing(InstanceFolder(Archive(fmus.fmi2, 1))) as in_use:
        assert len(list(scratch.iterdir())) == 2
        remove_abandoned_folders()
        assert list(scratch.iterdir()) == [in_use.model.parent]
