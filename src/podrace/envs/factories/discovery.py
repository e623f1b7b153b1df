"""Finds the installed package that registers an env's id, when the user has named none."""

import contextlib
import importlib
import importlib.metadata
import importlib.util
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

_NEEDS_GYM = re.compile(r"gym(nasium)?(?![\w-])", re.IGNORECASE)
_MAX_FILES_READ = 2000
"""In one package."""


def old_gym_registry() -> Mapping[str, Any]:
    """It is empty unless something has imported the old `gym` package."""
    registry = getattr(sys.modules.get("gym.envs.registration"), "registry", {})
    return getattr(registry, "env_specs", registry)


def import_registering_package(env_id: str, is_registered: Callable[[str], bool]) -> str | None:
    """Import packages until the id is registered, and return the last one.

    Only a package that depends on Gymnasium or gym is tried, and only if one of its files both
    registers envs and has the id's first word. So a misspelt id imports next to nothing.
    """
    first_word = re.match(r"[A-Za-z][a-z]*|\w*", env_id)
    if is_registered(env_id) or not (first_word and first_word[0]):
        return None
    for package in _packages_that_need_gym():
        if package not in sys.modules and _may_register(package, first_word[0].encode()):
            with contextlib.suppress(Exception):  # It may have nothing to do with this env.
                importlib.import_module(package)
            if is_registered(env_id):
                return package
    return None


def _packages_that_need_gym() -> Iterator[str]:
    for distribution in importlib.metadata.distributions():
        if any(map(_NEEDS_GYM.match, distribution.requires or ())):
            files = distribution.files or ()
            names = {file.parts[0] for file in files if file.parts[1:] == ("__init__.py",)}
            # An editable install lists no files of its own.
            declared = (distribution.read_text("top_level.txt") or "").split()
            yield from sorted(names or declared or [distribution.name.lower().replace("-", "_")])


def _may_register(package: str, word: bytes) -> bool:
    spec = importlib.util.find_spec(package) if package.isidentifier() else None
    for folder in (spec and spec.submodule_search_locations) or ():
        files = sorted(Path(folder).rglob("*.py"), key=lambda file: len(file.parts))
        for file in files[:_MAX_FILES_READ]:
            source = file.read_bytes()
            if word in source and b"entry_point" in source and b"register" in source:
                return True
    return False
