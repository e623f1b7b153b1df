"""Sets up a command's process: its output streams, its warnings and its exit status."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from podrace.core.command_line import mark_podrace_command
from podrace.core.errors import InputError, PodraceError
from podrace.core.process import collect_garbage_rarely, exiting_despite_threads


def _format_warning(message: Any, category: type[Warning], *args: Any, **kwargs: Any) -> str:
    return f"Warning: {message}\n"


@contextmanager
def command_process() -> Iterator[None]:
    """Prepare the process for a command, and turn a PodraceError into its message and an exit.

    The status is 2 for bad input and 1 for other errors. Any other exception keeps its traceback.
    """
    collect_garbage_rarely()
    mark_podrace_command()
    warnings.formatwarning = _format_warning
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    with exiting_despite_threads():
        try:
            yield
        except PodraceError as error:
            print(f"Error: {error}", file=sys.stderr)
            sys.exit(2 if isinstance(error, InputError) else 1)


@contextmanager
def only_json_on_stdout(enabled: bool) -> Iterator[None]:
    """Send all that an env prints to stderr, whether it comes from Python, C or a worker."""
    if not enabled:
        yield
        return
    sys.stdout.flush()
    stdout_fd = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout_fd, 1)
        os.close(stdout_fd)
