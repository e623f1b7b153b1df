"""Keeps the user's paths right when an env, or its module, changes the working folder."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple


class Move(NamedTuple):
    """The working folder before and after a module was imported."""

    before: Path
    after: Path


import_moves: dict[str, Move] = {}
"""The imports that changed the working folder, by location. A worker starts with the trainer's."""
_moves_in_effect: set[str] = set()
_starting_folders: list[Path] = []


def absolute_path(path: str | os.PathLike[str]) -> Path:
    """Fix the meaning of a path that the user gave. Call this before any of their code runs."""
    return Path(path).expanduser().absolute()


def current_folder() -> Path | None:
    """Return the working folder, or None if it has been deleted."""
    try:
        return Path.cwd()
    except OSError:
        return None


def starting_folder() -> Path | None:
    """Return the working folder as it was when podrace was called."""
    return _starting_folders[-1] if _starting_folders else current_folder()


@contextmanager
def working_folder_restored() -> Iterator[None]:
    """Go back to the working folder after the block.

    The whole process shares that folder, so a call from another thread leaves it alone.
    """
    folder = current_folder()
    if folder is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    moves_before = set(_moves_in_effect)
    _starting_folders.append(folder)
    try:
        yield
    finally:
        _starting_folders.pop()
        _moves_in_effect.intersection_update(moves_before)
        with suppress(OSError):
            os.chdir(folder)


@contextmanager
def following_import(location: str, *, is_new: bool) -> Iterator[None]:
    """Enclose an import, so that a module that changes the working folder does so in every run.

    Python runs a module only once, but its env may rely on that folder in a later run too. And a
    worker, which starts after the trainer has moved, must not move relative to the new folder.
    """
    move = None if location in _moves_in_effect else import_moves.get(location)
    if move is not None:
        with suppress(OSError):
            os.chdir(move.before if is_new else move.after)
    before = current_folder()
    yield
    after = current_folder()
    if before and after and before != after:
        import_moves[location] = Move(before, after)
    if location in import_moves:
        _moves_in_effect.add(location)
