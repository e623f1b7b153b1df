"""Each instance's temporary folder, and the removal of those that killed processes left behind."""

import contextlib
import errno
import shutil
import tempfile
import weakref
from pathlib import Path

from filelock import FileLock

from podrace.core.errors import InputError, format_bytes
from podrace.fmu.archive import Archive

_PREFIX = "podrace-fmu-"
_LOCK = "lock"
"""The folder's owner holds this file's lock for as long as it lives."""
_LOCK_TAKEN = "owned"
"""This file appears after the lock is taken. Before that, a free lock does not mean "abandoned"."""
_USABLE_SHARE = 0.9
"""Copies may take this much of the free space. The rest is left for the run's own files."""
_ANOTHER_DISK = "Free some space, or set TMPDIR to a folder on a larger disk."


class InstanceFolder:
    """A private copy of the FMU, so that no other instance shares its library's globals.

    The FMU is unpacked in `model`. `work` is the working folder, if it gets its own process.
    `log` is for a log that need not be kept.
    """

    def __init__(self, archive: Archive) -> None:
        check_disk_space(archive, copies=1)
        try:
            self._create(archive)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise InputError(
                f"A copy of {archive.path.name} does not fit on the disk of "
                f"{tempfile.gettempdir()} ({error.strerror}). Each env needs one. {_ANOTHER_DISK}"
            ) from None

    def _create(self, archive: Archive) -> None:
        path = Path(tempfile.mkdtemp(prefix=_PREFIX)).absolute()
        lock = FileLock(path / _LOCK, thread_local=False)
        self.close = weakref.finalize(self, _remove, path, lock)
        self.model = path / "model"
        self.work = path / "work"
        self.log = path / "printed.log"
        try:
            lock.acquire()
            (path / _LOCK_TAKEN).touch()
            self.work.mkdir()
            archive.unpack(self.model)
        except BaseException:
            self.close()
            raise


def check_disk_space(archive: Archive, copies: int, setting: str | None = None) -> None:
    """Raise InputError unless this many more copies fit. `setting` is what decides their number."""
    folder = tempfile.gettempdir()
    free = shutil.disk_usage(folder).free
    fitting = int(_USABLE_SHARE * free // max(1, archive.disk_bytes))
    if copies <= fitting:
        return
    need = f"Each env needs its own copy, of {format_bytes(archive.disk_bytes)}"
    if copies > 1:
        need += f", which is {format_bytes(copies * archive.disk_bytes)} for {copies:,} envs"
    fewer = f" Or lower {setting}: there is room for {fitting:,}." if setting and fitting else ""
    raise InputError(
        f"The copies of {archive.path.name} will not fit on the disk. {need}, and {folder} has "
        f"{format_bytes(free)} free. {_ANOTHER_DISK}{fewer}"
    )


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
