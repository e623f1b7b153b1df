"""The errors that podrace raises on purpose. Each message names a place and, if it can, a fix."""

import difflib
import importlib
import shlex
import subprocess
import sys
from collections.abc import Iterable
from types import ModuleType


class PodraceError(Exception):
    """A failure whose message is all the user needs."""


class InputError(PodraceError, ValueError):
    """A setting, file or argument is wrong. Nothing was changed."""

    def _render_traceback_(self) -> list[str]:
        """A notebook shows this in place of podrace's own frames."""
        return [f"InputError: {self}"]


class EnvError(PodraceError):
    """An env raised, crashed, hung or broke its contract."""


class EnvStopped(EnvError):
    """The user stopped a simulator that they had started themselves."""


class BadData(EnvError):
    """An env broke its contract, which a restart would not cure."""


class WorkerLost(EnvError):
    """A worker process crashed, exited or hung."""


class OutOfRestarts(EnvError):
    """One failure more than `faults.max_restarts` allows."""


class HostLost(PodraceError):
    """Another learner host failed or is gone. This one's weights are those of its last update."""


class NonFiniteError(PodraceError):
    """A NaN or an infinity appeared. It reached no weight, statistic or env."""


class ContractError(ValueError):
    """A value does not fit its space. Whoever catches this knows the env and the step."""


def suggest(word: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" for the nearest known word, or nothing if none is near."""
    by_lower_case = {option.lower(): option for option in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.6)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""


def as_argument(path: object) -> str:
    """Quote a path for a command that the user is to paste."""
    text = str(path)
    return subprocess.list2cmdline([text]) if sys.platform == "win32" else shlex.quote(text)


def install_hint(extra: str) -> str:
    """pip finds podrace itself installed, however that was done, and fetches only the extra."""
    return f'Run: {as_argument(sys.executable)} -m pip install "podrace[{extra}]"'


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f"This needs the {extra} extra ({error}). {install_hint(extra)}") from None


def format_bytes(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"
