"""Sends what an FMU prints and logs to a file, from which an error quotes the last lines.

An FMU in its own process has that file as its standard streams. One in this process must not change
this process's streams, because other threads write to them. But Python does not use the C library's
`stdout` and `stderr`, so during a call those two variables can point to the file.
"""

import contextlib
import ctypes
import os
import sys
from pathlib import Path
from typing import Any

MAX_LOG_BYTES = 10 * 10**6
_QUOTED_LINES = 6
_QUOTED_CHARACTERS = 800
_TAIL_BYTES = 8000
_UNBUFFERED = 2


def _c_streams() -> tuple[Any, list[ctypes.c_void_p]]:
    """Return the C library, and its `stdout` and `stderr` if they are variables there."""
    if sys.platform == "win32":
        return None, []
    library = ctypes.CDLL(None)
    library.fdopen.restype = ctypes.c_void_p
    names = ["stdout", "stderr"] if hasattr(library, "gnu_get_libc_version") else []
    if sys.platform == "darwin":
        names = ["__stdoutp", "__stderrp"]
    return library, [ctypes.c_void_p.in_dll(library, name) for name in names]


_LIBC, _STREAMS = _c_streams()
_USUAL_STREAMS = [(stream, stream.value) for stream in _STREAMS]
_spare_files: list[tuple[int, int]] = []
"""Descriptors with their C files. None is ever closed, because a library may keep the pointer."""
_target = 2
"""The descriptor for the messages of the FMU that is being called."""


def log_message(message: bytes) -> None:
    """Write what an FMU has passed to its logger."""
    with contextlib.suppress(OSError):
        os.write(_target, message.strip() + b"\n")


class FmuLog:
    """One instance's log. In a `with` block, it gets what FMUs in this process print."""

    def __init__(self, path: Path, *, is_kept: bool = False) -> None:
        """`is_kept` says that the file outlives the env, so that an error may name it."""
        self._path = path
        self._is_kept = is_kept
        self.file = path.open("ab", buffering=0)
        self._marked_at = self._size()
        self._c_file: tuple[int, int] | None = None

    def __enter__(self) -> None:
        global _target
        _target = self.file.fileno()
        for stream in _STREAMS:
            self._c_file = self._c_file or self._open_c_file()
            stream.value = self._c_file[1]

    def __exit__(self, *_: object) -> None:
        global _target
        _target = 2
        for stream, usual in _USUAL_STREAMS:
            stream.value = usual

    @property
    def has_grown(self) -> bool:
        return self._size() > self._marked_at

    def mark(self) -> None:
        """Quote only what comes from now on. A log that has grown too large begins again."""
        if self._size() > MAX_LOG_BYTES:
            self.file.seek(0)
            self.file.truncate()
            self.write(f"The earlier lines were dropped at {MAX_LOG_BYTES // 10**6} MB.")
        self._marked_at = self._size()

    def write(self, line: str) -> None:
        with contextlib.suppress(OSError):
            self.file.write(f"{line}\n".encode(errors="backslashreplace"))

    def quote(self) -> str:
        """Return a sentence with the last lines since the mark, or nothing if there are none."""
        try:
            with self._path.open("rb") as file:
                file.seek(max(self._marked_at, self._size() - _TAIL_BYTES))
                text = file.read().decode(errors="replace")
        except OSError:
            return ""
        lines = [" ".join(line.split()) for line in text.splitlines() if line.strip()]
        last_lines = list(dict.fromkeys(reversed(lines)))[:_QUOTED_LINES]
        quoted = "".join(filter(str.isprintable, " ".join(reversed(last_lines))))
        where = f" (see {self._path})" if self._is_kept else ""
        quoted = quoted[-_QUOTED_CHARACTERS:].removesuffix(".")
        return f" It logged: {quoted}{where}." if quoted else ""

    def close(self) -> None:
        """Close the file, and remove it if it is empty."""
        if self.file.closed:
            return
        if self._c_file:
            with Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), self._c_file[0], inheritable=False)
            _spare_files.append(self._c_file)
        is_empty = not self._size()
        self.file.close()
        if is_empty:
            with contextlib.suppress(OSError):
                self._path.unlink()

    def _size(self) -> int:
        return os.fstat(self.file.fileno()).st_size

    def _open_c_file(self) -> tuple[int, int]:
        """It has no buffer, so that a crash loses nothing."""
        with contextlib.suppress(IndexError):
            spare = _spare_files.pop()
            os.dup2(self.file.fileno(), spare[0], inheritable=False)
            return spare
        descriptor = os.dup(self.file.fileno())
        pointer = _LIBC.fdopen(descriptor, b"a")
        _LIBC.setvbuf(ctypes.c_void_p(pointer), None, _UNBUFFERED, ctypes.c_size_t(0))
        return descriptor, pointer
