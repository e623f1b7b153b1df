"""The limits on an FMU's size and nesting, and on the disk space that its copies take."""

import errno
import shutil
from types import SimpleNamespace

import pytest

from podrace.core.errors import InputError
from podrace.fmu import archive
from podrace.fmu.archive import Archive
from podrace.fmu.description import read_description
from tests.support.fmus import IN_PROCESS, altered


@pytest.fixture
def large_fmu(fmus):
    return altered(fmus.fmi2, "large.fmu", extra=[("resources/table", bytes(3_000_000))])


def leave_free(monkeypatch, size):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=size))


def test_copies_that_will_not_fit_are_refused_with_the_number_that_would(
    large_fmu, load_fmu, monkeypatch
):
    factory = load_fmu(large_fmu, run_mode=IN_PROCESS).source.factory
    leave_free(monkeypatch, 20e6)
    factory.check_room_for(5, "rollout.envs")
    with pytest.raises(
        InputError,
        match=r"large.fmu will not fit on the disk.* 24.\d MB for 8 envs.* 20 MB free.*TMPDIR.*"
        r"rollout.envs: there is room for 5\.",
    ):
        factory.check_room_for(8, "rollout.envs")


def test_nothing_is_unpacked_if_one_copy_will_not_fit(large_fmu, load_fmu, monkeypatch):
    leave_free(monkeypatch, 2e6)
    monkeypatch.setattr(Archive, "unpack", lambda *_: pytest.fail("it was unpacked"))
    with pytest.raises(InputError, match=r"will not fit on the disk.* 2 MB free"):
        load_fmu(large_fmu)


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EDQUOT])
def test_a_disk_that_fills_while_a_copy_is_unpacked_is_named(fmus, load_fmu, monkeypatch, code):
    def fail(*_):
        raise OSError(code, "It is full")

    fmu = load_fmu(fmus.fmi2, run_mode=IN_PROCESS)
    monkeypatch.setattr(archive, "_extract", fail)
    with pytest.raises(InputError, match=r"does not fit on the disk .*It is full.*TMPDIR"):
        fmu.make()


def test_folders_may_be_nested_100_deep(fmus, load_fmu):
    deepest = altered(fmus.fmi2, "deep.fmu", extra=[("a/" * 100 + "file", "text")])
    assert load_fmu(deepest, run_mode=IN_PROCESS).make().reset()[0] == [0]
    with pytest.raises(InputError, match="folders that are nested more than 100 deep"):
        Archive(altered(fmus.fmi2, "deep.fmu", extra=[("a/" * 101 + "file", "text")]), 100)


def test_the_description_may_be_nested_256_deep_with_10_mb_in_one_text(fmus):
    def read(text):
        path = altered(fmus.fmi2, "odd.fmu", ("<ModelVariables>", f"{text}<ModelVariables>"))
        return read_description(Archive(path, 100))

    assert "x" in read("<a>" * 255 + "</a>" * 255).variables
    for text in ("<a>" * 257 + "</a>" * 257, f"<a>{'a' * 10_100_000}</a>"):
        with pytest.raises(InputError, match=r"nested more than 256 deep, or .* 10 MB"):
            read(text)


def test_an_array_that_is_too_large_is_refused_by_name(fmus, load_fmu):
    path = altered(fmus.fmi3, "wide.fmu", ('Dimension start="2"', 'Dimension start="10000001"'))
    with pytest.raises(InputError, match="'echo' has 10,000,001 elements"):
        load_fmu(path, run_mode=IN_PROCESS)
