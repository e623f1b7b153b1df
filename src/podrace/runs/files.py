"""Writing that a crash cannot leave half done, and versions of stored formats."""

import json
import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from podrace.core.errors import InputError, PodraceError

FORMAT_VERSION = 1
"""Of the summary, the logs and the checkpoints."""

PARTIAL = ".partial"
_PATIENCE_S = 10.0 if sys.platform == "win32" else 0.0


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PodraceError(f"{path} could not be written to: {error.strerror}.") from None


def patiently(operation: Callable[..., Any], *args: Any) -> Any:
    """Windows refuses a file for as long as a reader, a virus scanner or a rename has it open."""
    deadline = time.monotonic() + _PATIENCE_S
    while True:
        try:
            return operation(*args)
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
        time.sleep(0.02)


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(data)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a file to write. Either the old one or all of that is left, even if the power fails."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        with writing(path):
            yield partial
            with patiently(partial.open, "r+b") as file:
                _sync(file.fileno())
            patiently(partial.replace, path)
    finally:
        with suppress(OSError):
            partial.unlink()
    with suppress(OSError):  # Windows opens no folder, and many a network drive syncs none.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _sync(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # There, fsync leaves the data in the drive's own cache.
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def json_line(row: Mapping[str, Any]) -> str:
    """Return strict JSON, in which a number that is not finite is null."""
    finite = {
        k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in row.items()
    }
    return json.dumps(finite, separators=(",", ":")) + "\n"


def check_version(stored: Mapping[str, Any], path: Path) -> None:
    version = stored.get("format_version")
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this podrace reads {FORMAT_VERSION}. "
            "Upgrade podrace."
        )


def write_output(path: Path, text: str, *, replaces: str) -> None:
    check_output(path, replaces=replaces)
    write_atomically(path, text.encode(errors="backslashreplace"))


def check_output(path: Path, *, replaces: str) -> None:
    """Make ready to write where the user said. A file there must have `replaces` near its start."""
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
