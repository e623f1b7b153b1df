"""Each instance's temporary folder. One whose owner was killed is removed by a later sweep."""

import contextlib
import shutil
import tempfile
import weakref
from pathlib import Path

from filelock import FileLock

from podrace.fmu.archive import Archive

_PREFIX, _LOCK, _OWNED = "podrace-fmu-", "lock", "owned"


class Folder:
    """The FMU is unpacked in `model`, so no other instance shares its library's globals."""

    def __init__(self, archive: Archive) -> None:
        path = Path(tempfile.mkdtemp(prefix=_PREFIX)).absolute()
        lock = FileLock(path / _LOCK, thread_local=False)
        self.close = weakref.finalize(self, _remove, path, lock)
        self.model, self.work = path / "model", path / "work"
        try:
            lock.acquire()
            (path / _OWNED).touch()  # Only now may a sweep try the lock.
            self.work.mkdir()
            archive.unpack(self.model)
        except BaseException:
            self.close()
            raise


def sweep() -> None:
    for path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):  # Such as another user's folder, or a held lock.
            if not path.is_symlink() and (path / _OWNED).exists():
                lock = FileLock(path / _LOCK, timeout=0)
                lock.acquire()
                _remove(path, lock)


def _remove(path: Path, lock: FileLock) -> None:
    with contextlib.suppress(OSError):
        (path / _OWNED).unlink()
    lock.release(force=True)
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):  # Windows keeps a loaded library, for a later sweep to find.
        (path / _OWNED).touch()
