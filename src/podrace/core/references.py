"""References to users' code, which are `package.module:attribute` or `file.py:attribute`.

The part before the colon is the reference's *location*.
"""

import hashlib
import importlib
import importlib.util
import os
import sys
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from podrace.core.errors import InputError, suggest

_files_being_imported: list[Path] = []


def split_reference(reference: str) -> tuple[str, str]:
    """Return the location and the attribute. A Windows drive's colon stays in the location."""
    location, _, attribute = reference.rpartition(":")
    return location, attribute


def anchor_reference(reference: str, folder: Path) -> str:
    """Make a reference to a file absolute, so that it works from any directory."""
    location, attribute = split_reference(reference)
    if not location.endswith(".py"):
        return reference
    path = Path(location).expanduser()
    if not (folder / path).exists() and path.exists():
        folder = Path.cwd()
    return f"{(folder / path).resolve()}:{attribute}"


def import_location(location: str) -> ModuleType:
    """Import a file or a module. An exception in the user's own code keeps its traceback."""
    if location.endswith(".py"):
        return _load_file(Path(location).expanduser().resolve())
    if not all(part.isidentifier() for part in location.split(".")):
        raise InputError(f"{location!r} is neither a module's name nor a .py file.")
    if os.fspath(Path.cwd()) not in sys.path:
        sys.path.append(os.fspath(Path.cwd()))
    try:
        return importlib.import_module(location)
    except ModuleNotFoundError as error:
        if not f"{location}.".startswith(f"{error.name}."):
            raise
        raise InputError(
            f"There is no module {location!r}. Install it, or name its file: path/to/file.py:NAME."
        ) from None


def load_reference(reference: str) -> Any:
    """Return the function or class that a reference names."""
    location, attribute = split_reference(reference)
    module = import_location(location)
    try:
        target = attrgetter(attribute)(module)
    except AttributeError:
        raise InputError(
            f"{location} has no {attribute!r}.{suggest(attribute, vars(module))}"
        ) from None
    if not callable(target):
        raise InputError(
            f"{reference} is a {type(target).__name__}; name a function or a class instead."
        )
    return target


def reference_to(target: Any) -> str | None:
    """Return a reference by which another process can import `target`, if there is one."""
    module = sys.modules.get(getattr(target, "__module__", None) or "")
    name = getattr(target, "__qualname__", "")
    try:
        if module is None or attrgetter(name)(module) is not target:
            return None
    except AttributeError:  # A lambda or a local function, for example.
        return None
    file = getattr(module, "__file__", None)
    if module.__package__ or (file and "site-packages" in Path(file).parts):
        return f"{module.__spec__.name if module.__spec__ else module.__name__}:{name}"
    if file is None or not file.endswith(".py") or not Path(file).is_file():
        return None
    return f"{Path(file).resolve()}:{name}"


def in_running_script(reference: str) -> Any:
    """Return the object itself if it is in the script that is running, or else the reference.

    Importing that script a second time would lose whatever its main block has set up.
    """
    location, attribute = split_reference(reference)
    main = sys.modules["__main__"]
    file = getattr(main, "__file__", None)
    is_main = (
        file is not None and location.endswith(".py") and Path(location) == Path(file).resolve()
    )
    return getattr(main, attribute, reference) if is_main else reference


def is_loaded(reference: str) -> bool:
    """Whether the reference's module is already imported, so that loading it runs no new code."""
    location = split_reference(reference)[0]
    files = (getattr(module, "__file__", None) for module in list(sys.modules.values()))
    return location in sys.modules or any(
        isinstance(file, str)
        and file.endswith(Path(location).name)
        and Path(file).resolve() == Path(location)
        for file in files
    )


class _StopImport(BaseException):
    """Ends the import of a script when the script reaches its own call of podrace."""


def stop_script_import() -> None:
    """If podrace is importing a user's script, end that import here.

    Every function that starts a run calls this. A script that is imported only for its env must
    not start training again.
    """
    if _files_being_imported:
        raise _StopImport


def _load_file(path: Path) -> ModuleType:
    if not path.is_file():
        siblings = (sibling.name for sibling in path.parent.glob("*.py"))
        raise InputError(f"There is no file {path}.{suggest(path.name, siblings)}")
    name = f"_podrace_{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}"
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if os.fspath(path.parent) not in sys.path:
        sys.path.append(os.fspath(path.parent))
    _files_being_imported.append(path)
    try:
        spec.loader.exec_module(module)
    except _StopImport:
        pass
    except BaseException:
        del sys.modules[name]
        raise
    finally:
        _files_being_imported.pop()
    return module
