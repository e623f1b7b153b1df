"""Finds what to run: an exported game, or the engine with a project's folder."""

import re
import shutil
from pathlib import Path
from typing import Any, NamedTuple

from podrace.config.targets import GODOT
from podrace.core.errors import InputError
from podrace.envs.external.builds import anchor_path, find_build
from podrace.godot.options import GodotOptions

_PROJECT_FILE = "project.godot"
_GODOT_3_PROJECT = re.compile(rb"^config_version\s*=\s*[34]\s*$", re.MULTILINE)


class Program(NamedTuple):
    executable: Path
    arguments: tuple[str, ...] = ()


def anchor_game(env: dict[str, Any], folder: Path) -> None:
    """Make the game's path absolute, and the engine's if it is a path and not a name."""
    anchor_path(GODOT, env, folder)
    kwargs = env.get("kwargs")
    engine = kwargs.get("engine") if isinstance(kwargs, dict) else None
    if GODOT.matches(env.get("id")) and isinstance(engine, str) and Path(engine).name != engine:
        env["kwargs"]["engine"] = str((folder / Path(engine).expanduser()).absolute())


def find_program(game: str, options: GodotOptions) -> Program:
    """`game` is a project's folder or its project.godot, or any name of an exported game."""
    path = Path(game).expanduser().absolute()
    project = path if path.name == _PROJECT_FILE else path / _PROJECT_FILE
    if project.is_file():
        return Program(_find_engine(project, options), ("--path", str(project.parent)))
    executable = find_build(GODOT, game)
    if options.engine:
        raise InputError(
            f"{executable} is an exported game, which has its own engine. Drop env.kwargs.engine."
        )
    return Program(executable)


def _find_engine(project: Path, options: GodotOptions) -> Path:
    if options.engine:
        named = Path(options.engine).expanduser()
        if found := shutil.which(named):
            return Path(found).absolute()
        if named.exists():  # It may be an application's folder on macOS, or not executable.
            return find_build(GODOT, options.engine)
        raise InputError(f"env.kwargs.engine is {options.engine}, and there is no such program.")
    names = _engine_names(project, show_window=options.show_window)
    if found := next(filter(None, map(shutil.which, names)), None):
        return Path(found).absolute()
    raise InputError(
        f"{project.parent} is a Godot project, and none of {', '.join(names)} is on the PATH to "
        "run it. Name the Godot program with --set env.kwargs.engine=PATH, or export the game."
    )


def _engine_names(project: Path, *, show_window: bool) -> list[str]:
    """Return the usual names of the programs that can run a project, with the best first."""
    try:
        is_for_godot_3 = _GODOT_3_PROJECT.search(project.read_bytes())
    except OSError as error:
        raise InputError(f"{project} cannot be read: {error.strerror}.") from None
    if not is_for_godot_3:
        return ["godot4", "godot"]
    return ["godot3", "godot"] if show_window else ["godot3-server", "godot3", "godot"]
