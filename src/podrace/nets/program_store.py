"""Keeps traced programs under a description of their function, so that a later run skips tracing.

JAX's own cache then finds the executable. It is keyed by the traced program, so by itself it saves
only the compiling.
"""

import hashlib
import os
import pickle
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import equinox
import jax
import jaxlib
import numpy as np
import optax

from podrace.core.cache_folder import cache_folder

_PACKAGE = Path(__file__).parents[1]


class _Program(NamedTuple):
    """A function of flat lists of arrays."""

    exported: bytes
    results: Any
    """The structure of the results, or a list of their structures if they are a tuple.

    None there stands for that of the first argument: a learner's state, which holds functions.
    """


def traced_once(
    function: Callable[..., Any], description: str, args: tuple[Any, ...]
) -> Callable[..., Any]:
    """Return an equal function for a CPU, which is quick to trace for arguments like `args`.

    `description` must determine all that the function computes.
    """
    folder = cache_folder()
    if folder is None or not jax.config.values["jax_enable_compilation_cache"]:
        return function
    file = folder / f"program-{_fingerprint(description, args)}-cache"
    with suppress(Exception):  # Whatever is wrong with the file, the program can be traced again.
        return _as_function(pickle.loads(file.read_bytes()))
    program = _trace(function, args)
    with suppress(OSError), tempfile.TemporaryDirectory(dir=folder) as scratch:
        written = Path(scratch, file.name)
        written.write_bytes(pickle.dumps(program))
        written.replace(file)
    return _as_function(program)


def _trace(function: Callable[..., Any], args: tuple[Any, ...]) -> _Program:
    leaves, structure = jax.tree.flatten(args)
    results: Any = None

    def flat(*leaves: Any) -> list[Any]:
        nonlocal results
        result = function(*jax.tree.unflatten(structure, leaves))
        results = jax.tree.structure(result)
        if type(result) is tuple:
            first = jax.tree.structure(args[0])
            results = [None if part == first else part for part in results.children()]
        return jax.tree.leaves(result)

    exported = jax.export.export(jax.jit(flat), platforms=["cpu"])(*map(_shape_of, leaves))
    return _Program(bytes(exported.serialize()), results)


def _as_function(program: _Program) -> Callable[..., Any]:
    exported = jax.export.deserialize(bytearray(program.exported))

    def stored(*args: Any) -> Any:
        results = program.results
        if isinstance(results, list):
            first = jax.tree.structure(args[0])
            parts = [first if part is None else part for part in results]
            results = jax.tree_util.treedef_tuple(parts)
        return jax.tree.unflatten(results, exported.call(*jax.tree.leaves(args)))

    return stored


def _shape_of(array: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(array.shape, jax.dtypes.canonicalize_dtype(array.dtype))


def _fingerprint(description: str, args: tuple[Any, ...]) -> str:
    facts = (
        description,
        [(str(path), _shape_of(leaf)) for path, leaf in jax.tree.leaves_with_path(args)],
        sorted((name, str(value)) for name, value in jax.config.values.items()),
        _describe_installation(),
    )
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


@cache
def _describe_installation() -> object:
    """An edit of podrace's source, as in a checkout, changes this."""
    sources = [
        (os.fspath(file), (status := file.stat()).st_size, status.st_mtime_ns)
        for file in sorted(_PACKAGE.rglob("*.py"))
    ]
    return sources, [library.__version__ for library in (jax, jaxlib, equinox, optax, np)]
