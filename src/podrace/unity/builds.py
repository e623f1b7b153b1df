"""Finds a Unity build's executable, from any of the names that people use for it."""

import glob
import os
import sys
from pathlib import Path
from typing import Any

from podrace.config.targets import UNITY
from podrace.core.errors import InputError, suggest

_SUFFIXES = (".app", ".exe", ".x86_64", ".x86")
_NOT_PLAYERS = ("UnityCrashHandler", ".")


def anchor_build(env: dict[str, Any], folder: Path) -> None:
    """Make the build's path absolute: from `folder` if it is there, or else from the cwd."""
    env_id = env.get("id")
    if isinstance(env_id, str) and env_id != UNITY.prefix:
        build = Path(UNITY.without_prefix(env_id)).expanduser()
        in_folder = any((folder / build).parent.glob(f"{glob.escape(build.stem)}*"))
        env["id"] = f"{UNITY.prefix}{((folder if in_folder else Path.cwd()) / build).absolute()}"


def find_executable(build: str, platform: str = sys.platform) -> Path:
    """Return the file to run. `build` is that file, its folder, or its path without a suffix."""
    path = Path(build).expanduser().absolute()
    bare = path.with_suffix("") if path.suffix in _SUFFIXES else path
    if platform == "darwin":
        inside = Path(f"{bare}.app", "Contents", "MacOS")
        candidates = [inside / bare.name, *sorted(inside.glob("*")), path]
    else:
        suffixes = (".exe",) if platform == "win32" else (".x86_64", ".x86")
        candidates = [*(Path(f"{bare}{suffix}") for suffix in suffixes), bare]
        candidates += [file for suffix in suffixes for file in sorted(bare.glob(f"*{suffix}"))]
    players = (file for file in candidates if not file.name.startswith(_NOT_PLAYERS))
    executable = next((file for file in players if file.is_file()), None)
    if executable is None:
        if path.exists() and bare != path:
            hint = " That one is for another system."
        else:
            hint = suggest(path.name, (sibling.name for sibling in path.parent.glob("*")))
        raise InputError(f"There is no Unity build for this system at {path}.{hint}")
    if not os.access(executable, os.X_OK):
        raise InputError(f"{executable} is not executable. Allow it with chmod +x.")
    return executable
