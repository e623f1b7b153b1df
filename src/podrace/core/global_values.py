"""Finds the global variables that a user's function or class reads, and digests their values.

It follows the names in the bytecode through the user's own functions, classes and modules. Only
plain data is digested: numbers, text, paths, arrays, and containers or simple objects of those.
"""

import builtins
import dis
import enum
import functools
import hashlib
import itertools
import os
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

ENVIRONMENT = "$"
"""What the name of an environment variable starts with."""

_SCALARS = (type(None), bool, int, float, complex, str, bytes, range, PurePath)
_IMMUTABLE = (*_SCALARS, tuple, enum.Enum, np.generic)
_MUTATORS = {"append", "appendleft", "add", "extend", "insert", "pop", "clear", "setdefault"}
_ARGUMENT_READERS = {"argv", "parse_args", "parse_known_args"}
_MAX_DEPTH = 6
_MAX_ITEMS = 10_000
_MAX_ARRAY_ITEMS = 10**6
_UNDEFINED = object()


class GlobalValue(NamedTuple):
    file: Path
    name: str
    """As the code spells it, such as `args.length`."""
    digest: str
    is_mutable: bool
    """Whether using the env could change it."""


class Reads(NamedTuple):
    """What some code depends on."""

    values: list[GlobalValue]
    files: set[Path]
    """The user's files that hold the code."""
    names: set[str]
    """The name of every global that the code uses, whether or not it exists."""
    parses_arguments: bool
    """Whether the code reads the command line when it is called."""


trainers_values: list[GlobalValue] = []
"""What the env of the run in progress reads in this process, to compare with a worker's."""


def find_reads(target: Any) -> Reads:
    """Return what `target` reads. What it also writes is its state, and is left out."""
    search = _Search()
    search.visit(target)
    values = [
        value
        for value in search.values.values()
        if not {value.name, value.name.partition(".")[0]} & search.written
    ]
    return Reads(values, search.files, search.names, search.parses_arguments)


def users_file(namespace: Mapping[str, Any]) -> Path | None:
    """Return the file of the module with these globals, unless a package installed it."""
    name = namespace.get("__file__")
    return _users_file(name) if isinstance(name, str) and name.endswith(".py") else None


@functools.cache
def library_folders() -> list[Path]:
    """Return the folders of Python, of its installed packages and of podrace."""
    folders = (
        *map(sysconfig.get_path, ("stdlib", "purelib", "platlib", "scripts")),
        *site.getsitepackages(),
        site.getusersitepackages(),
        str(Path(__file__).parents[1]),
    )
    return [Path(folder).resolve() for folder in folders]


@functools.cache
def _users_file(name: str) -> Path | None:
    file = Path(name).resolve()
    is_installed = "-packages" in name or any(map(file.is_relative_to, library_folders()))
    return None if is_installed or not file.is_file() else file


class _Search:
    def __init__(self) -> None:
        self.values: dict[tuple[Path, str], GlobalValue] = {}
        self.files: set[Path] = set()
        self.names: set[str] = set()
        self.written: set[str] = set()
        self.parses_arguments = False
        self._visited: dict[int, Any] = {}

    def visit(self, target: Any) -> None:
        """Search the code that `target` is, holds or is an instance of."""
        if id(target) in self._visited or isinstance(target, _SCALARS):
            return
        self._visited[id(target)] = target
        if isinstance(target, FunctionType):
            self._visit_function(target)
        elif isinstance(target, type):
            for base in target.__mro__:
                self._visit_class(base)
        elif isinstance(target, MethodType | staticmethod | classmethod):
            self.visit(target.__func__)
        elif isinstance(target, property):
            self.visit(target.fget)
        elif isinstance(target, functools.partial):
            self.visit(target.func)
        elif isinstance(target, dict | list | tuple) and len(target) <= _MAX_ITEMS:
            for item in target.values() if isinstance(target, dict) else target:
                if callable(item):
                    self.visit(item)
        else:
            self.visit(type(target))
        if callable(target):
            self.visit(_attributes(target).get("__wrapped__"))

    def _visit_function(self, function: FunctionType) -> None:
        if (file := users_file(function.__globals__)) is None:
            return
        self.files.add(file)
        self.parses_arguments |= bool(_ARGUMENT_READERS.intersection(function.__code__.co_names))
        if defaults := [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]:
            self._add(file, f"the defaults of {function.__qualname__}", tuple(defaults))
        for names, is_written in _global_names(function.__code__):
            self.names.add(names[0])
            if names[0] == ENVIRONMENT:
                self._add(file, "".join(names), os.environ.get(names[1]))
            elif is_written:
                self.written.add(".".join(names))
            elif names[0] in function.__globals__ or not hasattr(builtins, names[0]):
                self._follow(file, names, function.__globals__.get(names[0], _UNDEFINED))

    def _visit_class(self, cls: type) -> None:
        if (file := _file_of_class(cls)) is None:
            return
        self.files.add(file)
        state = _set_by_methods(cls)
        for name, member in list(vars(cls).items()):
            if name.startswith(("__", "_abc")) or name in state:
                self.visit(member)
            else:
                self._add(file, f"{cls.__qualname__}.{name}", member)

    def _follow(self, file: Path, names: list[str], value: Any) -> None:
        """Go along the attributes for as long as they are stored ones, which runs no code."""
        length = 1
        may_change = False
        for name in names[1:]:
            if isinstance(value, ModuleType) and users_file(vars(value)) is None:
                return
            if name not in _attributes(value):
                break
            may_change |= name in _set_by_methods(value)
            value = _attributes(value)[name]
            length += 1
        if names[0] not in ("__name__", "__file__") and not isinstance(value, ModuleType):
            self._add(file, ".".join(names[:length]), value, may_change=may_change)

    def _add(self, file: Path, name: str, value: Any, *, may_change: bool = False) -> None:
        self.visit(value)
        if value is not _UNDEFINED and (text := _describe(value, 0, itertools.count())) != "?":
            digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]
            is_mutable = may_change or not isinstance(value, _IMMUTABLE)
            self.values[file, name] = GlobalValue(file, name, digest, is_mutable)


def _attributes(value: Any) -> Mapping[str, Any]:
    try:
        return (
            vars(value) if isinstance(value, type) else object.__getattribute__(value, "__dict__")
        )
    except AttributeError:
        return {}


def _global_names(code: CodeType) -> Iterator[tuple[list[str], bool]]:
    """Yield each use of a global with its attributes, such as `args.length`, and if it writes."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for index, step in enumerate(steps):
        if step.opname == "STORE_GLOBAL":
            yield [step.argval], True
        if step.opname != "LOAD_GLOBAL":
            continue
        names, end = [step.argval], index + 1
        while steps[end].opname in ("LOAD_ATTR", "LOAD_METHOD"):
            names.append(steps[end].argval)
            end += 1
        after = [later.opname for later in steps[end : end + 2]]
        if {"environ", "getenv"} & set(names):
            if key := next(
                (key for key in steps[end : end + 2] if key.opname == "LOAD_CONST"), None
            ):
                yield [ENVIRONMENT, str(key.argval)], False
        elif len(names) > 1 and names[-1] in _MUTATORS:
            yield names[:-1], True
        elif after[0] == "STORE_ATTR":  # name.attribute = ...
            yield [*names, steps[end].argval], True
        elif after == ["COPY", "LOAD_ATTR"]:  # name.attribute += ...
            yield [*names, steps[end + 1].argval], True
        else:
            yield names, after[0].startswith("LOAD_") and after[1:] == ["STORE_SUBSCR"]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


def _set_by_methods(owner: Any) -> set[str]:
    """Return the attributes that a class's or an object's own methods may change."""
    is_class = isinstance(owner, type)
    return {
        step.argval
        for base in (owner if is_class else type(owner)).__mro__
        if _file_of_class(base)
        for name, method in list(vars(base).items())
        if isinstance(function := getattr(method, "__func__", method), FunctionType)
        and (is_class or name not in ("__init__", "__post_init__"))
        for step in dis.get_instructions(function)
        if step.opname == "STORE_ATTR"
    }


def _file_of_class(cls: type) -> Path | None:
    module = sys.modules.get(str(cls.__module__))
    return users_file(getattr(module, "__dict__", {}))


def _describe(value: Any, depth: int, items_seen: Iterator[int]) -> str:
    """Return text that is the same for equal data in any process, or "?" for what is not data.

    Of large data it describes only a part.
    """

    def each(items: Iterable[Any]) -> str:
        allowed = itertools.takewhile(lambda _: next(items_seen) < _MAX_ITEMS, items)
        return str([_describe(item, depth + 1, items_seen) for item in allowed])

    if isinstance(value, enum.Enum):
        return str(value.name)
    if isinstance(value, (*_SCALARS, np.generic)):
        return repr(value.item() if isinstance(value, np.generic) else value)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        sample = np.asarray(value).flat[:: max(1, value.size // _MAX_ARRAY_ITEMS)]
        return f"{value.shape} {hashlib.sha256(sample.tobytes()).hexdigest()}"
    if isinstance(value, type | FunctionType):
        return value.__qualname__
    if depth > _MAX_DEPTH:
        return "?"
    if isinstance(value, dict | list | tuple):
        return f"{len(value)} {each(value.items() if isinstance(value, dict) else value)}"
    if isinstance(value, set | frozenset):
        return each(sorted(repr(item) for item in value if isinstance(item, (*_SCALARS, tuple))))
    if isinstance(value, functools.partial):
        return each([value.func, value.args, value.keywords])
    if _file_of_class(type(value)) or type(value).__name__ in ("Namespace", "SimpleNamespace"):
        return each(_attributes(value).items())
    return "?"
