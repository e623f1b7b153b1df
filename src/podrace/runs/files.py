"""Writes files so that a crash cannot leave them half done, and checks their format version."""

import json
import math
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from podrace.core.errors import InputError, PodraceError

FORMAT_VERSION = 1
"""The format version of the summary, the logs and the checkpoints."""

PARTIAL_SUFFIX = ".partial"
_LOCKED_TIMEOUT_S = 10.0 if sys.platform == "win32" else 0.0

_Result = TypeVar("_Result")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an OSError in the block into a PodraceError that names `path`."""
    try:
        yield
    except OSError as error:
        raise PodraceError(f"{path} could not be written to: {error.strerror}.") from None


def retry_while_locked(operation: Callable[..., _Result], *args: Any) -> _Result:
    """Call `operation(*args)`. On Windows, try again for some time if permission is denied.

    Windows refuses a file for as long as a reader, a virus scanner or a rename has it open.
    """
    deadline = time.monotonic() + _LOCKED_TIMEOUT_S
    while True:
        try:
            return operation(*args)
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
        time.sleep(0.02)


def discard(path: Path) -> bool:
    """Delete a file that does no harm if it stays. Return whether it is gone.

    Windows cannot delete a file that another program has open.
    """
    with suppress(OSError):
        path.unlink(missing_ok=True)
        return True
    return False


def remove(path: Path) -> None:
    """Delete a file or a folder that is in the way, if it exists. Raise if that is impossible."""
    try:
        if path.is_dir() and not path.is_symlink():
            retry_while_locked(shutil.rmtree, path)
        else:
            retry_while_locked(path.unlink)
    except FileNotFoundError:
        pass
    except OSError as error:
        raise PodraceError(
            f"{error.filename or path} could not be deleted: {error.strerror}. "
            "If a program has it open, close that and try again."
        ) from None


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(data)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary file to write, and then move it to `path`.

    Even if the power fails, `path` holds either the old contents or all of the new ones.
    """
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        with writing(path):
            yield partial
            with retry_while_locked(partial.open, "r+b") as file:
                _sync_file(file.fileno())
            retry_while_locked(partial.replace, path)
    finally:
        discard(partial)
    _sync_folder(path.parent)


def _sync_folder(path: Path) -> None:
    # Windows cannot open a folder, and many network drives cannot sync one.
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _sync_file(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # There, fsync leaves the data in the drive's own cache.
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def json_line(row: Mapping[str, Any]) -> str:
    """Return strict JSON, in which a number that is not finite is null."""
    finite = {
        key: None if isinstance(value, float) and not math.isfinite(value) else value
        for key, value in row.items()
    }
    return json.dumps(finite, separators=(",", ":")) + "\n"


def check_version(stored: Mapping[str, Any], path: Path) -> None:
    """Refuse the data from `path` if it is not in the format that this podrace reads."""
    version = stored.get("format_version")
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this podrace reads {FORMAT_VERSION}. "
            "Upgrade podrace."
        )


def write_output(path: Path, text: str, *, replaces: str) -> None:
    """Write a file that the user named. See `check_output` for `replaces`."""
    check_output(path, replaces=replaces)
    write_atomically(path, text.encode(errors="backslashreplace"))


def check_output(path: Path, *, replaces: str) -> None:
    """Check that a file that the user named can be written, and create its folder.

    An existing file may be overwritten only if it is empty or has the text `replaces` near its
    start.
    """
    try:
        if path.exists() and path.stat().st_size:
            with path.open("rb") as file:
                if replaces.encode() not in file.read(300):
                    raise InputError(f"{path} exists, and holds something else. Name another file.")
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path} cannot be written to: {error.strerror}.") from None
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"{path} cannot be written to: its folder is read-only.")
