"""What each command does to its own process."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from podrace.core.errors import InputError, PodraceError
from podrace.core.process import collect_garbage_rarely


def _format_warning(message: Any, category: type[Warning], *place: Any, **more: Any) -> str:
    return f"Warning: {message}\n"


@contextmanager
def as_a_command() -> Iterator[None]:
    """An error of podrace's own ends the process with its message, and no traceback."""
    collect_garbage_rarely()
    warnings.formatwarning = _format_warning
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        yield
    except PodraceError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
