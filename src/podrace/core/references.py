"""References to users' code: `package.module:attribute` and `file.py:attribute`."""

import hashlib
import importlib
import importlib.util
import os
import sys
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from podrace.core.errors import InputError, suggest

_loading: list[Path] = []


def split_reference(reference: str) -> tuple[str, str]:
    """Return the place and the attribute. A Windows drive's colon stays in the place."""
    place, _, attribute = reference.rpartition(":")
    return place, attribute


def anchor_reference(reference: str, folder: Path) -> str:
    """Make a reference to a file absolute, so that it holds from any working directory."""
    place, attribute = split_reference(reference)
    if not place.endswith(".py"):
        return reference
    path = Path(place).expanduser()
    if not (folder / path).exists() and path.exists():
        folder = Path.cwd()
    return f"{(folder / path).resolve()}:{attribute}"


def load_place(place: str) -> ModuleType:
    """Import a file or a module. An exception in the user's own code keeps its traceback."""
    if place.endswith(".py"):
        return _load_file(Path(place).expanduser().resolve())
    if not all(part.isidentifier() for part in place.split(".")):
        raise InputError(f"{place!r} is neither a module's name nor a .py file.")
    if os.fspath(Path.cwd()) not in sys.path:
        sys.path.append(os.fspath(Path.cwd()))
    try:
        return importlib.import_module(place)
    except ModuleNotFoundError as error:
        if not f"{place}.".startswith(f"{error.name}."):
            raise
        raise InputError(
            f"There is no module {place!r}. Install it, or name its file: path/to/file.py:NAME."
        ) from None


def load_reference(reference: str) -> Any:
    place, attribute = split_reference(reference)
    module = load_place(place)
    try:
        found = reduce(getattr, attribute.split("."), module)
    except AttributeError:
        raise InputError(
            f"{place} has no {attribute!r}.{suggest(attribute, vars(module))}"
        ) from None
    if not callable(found):
        raise InputError(
            f"{reference} is a {type(found).__name__}; name a function or a class instead."
        )
    return found


def reference_to(target: Any) -> str | None:
    """Return a reference by which another process can import `target`, if there is one."""
    module = sys.modules.get(getattr(target, "__module__", None) or "")
    name = getattr(target, "__qualname__", "")
    found = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)
    if module is None or found is not target:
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
    place, attribute = split_reference(reference)
    main = sys.modules["__main__"]
    file = getattr(main, "__file__", None)
    is_main = file is not None and place.endswith(".py") and Path(place) == Path(file).resolve()
    return getattr(main, attribute, reference) if is_main else reference


def is_loaded(reference: str) -> bool:
    """Whether following the reference would run no code that has not already run."""
    place = split_reference(reference)[0]
    files = (getattr(module, "__file__", None) for module in list(sys.modules.values()))
    return place in sys.modules or any(
        isinstance(f, str) and f.endswith(Path(place).name) and Path(f).resolve() == Path(place)
        for f in files
    )


class _FarEnough(BaseException):
    """A script that is being imported has come to its own call of podrace."""


def end_an_import() -> None:
    """A script that is imported for its env must not train again, so it is read only up to here."""
    if _loading:
        raise _FarEnough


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
    _loading.append(path)
    try:
        spec.loader.exec_module(module)
    except _FarEnough:
        pass
    except BaseException:
        del sys.modules[name]
        raise
    finally:
        _loading.pop()
    return module
