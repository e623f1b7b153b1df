"""Each instance's temporary folder, and the removal of those that killed processes left behind."""

import contextlib
import shutil
import tempfile
import weakref
from pathlib import Path

from filelock import FileLock

from podrace.fmu.archive import Archive

_PREFIX = "podrace-fmu-"
_LOCK = "lock"
"""The folder's owner holds this file's lock for as long as it lives."""
_LOCK_TAKEN = "owned"
"""This file appears after the lock is taken. Before that, a free lock does not mean "abandoned"."""


class InstanceFolder:
    """A private copy of the FMU, so that no other instance shares its library's globals.

    The FMU is unpacked in `model`. `work` is the working folder, if it gets its own process.
    """

    def __init__(self, archive: Archive) -> None:
        path = Path(tempfile.mkdtemp(prefix=_PREFIX)).absolute()
        lock = FileLock(path / _LOCK, thread_local=False)
        self.close = weakref.finalize(self, _remove, path, lock)
        self.model = path / "model"
        self.work = path / "work"
        try:
            lock.acquire()
            (path / _LOCK_TAKEN).touch()
            self.work.mkdir()
            archive.unpack(self.model)
        except BaseException:
            self.close()
            raise


def remove_abandoned_folders() -> None:
    for path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):  # Such as another user's folder, or a held lock.
            if not path.is_symlink() and (path / _LOCK_TAKEN).exists():
                lock = FileLock(path / _LOCK, timeout=0)
                lock.acquire()
                _remove(path, lock)


def _remove(path: Path, lock: FileLock) -> None:
    with contextlib.suppress(OSError):
        (path / _LOCK_TAKEN).unlink()
    lock.release(force=True)
    shutil.rmtree(path, ignore_errors=True)
    # Windows cannot delete a loaded library. If the folder remains, mark it for a later removal.
    with contextlib.suppress(OSError):
        (path / _LOCK_TAKEN).touch()
