"""Finds a game's executable, from any of the names that people use for it."""

import glob
import os
import re
import sys
from pathlib import Path
from typing import Any

from podrace.config.targets import TargetKind
from podrace.core.errors import InputError, suggest

_LINUX_SUFFIXES = (".x86_64", ".x86", ".arm64")
_SUFFIXES = (".app", ".exe", *_LINUX_SUFFIXES)
_NOT_GAMES = re.compile(r"^UnityCrashHandler|^\.|\.console\.exe$")


def anchor_path(kind: TargetKind, env: dict[str, Any], folder: Path) -> None:
    """Make the build's path absolute: from `folder` if it is there, or else from the cwd."""
    env_id = env.get("id")
    if isinstance(env_id, str) and env_id != kind.prefix:
        build = Path(kind.without_prefix(env_id)).expanduser()
        in_folder = any((folder / build).parent.glob(f"{glob.escape(build.stem)}*"))
        env["id"] = f"{kind.prefix}{((folder if in_folder else Path.cwd()) / build).absolute()}"


def find_build(kind: TargetKind, build: str, platform: str = sys.platform) -> Path:
    """Return the file to run. `build` is that file, its folder, or its path without a suffix."""
    path = Path(build).expanduser().absolute()
    bare = path.with_suffix("") if path.suffix in _SUFFIXES else path
    if platform == "darwin":
        inside = Path(f"{bare}.app", "Contents", "MacOS")
        candidates = [inside / bare.name, *sorted(inside.glob("*")), path]
    else:
        suffixes = (".exe",) if platform == "win32" else _LINUX_SUFFIXES
        candidates = [*(Path(f"{bare}{suffix}") for suffix in suffixes), bare]
        candidates += [file for suffix in suffixes for file in sorted(bare.glob(f"*{suffix}"))]
    games = (file for file in candidates if not _NOT_GAMES.search(file.name))
    executable = next((file for file in games if file.is_file()), None)
    if executable is None:
        if path.exists() and bare != path:
            hint = " That one is for another system."
        else:
            hint = suggest(path.name, (sibling.name for sibling in path.parent.glob("*")))
        raise InputError(f"There is no {kind.name} build for this system at {path}.{hint}")
    if not os.access(executable, os.X_OK):
        raise InputError(f"{executable} is not executable. Allow it with chmod +x.")
    return executable
