"""A run folder, to read and to claim for writing."""

import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import filelock

from podrace.core.errors import InputError
from podrace.runs import logs
from podrace.runs.files import FORMAT_VERSION, PARTIAL, check_version, patiently, write_atomically

CONFIG, SUMMARY, LEAGUE, REPORT = "config.yaml", "summary.json", "league.json", "report.html"
_LOCK = ".lock"
_NOT_CONTENTS = _LOCK, ".DS_Store", "desktop.ini", "Thumbs.db"
"""Finder and Explorer leave these in a folder that looks empty."""


class Run:
    """A run's results. Each property reads the folder afresh, so the run may still be going."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        if not (self.path / CONFIG).is_file():
            problem = f"it has no {CONFIG}" if self.path.is_dir() else "there is no such folder"
            raise InputError(f"{self.path} is not a run: {problem}.")

    def __repr__(self) -> str:
        return f"Run({os.fspath(self.path)!r})"

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    @property
    def summary(self) -> dict[str, Any]:
        return read_json(self.path / SUMMARY)

    @property
    def league(self) -> dict[str, Any] | None:
        """The ratings and the payoff table, if the env has rival teams."""
        return read_json(self.path / LEAGUE) if (self.path / LEAGUE).exists() else None

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """One row for each round."""
        return self._rows(logs.METRICS)

    @property
    def episodes(self) -> list[dict[str, Any]]:
        return self._rows(logs.EPISODES)

    def _rows(self, name: str) -> list[dict[str, Any]]:
        """The summary's version covers the logs, but they can be read if it is lost or damaged."""
        try:
            version = json.loads((self.path / SUMMARY).read_bytes())["format_version"]
        except (OSError, ValueError, LookupError, TypeError):
            version = FORMAT_VERSION
        check_version({"format_version": version}, self.path / SUMMARY)
        return logs.read_rows(self.path / name)


def read_json(path: Path) -> dict[str, Any]:
    try:
        stored = json.loads(patiently(path.read_bytes))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}.") from None
    check_version(stored if isinstance(stored, dict) else {}, path)
    return stored


def write_json(path: Path, data: Mapping[str, Any]) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **data}, indent=2, allow_nan=False)
    write_atomically(path, (text + "\n").encode())


def refuse_if_used(path: Path) -> None:
    if (path / CONFIG).exists() and (path / SUMMARY).exists():
        raise InputError(
            f"{path} already holds a run. Continue it with `podrace resume`, or choose another "
            "--run-dir."
        )
    empty = path.is_dir() and all(it.name in _NOT_CONTENTS for it in path.iterdir())
    if path.exists() and not empty:
        raise InputError(f"{path} exists and is not an empty folder. Choose another --run-dir.")


def slug(name: str) -> str:
    return re.sub(r"[^\w.+-]+", "-", name).strip("-.")[-60:] or "run"


def create(path: Path | None, name: str) -> Path:
    """Make the folder for a new run: `path`, or else a fresh one under runs/."""
    try:
        if path is not None:
            path.mkdir(parents=True, exist_ok=True)
            return path
        stem = f"{slug(name)}-{time.strftime('%Y%m%d-%H%M%S')}"
        candidates = (Path("runs", stem + (f"-{n}" if n > 1 else "")) for n in count(1))
        return next(filter(_made, candidates))
    except OSError as error:
        raise InputError(f"{error.filename} cannot be created: {error.strerror}.") from None


def _made(path: Path) -> bool:
    path.parent.mkdir(exist_ok=True)
    try:
        path.mkdir()
    except FileExistsError:
        return False
    return True


@contextmanager
def claimed(path: Path) -> Iterator[None]:
    """Be the folder's only writer. The system drops the claim if this process dies."""
    lock = filelock.FileLock(path / _LOCK, timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"Another process is training in {path}.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be written to: {error.strerror}.") from None
    try:
        for leftover in (*path.glob(f"*{PARTIAL}"), *path.glob(f"*/*.safetensors{PARTIAL}")):
            if leftover.stem in (CONFIG, SUMMARY, LEAGUE, REPORT) or leftover.parent != path:
                leftover.unlink()
        for leftover in path.glob("checkpoints/.tmp*"):  # Of safetensors, as it wrote a replay.
            leftover.unlink()
        yield
    finally:
        lock.release()
