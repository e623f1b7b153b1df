"""Carries the user's code and files to another machine, and makes paths to them work there."""

import io
import os
import pickle
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath
from types import FunctionType
from typing import Any, NamedTuple

import cloudpickle

from podrace.config.schema import Config
from podrace.core.errors import InputError, format_bytes
from podrace.core.global_values import library_folders
from podrace.core.references import (
    in_running_script,
    load_reference,
    reference_to,
    split_reference,
)
from podrace.core.user_files import is_file_module

MAX_BUNDLE_BYTES = 500 * 10**6
_PODRACE_FOLDER = Path(__file__).parents[1]


class PathPickler(NamedTuple):
    """Pickles objects, and marks each path to a bundled file so that it can be rewritten later."""

    paths: frozenset[str]

    def dumps(self, value: Any) -> bytes:
        """Pickle a value for `BundleLocation.loads`."""

        class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
            def persistent_id(_, item: Any) -> Any:
                return self._marker(item) if isinstance(item, str | PurePath) else None

            def reducer_override(pickler, item: Any) -> Any:
                if isinstance(item, type | FunctionType) and (reference := _file_reference(item)):
                    return load_reference, (reference,)
                return super().reducer_override(item)

        with io.BytesIO() as file:
            Pickler(file).dump(value)
            return file.getvalue()

    def _marker(self, item: str | PurePath) -> tuple[Any, ...] | None:
        """Return the persistent id of a path or of a `file.py:name` reference, if it is bundled.

        The id holds the path as bytes, because text in it would be marked again. A reference into
        the running script is replaced by the object itself.
        """
        text = os.fspath(item)
        path = text if text in self.paths else split_reference(text)[0]
        if path not in self.paths:
            return None
        if text != path and not isinstance(script_object := in_running_script(text), str):
            return (script_object,)
        return os.fsencode(path), text[len(path) :], isinstance(item, PurePath)


class BundleLocation(NamedTuple):
    """Where a bundle's files are on this machine: under `root`, or else at their original paths."""

    root: Path | None = None

    def local_path(self, path: str) -> Path:
        """Return this machine's path for one of the trainer's."""
        return Path(path) if self.root is None else self.root.joinpath(*Path(path).parts[1:])

    def loads(self, data: Any) -> Any:
        """Unpickle what a `PathPickler` made, with its paths rewritten for this machine."""

        class Unpickler(pickle.Unpickler):
            def persistent_load(_, marker: tuple[Any, ...]) -> Any:
                if len(marker) == 1:
                    return marker[0]
                path, suffix, is_path_object = marker
                text = f"{self.local_path(os.fsdecode(path))}{suffix}"
                return Path(text) if is_path_object else text

        return Unpickler(io.BytesIO(data)).load()


class CodeBundle(NamedTuple):
    """The user's code and data files. All paths are absolute paths on the trainer's machine."""

    files: dict[str, bytes]
    executables: frozenset[str]
    folders: list[str]
    """The folders that `layout.ship` names."""
    import_roots: list[str]
    cwd: str
    argv: list[str]
    """The command line, which the user's modules may read when they are imported."""

    @classmethod
    def of(cls, config: Config) -> "CodeBundle":
        """Collect the modules that no package installed, and the files that the settings name."""
        user_modules = _user_modules()
        paths = {
            *_with_neighbours(user_modules.values()),
            *_files_named_in(config.model_dump(include={"env", "network", "roles"})),
            *_files_named_in(config.algorithm.name),
        }
        folders = []
        for entry in map(Path, config.layout.ship):
            if not entry.exists():
                raise InputError(f"layout.ship names {entry}, which does not exist.")
            if entry.is_dir():
                folders.append(os.fspath(entry))
            paths.update(filter(Path.is_file, (entry, *entry.rglob("*"))))
        files = _read_files(paths)
        return cls(
            files=files,
            executables=frozenset(path for path in files if os.access(path, os.X_OK)),
            folders=folders,
            import_roots=[os.fspath(root) for root in user_modules],
            cwd=os.fspath(Path.cwd()),
            argv=list(sys.argv),
        )

    @property
    def labels(self) -> PathPickler:
        """The pickler for objects that hold paths to this bundle's files."""
        return PathPickler(frozenset([*self.files, *self.folders]))

    def unpack(self, scratch_folder: Path) -> BundleLocation:
        """Make this process, and those that it starts, import and open what the trainer would.

        If every file is already at its original path, as on a shared disk, nothing is copied.
        """
        if Path(self.cwd).is_dir() and all(map(self._is_in_place, self.files)):
            location = BundleLocation()
        else:
            location = BundleLocation(scratch_folder)
            self._write_files(location)
        for folder in (self.cwd, *self.folders):
            location.local_path(folder).mkdir(parents=True, exist_ok=True)
        os.chdir(location.local_path(self.cwd))
        sys.argv = list(self.argv)
        sys.path[:0] = [os.fspath(location.local_path(root)) for root in self.import_roots]
        return location

    def _is_in_place(self, path: str) -> bool:
        try:
            return Path(path).read_bytes() == self.files[path]
        except OSError:
            return False

    def _write_files(self, location: BundleLocation) -> None:
        for path, data in self.files.items():
            copy = location.local_path(path)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(data)
            copy.chmod(0o700 if path in self.executables else 0o600)


def _file_reference(code: type | FunctionType) -> str | None:
    """Return `file.py:name` for code that a setting loaded by its path, or else None.

    Its module's name holds a path, which another machine may not have. An example is the settings
    class of a user's algorithm.
    """
    return reference_to(code) if is_file_module(str(code.__module__)) else None


def _read_files(paths: set[Path]) -> dict[str, bytes]:
    try:
        sizes = {path: path.stat().st_size for path in paths}
        if (total := sum(sizes.values())) > MAX_BUNDLE_BYTES:
            raise InputError(
                f"The run would send {format_bytes(total)} to each machine, past the limit of "
                f"{format_bytes(MAX_BUNDLE_BYTES)}. The largest file is "
                f"{max(sizes, key=sizes.__getitem__)}. Put it on the machines yourself, and "
                "name its folder instead."
            )
        return {os.fspath(path): path.read_bytes() for path in sorted(paths)}
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from None


def _user_modules() -> dict[Path, set[Path]]:
    """Return the files of the user's own imported modules, by the folder they were found from."""
    files_by_root: dict[Path, set[Path]] = {}
    for name, module in list(sys.modules.items()):
        attributes = getattr(module, "__dict__", {})  # Asking a lazy module itself would load it.
        filename = attributes.get("__file__")
        if not isinstance(filename, str) or "-packages" in filename:
            continue
        file = Path(filename).absolute()
        if not file.is_file() or any(map(file.resolve().is_relative_to, library_folders())):
            continue
        full_name = getattr(attributes.get("__spec__"), "name", name)
        depth = 0 if is_file_module(full_name) else full_name.count(".")
        if "__path__" in attributes:  # A package's file is one folder deeper.
            depth += 1
        root = file.parents[min(depth, len(file.parents) - 1)]
        files_by_root.setdefault(root, set()).add(file)
    return files_by_root


def _with_neighbours(file_sets: Iterable[set[Path]]) -> Iterator[Path]:
    """Yield these modules and those beside them, which they may import later."""
    for files in file_sets:
        yield from files
        for folder in {file.parent for file in files}:
            yield from _modules_in(folder)


def _modules_in(folder: Path) -> Iterator[Path]:
    yield from filter(Path.is_file, folder.glob("*.py"))
    for package in folder.glob("*/__init__.py"):
        if package.parent.name != _PODRACE_FOLDER.name:
            yield from filter(Path.is_file, package.parent.rglob("*.py"))


def _files_named_in(value: Any) -> Iterable[Path]:
    """Return the files that a setting names, at any depth. A module comes with its neighbours."""
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [path for item in items for path in _files_named_in(item)]
    if not isinstance(value, str | PurePath):
        return []
    module = split_reference(os.fspath(value))[0]
    # Unlike the methods of Path, these functions accept any text, and remove a `..`.
    if module.endswith(".py") and os.path.isfile(module):  # noqa: PTH113
        return _modules_in(Path(os.path.abspath(module)).parent)  # noqa: PTH100
    return [Path(os.path.abspath(value))] if os.path.isfile(value) else []  # noqa: PTH100, PTH113
