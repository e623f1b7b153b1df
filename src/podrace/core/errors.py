"""The errors that podrace raises on purpose, and helpers for writing their messages.

Each message says where the problem is and, if possible, how to fix it.
"""

import difflib
import importlib
import shlex
import subprocess
import sys
from collections.abc import Iterable
from types import ModuleType


class PodraceError(Exception):
    """A failure that its message fully explains, so that no traceback is needed."""


class InputError(PodraceError, ValueError):
    """A setting, file or argument is wrong. Nothing was changed."""

    def _render_traceback_(self) -> list[str]:
        """Return what IPython shows instead of a traceback through podrace's own code."""
        return [f"InputError: {self}"]


class EnvError(PodraceError):
    """An env raised an exception, crashed, hung or returned invalid data."""


class EnvStopped(EnvError):
    """The user stopped a simulator that they had started themselves."""


class BadData(EnvError):
    """An env returned invalid data. A restart would not fix that."""


class WorkerLost(EnvError):
    """A worker process crashed, exited or hung."""


class OutOfRestarts(EnvError):
    """There were more failures than `faults.max_restarts` allows."""


class HostLost(PodraceError):
    """Another learner host failed or is gone. This host keeps the weights of its last update."""


class NonFiniteError(PodraceError):
    """A NaN or an infinity appeared. It was caught before it reached a weight, statistic or env."""


class ContractError(ValueError):
    """A value does not fit its space. The code that catches this adds the env and the step."""


def suggest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """Return " Did you mean ...?" for the nearest known word, or nothing if none is near."""
    by_lower_case = {option.lower(): option for option in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=cutoff)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""


def shell_quote(path: object) -> str:
    """Quote a path for a command that the user will paste into a shell."""
    text = str(path)
    return subprocess.list2cmdline([text]) if sys.platform == "win32" else shlex.quote(text)


def install_hint(extra: str) -> str:
    """Return the command that installs one of podrace's extras.

    It works however podrace was installed: pip sees that it is there, and fetches only the extra.
    """
    return f'Run: {shell_quote(sys.executable)} -m pip install "podrace[{extra}]"'


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or raise an InputError that says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f"This needs the {extra} extra ({error}). {install_hint(extra)}") from None


def format_bytes(size: float) -> str:
    """Return a size in decimal units, such as "1.5 MB"."""
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"
