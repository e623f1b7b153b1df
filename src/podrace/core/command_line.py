"""The command line that the user's code sees in `sys.argv`. Workers start with the same one."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

_is_podrace_command = False


def mark_podrace_command() -> None:
    """Record that this process's arguments are podrace's own, and not a user's script's."""
    global _is_podrace_command
    _is_podrace_command = True


def is_podrace_command() -> bool:
    return _is_podrace_command


def own_arguments_hidden() -> AbstractContextManager[None]:
    """In a podrace command, keep a file that parses `sys.argv` from reading podrace's flags."""
    return command_line(sys.argv[:1]) if _is_podrace_command else nullcontext()


@contextmanager
def command_line(argv: list[str]) -> Iterator[None]:
    previous, sys.argv = sys.argv, argv
    try:
        yield
    finally:
        sys.argv = previous
