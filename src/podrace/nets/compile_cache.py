"""The folder in which JAX keeps compiled programs between runs, and the limit on its size.

JAX's own limit is not used. It reads a file for every entry at each write, under one lock for all
processes. And one entry without that file, as a killed process leaves, makes every write fail.
"""

import atexit
import os
import warnings
from contextlib import suppress
from pathlib import Path

import jax

from podrace.core.cache_folder import cache_folder

MAX_CACHE_BYTES = 10**9


def enable_compile_cache() -> None:
    """Keep executables between runs, unless the user has set up JAX's cache in their own way."""
    if getattr(jax.config, "jax_compilation_cache_dir", None) is not None:
        return
    if (folder := cache_folder()) is None:
        return
    max_bytes = getattr(jax.config, "jax_compilation_cache_max_size", -1)
    if max_bytes < 0:
        max_bytes = MAX_CACHE_BYTES
    else:
        jax.config.update("jax_compilation_cache_max_size", -1)
    trim(folder, max_bytes)
    atexit.register(trim, folder, max_bytes)
    jax.config.update("jax_compilation_cache_dir", os.fspath(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # Another process may be writing or deleting the entry that this one reads. It then compiles
    # for itself, and nothing is wrong.
    warnings.filterwarnings("ignore", "Error reading persistent compilation cache entry")


def trim(folder: Path, max_bytes: int) -> None:
    """Delete the entries that were used longest ago. Several processes may do this at once."""
    entries = []
    for path in [*folder.glob("*-cache"), *folder.glob("kernels-*")]:
        with suppress(OSError):
            status = path.stat()
            entries.append((max(status.st_atime, status.st_mtime), status.st_size, path))
    total_bytes = 0
    for _, size, path in sorted(entries, reverse=True):
        total_bytes += size
        if total_bytes > max_bytes:
            with suppress(OSError):
                path.unlink()
