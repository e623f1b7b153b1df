"""Finds a build's executable, from any of the names that people give it."""

import os
import sys
from pathlib import Path

from podrace.core.errors import InputError, suggest

_SUFFIXES = (".app", ".exe", ".x86_64", ".x86")


def find_executable(given: str, platform: str = sys.platform) -> Path:
    path = Path(given).expanduser().absolute()
    bare = path.with_suffix("") if path.suffix in _SUFFIXES else path
    if platform == "darwin":
        inside = Path(f"{bare}.app", "Contents", "MacOS")
        candidates = [inside / bare.name, *sorted(inside.glob("*")), path]
    else:
        suffixes = (".exe",) if platform == "win32" else (".x86_64", ".x86")
        candidates = [Path(f"{bare}{suffix}") for suffix in suffixes]
        candidates += [bare, *(it for suffix in suffixes for it in sorted(bare.glob(f"*{suffix}")))]
    playable = (it for it in candidates if not it.name.startswith(("UnityCrashHandler", ".")))
    found = next((it for it in playable if it.is_file()), None)
    if found is None:
        hint = suggest(path.name, (it.name for it in path.parent.glob("*")))
        hint = " That one is for another system." if path.exists() and bare != path else hint
        raise InputError(f"There is no Unity build for this system at {path}.{hint}")
    if not os.access(found, os.X_OK):
        raise InputError(f"{found} is not executable. Allow it with chmod +x.")
    return found
