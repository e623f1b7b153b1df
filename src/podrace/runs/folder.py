"""A run's folder: reading it, creating it, and locking it for one writer."""

import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import filelock

from podrace.config.targets import EntryPoint
from podrace.core.errors import InputError, shell_quote
from podrace.core.working_folder import absolute_path
from podrace.runs import logs
from podrace.runs.files import (
    FORMAT_VERSION,
    PARTIAL_SUFFIX,
    check_version,
    discard,
    retry_while_locked,
    write_atomically,
)

CONFIG = "config.yaml"
SUMMARY = "summary.json"
LEAGUE = "league.json"
REPORT = "report.html"
SCRIPT = "script.json"
_LOCK = ".lock"
_IGNORED_FILES = _LOCK, ".DS_Store", "desktop.ini", "Thumbs.db"
"""A folder that holds only these counts as empty. Finder and Explorer leave the last three."""


class Run:
    """A run's results. Each property reads the folder afresh, so the run may still be going."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = absolute_path(path)
        if not (self.path / CONFIG).is_file():
            problem = f"it has no {CONFIG}" if self.path.is_dir() else "there is no such folder"
            raise InputError(f"{os.fspath(path)} is not a run: {problem}.")

    def __repr__(self) -> str:
        return f"Run({os.fspath(self.path)!r})"

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    @property
    def summary(self) -> dict[str, Any]:
        return read_json(self.path / SUMMARY)

    @cached_property
    def policy(self) -> Any:
        """The `Policy` that `podrace.load` gives for this run. It is loaded only once."""
        return EntryPoint("podrace.api:load").load()(self.path)

    @property
    def league(self) -> dict[str, Any] | None:
        """The ratings and the payoff table, if the env has rival teams."""
        return read_json(self.path / LEAGUE) if (self.path / LEAGUE).exists() else None

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """One row for each round."""
        return self._read_log(logs.METRICS)

    @property
    def episodes(self) -> list[dict[str, Any]]:
        return self._read_log(logs.EPISODES)

    def _read_log(self, name: str) -> list[dict[str, Any]]:
        """Read a log. Its format version is in the summary, but a lost summary is no error."""
        try:
            version = json.loads((self.path / SUMMARY).read_bytes())["format_version"]
        except (OSError, ValueError, LookupError, TypeError):
            version = FORMAT_VERSION
        check_version({"format_version": version}, self.path / SUMMARY)
        return logs.read_rows(self.path / name)


def read_json(path: Path) -> dict[str, Any]:
    """Read a file that `write_json` wrote, and check its format version."""
    try:
        stored = json.loads(retry_while_locked(path.read_bytes))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}.") from None
    check_version(stored if isinstance(stored, dict) else {}, path)
    return stored


def write_json(path: Path, data: Mapping[str, Any]) -> None:
    """Write strict JSON atomically, and add the format version."""
    text = json.dumps({"format_version": FORMAT_VERSION, **data}, indent=2, allow_nan=False)
    write_atomically(path, (text + "\n").encode())


def refuse_if_used(path: Path) -> None:
    """Raise InputError unless `path` is new or an empty folder."""
    if (path / CONFIG).exists() and (path / SUMMARY).exists():
        raise InputError(
            f"{path} already holds a run. Continue it with `podrace resume {shell_quote(path)}`, "
            "or choose another --run-dir."
        )
    ignored = (*_IGNORED_FILES, CONFIG + PARTIAL_SUFFIX)
    empty = path.is_dir() and all(file.name in ignored for file in path.iterdir())
    if path.exists() and not empty:
        raise InputError(f"{path} exists and is not an empty folder. Choose another --run-dir.")


def slug(name: str) -> str:
    """Return a form of `name` that is safe in a file's name."""
    return re.sub(r"[^\w.+-]+", "-", name).strip("-.")[-60:] or "run"


def create(path: Path | None, name: str, parent: Path = Path("runs")) -> Path:
    """Make the folder for a new run: `path`, or else a fresh one under `parent`."""
    try:
        if path is not None:
            path.mkdir(parents=True, exist_ok=True)
            return path
        stem = f"{slug(name)}-{time.strftime('%Y%m%d-%H%M%S')}"
        candidates = (parent / (stem + (f"-{n}" if n > 1 else "")) for n in count(1))
        return next(filter(_try_mkdir, candidates))
    except OSError as error:
        raise InputError(f"{error.filename} cannot be created: {error.strerror}.") from None


def _try_mkdir(path: Path) -> bool:
    """Create a folder. Return False if it exists, as when another run took the name first."""
    path.parent.mkdir(exist_ok=True)
    try:
        path.mkdir()
    except FileExistsError:
        return False
    return True


@contextmanager
def claimed(path: Path) -> Iterator[None]:
    """Lock a folder, so that this process is its only writer. The lock ends with the process."""
    lock = filelock.FileLock(path / _LOCK, timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"Another process is training in {path}.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be written to: {error.strerror}.") from None
    try:
        _remove_partial_files(path)
        yield
    finally:
        lock.release()


def _remove_partial_files(path: Path) -> None:
    """Delete what a killed process was writing. The user's own files are left alone."""
    for name in (CONFIG, SUMMARY, LEAGUE, REPORT, SCRIPT):
        discard(path / f"{name}{PARTIAL_SUFFIX}")
    # safetensors writes a replay to a .tmp file first.
    for pattern in (f"*/*.safetensors{PARTIAL_SUFFIX}", "checkpoints/.tmp*"):
        for leftover in list(path.glob(pattern)):
            discard(leftover)
