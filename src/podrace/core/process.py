"""Changes that a run makes to the settings of the whole process."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

_OPEN_FILES = 10_240
"""The highest limit that every version of macOS allows."""


def collect_garbage_rarely() -> None:
    """Make garbage collection rare, and skip it at exit.

    Importing JAX makes a million long-lived objects, and examining them costs half a second.
    """
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


@contextmanager
def open_file_limit_raised() -> Iterator[None]:
    """Raise the limit on open files inside the block.

    macOS allows 256 by default, and each worker, Unity player or FMU needs several.
    """
    with ExitStack() as stack:
        if sys.platform != "win32":
            import resource

            soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
            wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
            if 0 <= soft < wanted:
                with suppress(OSError, ValueError):
                    resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                    stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        yield
