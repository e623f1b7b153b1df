"""Compiles the kernels for this machine, keeps them in the cache folder, and loads them."""

import ctypes
import hashlib
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal

from podrace.core.cache_folder import cache_folder
from podrace.core.errors import install_hint

LibraryName = Literal["ppo", "replay"]
"""Each is a C file. Both can also choose actions."""

SOURCES = Path(__file__).with_name("c")
_FLAGS = "-O2", "-ffp-contract=fast", "-fno-math-errno", "-shared", "-fPIC", "-w"
_COMPILE_TIMEOUT_S = 900
"""On Windows, Zig first builds a C library."""
_locks = {"ppo": threading.Lock(), "replay": threading.Lock()}


class Unavailable(Exception):
    """The kernels cannot run here. The message says why."""


def load(name: LibraryName) -> ctypes.CDLL | None:
    """Return a library, after compiling it if need be, or None if that is impossible."""
    with _locks[name]:
        library = _load_once(name)
    return None if isinstance(library, Unavailable) else library


def why_unavailable(name: LibraryName) -> str | None:
    return None if load(name) else str(_load_once(name))


def load_in_background(name: LibraryName) -> None:
    threading.Thread(target=load, args=(name,), name="compiler").start()


@cache
def _load_once(name: LibraryName) -> ctypes.CDLL | Unavailable:
    folder = cache_folder()
    file_name = f"kernels-{name}-{_fingerprint()}.{'dll' if sys.platform == 'win32' else 'so'}"
    if folder is not None:
        with suppress(OSError):
            return ctypes.CDLL(os.fspath(folder / file_name))
    try:
        with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as scratch:
            built = Path(scratch, file_name)
            _compile(SOURCES / f"{name}.c", built)
            if folder is not None:
                with suppress(PermissionError):  # On Windows, another process may have it loaded.
                    built = built.replace(folder / file_name)
            return ctypes.CDLL(os.fspath(built))
    except Unavailable as error:
        return error
    except (OSError, subprocess.TimeoutExpired) as error:
        return Unavailable(str(error))


def _compile(source: Path, built: Path) -> None:
    """Try each compiler that there is."""
    problem = f"there is no C compiler. pip can install one. {install_hint('kernels')}"
    for compiler in _compilers():
        command: list[str | Path] = [
            *compiler,
            *_FLAGS,
            *_target_flags(),
            source,
            "-o",
            built,
            "-lm",
        ]
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_COMPILE_TIMEOUT_S,
            check=False,
        )
        if done.returncode == 0:
            return
        lines = done.stderr.decode(errors="replace").splitlines() or [""]
        first_error = next((line for line in lines if "error" in line), lines[0])
        problem = f"{shlex.join(compiler)} could not compile them: {first_error}"
    raise Unavailable(problem)


def _compilers() -> list[list[str]]:
    """`CC`, if it is set, names the only one."""
    if chosen := os.environ.get("CC"):
        command = shlex.split(chosen, posix=sys.platform != "win32")
        return [command] if shutil.which(command[0]) else []
    found = [[path] for name in ("cc", "clang", "gcc") if (path := shutil.which(name))]
    if importlib.util.find_spec("ziglang"):
        found.append([sys.executable, "-m", "ziglang", "cc"])
    return found


def _target_flags() -> list[str]:
    if chosen := os.environ.get("PODRACE_CFLAGS"):
        return shlex.split(chosen)
    if platform.machine().lower() in ("x86_64", "amd64"):
        return ["-march=native", "-mprefer-vector-width=512"]
    return []


@cache
def _fingerprint() -> str:
    """Machines with different CPUs may share a home folder."""
    sources = [file.read_bytes() for file in sorted(SOURCES.glob("*.[ch]"))]
    facts = _FLAGS, _target_flags(), os.environ.get("CC"), platform.libc_ver(), _describe_cpu()
    return hashlib.sha256(repr((sources, facts)).encode()).hexdigest()[:20]


def _describe_cpu() -> str:
    with suppress(OSError, StopIteration), Path("/proc/cpuinfo").open() as lines:
        return next(line for line in lines if line.startswith(("flags", "Features")))
    return f"{platform.node()} {platform.machine()} {platform.processor()}"
