"""Changes that a run makes to the settings of the whole process."""

import atexit
import gc
import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

_OPEN_FILES = 10_240
"""The highest limit that every version of macOS allows."""
_THREAD_GRACE_S = 1.0


def collect_garbage_rarely() -> None:
    """Make garbage collection rare, and skip it at exit.

    Importing JAX makes a million long-lived objects, and examining them costs half a second.
    """
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


@contextmanager
def exiting_despite_threads() -> Iterator[None]:
    """Enclose a whole program, so that it ends even if an env has left a thread running.

    Python would wait for ever for a thread that is not a daemon.
    """
    earlier = set(threading.enumerate())
    try:
        yield
    except BaseException as error:
        _exit_if_threads_remain(earlier, error)
        raise
    _exit_if_threads_remain(earlier, SystemExit(0))


def _exit_if_threads_remain(earlier: set[threading.Thread], ending: BaseException) -> None:
    threads = [thread for thread in set(threading.enumerate()) - earlier if not thread.daemon]
    deadline = time.monotonic() + _THREAD_GRACE_S
    for thread in threads:
        # JAX crashes if it is shut down while it compiles.
        thread.join(None if thread.name == "compiler" else max(0.0, deadline - time.monotonic()))
    if not any(thread.is_alive() for thread in threads):
        return
    status = 130 if isinstance(ending, KeyboardInterrupt) else 1
    try:
        if isinstance(ending, SystemExit) and not isinstance(ending.code, str):
            status = ending.code or 0
        else:
            traceback.print_exception(ending)
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)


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
