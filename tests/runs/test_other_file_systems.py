"""The run folder under Windows' rules for open files, and on drives that lack something."""

import errno
import itertools
import os
import stat
from pathlib import Path

import numpy as np
import psutil
import pytest

from podrace.core.errors import InputError, PodraceError
from podrace.runs import files, folder, replays
from podrace.runs.checkpoints import Checkpoint, CheckpointManager


def refuse(monkeypatch, name, times):
    """Make a method of Path fail as it does on Windows while someone has the file open."""
    calls = itertools.count()
    real = getattr(Path, name)

    def refusing(*args, **kwargs):
        if next(calls) < times:
            raise PermissionError(errno.EACCES, "Access is denied")
        return real(*args, **kwargs)

    monkeypatch.setattr(Path, name, refusing)


def test_a_file_that_is_briefly_open_elsewhere_is_waited_for(monkeypatch):
    monkeypatch.setattr(files, "_LOCKED_TIMEOUT_S", 600.0)
    for name in ("replace", "read_bytes"):
        refuse(monkeypatch, name, 2)
    folder.write_json(Path("summary.json"), {"status": "running"})
    assert folder.read_json(Path("summary.json"))["status"] == "running"


def test_a_file_that_stays_open_is_named_and_left_unchanged(monkeypatch):
    files.write_atomically(Path("file"), b"old")
    monkeypatch.setattr(files, "_LOCKED_TIMEOUT_S", 0.03)
    for name in ("replace", "unlink"):
        refuse(monkeypatch, name, float("inf"))
    with pytest.raises(PodraceError, match="file could not be written to: Access is denied"):
        files.write_atomically(Path("file"), b"new")
    assert Path("file").read_bytes() == b"old"


def test_an_old_checkpoint_that_is_open_is_deleted_by_the_next_save(monkeypatch):
    checkpoint_manager = CheckpointManager(Path())
    kept = []
    for step in (1, 2, 3):
        with monkeypatch.context() as patch:
            refuse(patch, "unlink", float("inf") if step == 2 else 0)
            checkpoint_manager.add("step", Checkpoint(step, {}, {}), keep=1)
        kept.append([entry.env_steps for entry in checkpoint_manager.entries()])
    assert kept == [[1], [1, 2], [3]]


def test_an_old_checkpoint_is_deleted_only_after_the_new_one_is_written(monkeypatch):
    checkpoint_manager = CheckpointManager(Path())
    checkpoint_manager.add("step", Checkpoint(1, {}, {}), keep=1)
    refuse(monkeypatch, "replace", float("inf"))
    with pytest.raises(PodraceError):
        checkpoint_manager.add("step", Checkpoint(2, {}, {}), keep=1)
    assert checkpoint_manager.get("latest")[0].env_steps == 1


def test_a_drive_that_cannot_sync_a_folder_still_takes_files(monkeypatch):
    def files_only(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", files_only)
    files.write_atomically(Path("file"), b"whole")
    assert Path("file").read_bytes() == b"whole"


def test_a_replay_that_has_been_read_is_no_longer_mapped(tmp_path):
    def mapped():
        return any(
            region.path == str(tmp_path / replays.FILE) for region in psutil.Process().memory_maps()
        )

    (tmp_path / "checkpoints").mkdir()
    replays.write(tmp_path, {"agent": {"reward": np.arange(5000.0)}})
    with replays.opened(tmp_path) as stored:
        rewards = stored["agent"]["reward"][10:13]
    assert (rewards.tolist(), mapped()) == ([10, 11, 12], False)


def test_claiming_a_folder_deletes_only_podraces_partial_files():
    Path("checkpoints").mkdir()
    names = ["summary.json.partial", "checkpoints/step-1.safetensors.partial", "checkpoints/.tmpA"]
    for name in (*names, "notes.txt.partial"):
        Path(name).touch()
    with folder.claimed(Path()):
        assert not any(Path(name).exists() for name in names)
        assert Path("notes.txt.partial").exists()


def test_a_folder_that_a_file_manager_has_visited_is_still_empty():
    Path("run").mkdir()
    for name in (".DS_Store", "desktop.ini"):
        Path("run", name).touch()
    folder.refuse_if_used(Path("run"))
    Path("run/notes.txt").touch()
    with pytest.raises(InputError, match="not an empty folder"):
        folder.refuse_if_used(Path("run"))
