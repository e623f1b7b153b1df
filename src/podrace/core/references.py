"""References to users' code, which are `package.module:attribute` or `file.py:attribute`.

The part before the colon is the reference's *location*.
"""

import os
import sys
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from podrace.core.errors import InputError, suggest
from podrace.core.user_files import import_file, import_module, is_file_module, module_name
from podrace.core.working_folder import following_import, starting_folder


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
        path = Path(location).expanduser().resolve()
        with following_import(str(path), is_new=module_name(path) not in sys.modules):
            return import_file(path)
    if not all(part.isidentifier() for part in location.split(".")):
        raise InputError(f"{location!r} is neither a module's name nor a .py file.")
    if (folder := starting_folder()) and os.fspath(folder) not in sys.path:
        sys.path.append(os.fspath(folder))
    try:
        with following_import(location, is_new=location not in sys.modules):
            return import_module(location)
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
    is_importable = module.__package__ or (file and "site-packages" in Path(file).parts)
    if is_importable and not is_file_module(module.__name__):
        return f"{module.__spec__.name if module.__spec__ else module.__name__}:{name}"
    if file is None or not file.endswith(".py") or not Path(file).is_file():
        return None
    return f"{Path(file).resolve()}:{name}"


def is_running_script(reference: str) -> bool:
    """Whether the reference's location is the script, or the `python -m` module, that runs."""
    location = split_reference(reference)[0]
    main = sys.modules["__main__"]
    if not location.endswith(".py"):
        return location == getattr(getattr(main, "__spec__", None), "name", None)
    file = getattr(main, "__file__", None)
    return file is not None and Path(location) == Path(file).resolve()


def in_running_script(reference: str) -> Any:
    """Return the object itself if it is in the script that is running, or else the reference.

    Importing that script a second time would lose whatever its main block has set up.
    """
    if is_running_script(reference):
        with suppress(AttributeError):
            return attrgetter(split_reference(reference)[1])(sys.modules["__main__"])
    return reference


def is_loaded(reference: str) -> bool:
    """Whether the reference's module is already imported, so that loading it runs no new code."""
    location = split_reference(reference)[0]
    files = (getattr(module, "__file__", None) for module in list(sys.modules.values()))
    if location in sys.modules or is_running_script(reference):
        return True
    return any(
        isinstance(file, str)
        and file.endswith(Path(location).name)
        and Path(file).resolve() == Path(location)
        for file in files
    )
