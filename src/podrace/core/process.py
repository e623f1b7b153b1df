"""Settings of this whole process that a run needs changed."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

_OPEN_FILES = 10_240
"""The most that every macOS grants."""


def collect_garbage_rarely() -> None:
    """Importing JAX makes a million lasting objects, and looking them over costs half a second."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


@contextmanager
def many_open_files() -> Iterator[None]:
    """macOS allows 256 by default, and each worker, player or FMU takes several."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            import resource

            soft, hard = before = resource.getrlimit(resource.RLIMIT_NOFILE)
            wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
            if 0 <= soft < wanted:
                with suppress(OSError, ValueError):
                    resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                    stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, before)
        yield
