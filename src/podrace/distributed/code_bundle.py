"""Carries the user's code and files to another machine, and makes references to them hold there."""

import io
import os
import pickle
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import cloudpickle

from podrace.config.schema import Config
from podrace.core.errors import InputError, format_bytes
from podrace.core.references import in_running_script, split_reference

MOST_BYTES = 500 * 10**6
_OWN = Path(__file__).parents[1]


class Labels(NamedTuple):
    """Pickles objects that name the files in some luggage."""

    paths: frozenset[str]

    def dumps(self, value: Any) -> bytes:
        class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
            def persistent_id(_, item: Any) -> Any:
                return self._label(item) if isinstance(item, str | PurePath) else None

        with io.BytesIO() as file:
            Pickler(file).dump(value)
            return file.getvalue()

    def _label(self, item: str | PurePath) -> tuple[Any, ...] | None:
        """A label holds the path as bytes, since text in it would be labelled again."""
        text = os.fspath(item)
        path = text if text in self.paths else split_reference(text)[0]
        if path not in self.paths:
            return None
        if text != path and not isinstance(found := in_running_script(text), str):
            return (found,)
        return os.fsencode(path), text[len(path) :], isinstance(item, PurePath)


class Home(NamedTuple):
    """Where luggage is on this machine: under `root`, or else where it always was."""

    root: Path | None = None

    def find(self, path: str) -> Path:
        return Path(path) if self.root is None else self.root.joinpath(*Path(path).parts[1:])

    def loads(self, data: Any) -> Any:
        class Unpickler(pickle.Unpickler):
            def persistent_load(_, label: tuple[Any, ...]) -> Any:
                if len(label) == 1:
                    return label[0]
                text = f"{self.find(os.fsdecode(label[0]))}{label[1]}"
                return Path(text) if label[2] else text

        return Unpickler(io.BytesIO(data)).load()


class CodeBundle(NamedTuple):
    """All paths are absolute ones of the trainer's machine."""

    files: dict[str, bytes]
    executables: frozenset[str]
    folders: list[str]
    """Those that `layout.ship` names."""
    imports_from: list[str]
    cwd: str

    @classmethod
    def of(cls, config: Config) -> "CodeBundle":
        """Take the modules that no package installed, and the files that the settings name."""
        roots = _import_roots()
        settings = config.model_dump(include={"env", "network", "roles"})
        found = {*_code(roots), *_named_files(settings)}
        folders = []
        for entry in map(Path, config.layout.ship):
            if not entry.exists():
                raise InputError(f"layout.ship names {entry}, which does not exist.")
            folders += [os.fspath(entry)] * entry.is_dir()
            found.update(filter(Path.is_file, (entry, *entry.rglob("*"))))
        try:
            sizes = {path: path.stat().st_size for path in found}
            if (total := sum(sizes.values())) > MOST_BYTES:
                raise InputError(
                    f"The run would send {format_bytes(total)} to each machine, past the limit of "
                    f"{format_bytes(MOST_BYTES)}. The largest file is "
                    f"{max(sizes, key=sizes.__getitem__)}. Put it on the machines yourself, and "
                    "name its folder instead."
                )
            files = {os.fspath(path): path.read_bytes() for path in sorted(found)}
        except OSError as error:
            raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from None
        executables = frozenset(path for path in files if os.access(path, os.X_OK))
        return cls(files, executables, folders, [*map(os.fspath, roots)], os.fspath(Path.cwd()))

    @property
    def labels(self) -> Labels:
        return Labels(frozenset([*self.files, *self.folders]))

    def unpack(self, spare: Path) -> Home:
        """Make this process, and those it starts, import and open what the trainer would.

        Where every file is in its own place already, as on a shared disk, nothing is copied.
        """
        at_hand = Path(self.cwd).is_dir() and all(map(self._is_in_place, self.files))
        home = Home(None if at_hand else spare)
        for path, data in () if at_hand else self.files.items():
            (copy := home.find(path)).parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(data)
            copy.chmod(0o700 if path in self.executables else 0o600)
        for folder in (self.cwd, *self.folders):
            home.find(folder).mkdir(parents=True, exist_ok=True)
        os.chdir(home.find(self.cwd))
        sys.path[:0] = [os.fspath(home.find(root)) for root in self.imports_from]
        return home

    def _is_in_place(self, path: str) -> bool:
        try:
            return Path(path).read_bytes() == self.files[path]
        except OSError:
            return False


def _import_roots() -> dict[Path, set[Path]]:
    """Return each folder from which the user's own modules were imported, and their files."""
    installed = [*map(sysconfig.get_path, ("stdlib", "purelib", "platlib", "scripts"))]
    installed += [*site.getsitepackages(), site.getusersitepackages(), str(_OWN)]
    others = [Path(folder).resolve() for folder in installed]
    roots: dict[Path, set[Path]] = {}
    for name, module in list(sys.modules.items()):
        facts = getattr(module, "__dict__", {})
        if not isinstance(given := facts.get("__file__"), str) or "-packages" in given:
            continue
        file = Path(given).absolute()
        if file.is_file() and not any(map(file.resolve().is_relative_to, others)):
            depth = getattr(facts.get("__spec__"), "name", name).count(".") + ("__path__" in facts)
            root = file.parents[min(depth, len(file.parents) - 1)]
            roots.setdefault(root, set()).add(file)
    return roots


def _code(roots: dict[Path, set[Path]]) -> Iterator[Path]:
    """A module may import its neighbours late, so they go too."""
    for files in roots.values():
        yield from files
        for folder in {file.parent for file in files}:
            yield from _modules_in(folder)


def _modules_in(folder: Path) -> Iterator[Path]:
    yield from filter(Path.is_file, folder.glob("*.py"))
    for package in folder.glob("*/__init__.py"):
        if package.parent.name != _OWN.name:
            yield from filter(Path.is_file, package.parent.rglob("*.py"))


def _named_files(value: Any) -> Iterable[Path]:
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [path for item in items for path in _named_files(item)]
    if not isinstance(value, str | PurePath):
        return []
    place = split_reference(os.fspath(value))[0]
    # Unlike a Path's, these functions take any text, and drop a `..`.
    if place.endswith(".py") and os.path.isfile(place):  # noqa: PTH113
        return _modules_in(Path(os.path.abspath(place)).parent)  # noqa: PTH100
    return [Path(os.path.abspath(value))] if os.path.isfile(value) else []  # noqa: PTH100, PTH113
