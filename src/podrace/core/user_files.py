"""Imports the user's files by their paths.

Each file is a submodule of this one, and its name spells its path. So any process that is sent a
function from such a file can import it, even one that the env itself has spawned.
"""

import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from urllib.parse import quote, unquote_to_bytes

from podrace.core.errors import InputError, suggest

__path__: list[str] = []
_PREFIX = f"{__name__}."
_being_imported: ContextVar[str | None] = ContextVar("being_imported", default=None)


def module_name(path: Path) -> str:
    """Return the name of the module for an absolute path."""
    return _PREFIX + quote(os.fsencode(path)).replace(".", "%2E")


def is_file_module(name: str) -> bool:
    """Whether `name` is one that `module_name` made."""
    return name.startswith(_PREFIX)


def import_file(path: Path) -> ModuleType:
    if not path.is_file():
        siblings = (sibling.name for sibling in path.parent.glob("*.py"))
        raise InputError(f"There is no file {path}.{suggest(path.name, siblings)}")
    return importlib.import_module(module_name(path))


def import_module(name: str) -> ModuleType:
    """Import a module by its name. It too may be a script, which was run with `python -m`."""
    token = _being_imported.set(name)
    try:
        return importlib.import_module(name)
    except _StopImport as stop:
        if stop.module is None:
            raise InputError(
                f"Importing the package of {name} calls podrace. Remove that call."
            ) from None
        return sys.modules.setdefault(name, stop.module)  # Python has dropped it, as unfinished.
    finally:
        _being_imported.reset(token)


@contextmanager
def imported_afresh(path: Path) -> Iterator[None]:
    """Inside the block the file is a new module, which runs when it is first imported."""
    name = module_name(path)
    earlier = sys.modules.pop(name, None)
    try:
        yield
    finally:
        sys.modules.pop(name, None)
        if earlier is not None:
            sys.modules[name] = earlier


class _StopImport(BaseException):
    """Ends the import of a script when the script reaches its own call of podrace."""

    def __init__(self, module: ModuleType | None) -> None:
        self.module = module


def stop_script_import() -> None:
    """If podrace is importing a user's script, end that import here.

    Every function that starts a run calls this. A script that is imported only for its env must
    not start training again.
    """
    if name := _being_imported.get():
        raise _StopImport(sys.modules.get(name))


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        path = Path(self.path)
        module.__package__ = ""
        if os.fspath(path.parent) not in sys.path:
            sys.path.append(os.fspath(path.parent))
        token = _being_imported.set(self.name)
        try:
            super().exec_module(module)
        except _StopImport:
            pass
        except SystemExit as exit_request:
            raise InputError(
                f"{path} exited ({exit_request.code}) while it was imported, as a script does "
                "when it lacks an argument. Read its command line under `if __name__ == "
                '"__main__":`, and pass the values to the env in env.kwargs.'
            ) from None
        finally:
            _being_imported.reset(token)


class _Finder:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if not is_file_module(name):
            return None
        file = os.fsdecode(unquote_to_bytes(name.removeprefix(_PREFIX)))
        return importlib.util.spec_from_file_location(
            name, file, loader=_Loader(name, file), submodule_search_locations=None
        )


sys.meta_path.insert(0, _Finder())
