"""Ends every process that a run started, even if the trainer itself is killed.

Such processes, and their children, inherit a mark in their environment. The reaper is a tiny
process that waits for its pipe from the trainer to close, and then kills every marked process.
A process that the trainer forks shows the environment that the trainer started with, so it sends
its id down the pipe instead.

The reaper runs this file by its path, so this file imports nothing from podrace.
"""

import contextlib
import os
import select
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

_MARK_VARIABLE = "PODRACE_OWNER"
_END = b"end"
_POLL_S = 0.1
_open_reapers: dict[str, "Reaper"] = {}


class Reaper:
    """The trainer's handle on the reaper process."""

    def __init__(self) -> None:
        self._token = os.urandom(16).hex()
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__, self._token, str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self.has_forks = False
        _open_reapers[self._token] = self

    def mark(self, group: str = "") -> dict[str, str]:
        """Return the variable to start processes with. A `group` can be killed separately."""
        return {_MARK_VARIABLE: f"{self._token}/{group}/"}

    def kill_group(self, group: str) -> None:
        """Kill the processes that were marked with this group."""
        _kill_marked(f"{self._token}/{group}/")

    def close(self) -> None:
        """Kill every marked process, and then the reaper."""
        _open_reapers.pop(self._token, None)
        if self.has_forks:
            with contextlib.suppress(OSError, ValueError, subprocess.TimeoutExpired):
                self.send(_END)
                self._process.wait(10.0)
        _kill_marked(self._token)
        self._process.kill()
        self._process.communicate()

    def send(self, word: bytes) -> None:
        assert self._process.stdin is not None
        os.write(self._process.stdin.fileno(), word + b"\n")


def _marking_reaper() -> Reaper | None:
    """Return this process's reaper if its mark is set, as it is while an env's code runs."""
    return _open_reapers.get(os.environ.get(_MARK_VARIABLE, "").partition("/")[0])


def _before_fork() -> None:
    if reaper := _marking_reaper():
        reaper.has_forks = True


def _in_fork() -> None:
    if reaper := _marking_reaper():
        with contextlib.suppress(OSError, ValueError):
            reaper.send(b"%d" % os.getpid())


def _wait_for_end(trainer_pid: int) -> list[Any]:
    """Wait until the run or the trainer ends, and return the forks that are known.

    Forks keep the pipe open, so its end is not enough to tell.
    """
    if sys.platform == "win32":
        sys.stdin.buffer.read()
        return []
    forks: list[Any] = []
    has_ended = False
    while True:
        has_ended |= os.getppid() != trainer_pid
        if not select.select([0], [], [], 0.0 if has_ended else _POLL_S)[0]:
            if has_ended:
                return forks
            continue
        words = os.read(0, 2**20).split()
        if not words:
            return forks
        import psutil

        has_ended |= _END in words
        forks = [fork for fork in forks if fork.is_running()]
        for word in filter(bytes.isdigit, words):
            with contextlib.suppress(psutil.Error):
                forks.append(psutil.Process(int(word)))  # It notices if the id is reused.


def _kill_marked(prefix: str, forks: Sequence[Any] = ()) -> None:
    """Kill the `forks`, other processes whose mark starts with `prefix`, and their descendants."""
    import psutil

    marked = []
    for fork in forks:
        with contextlib.suppress(psutil.Error):
            marked += [fork, *fork.children(recursive=True)]
    for process in psutil.process_iter():
        if process.pid == os.getpid():
            continue
        with contextlib.suppress(psutil.Error, OSError):
            if not process.environ().get(_MARK_VARIABLE, "").startswith(prefix):
                continue
            # Python's resource tracker serves the whole program, and exits with it.
            if "resource_tracker" not in " ".join(process.cmdline()):
                marked += [process, *process.children(recursive=True)]
    for process in marked:
        with contextlib.suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    import signal

    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    _kill_marked(sys.argv[1], _wait_for_end(int(sys.argv[2])))
elif sys.platform != "win32":
    os.register_at_fork(before=_before_fork, after_in_child=_in_fork)
