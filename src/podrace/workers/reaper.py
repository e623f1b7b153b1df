"""Ends every process that a run started, even if the trainer itself is killed.

Such processes, and their children, inherit a mark in their environment. The reaper is a tiny
process that waits for its pipe from the trainer to close, and then kills every marked process.
It runs this file by its path, so this file imports nothing from podrace.
"""

import contextlib
import os
import subprocess
import sys

_MARK_VARIABLE = "PODRACE_OWNER"


class Reaper:
    """The trainer's handle on the reaper process."""

    def __init__(self) -> None:
        self._token = os.urandom(16).hex()
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__, self._token],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )

    def mark(self, group: str = "") -> dict[str, str]:
        """Return the variable to start processes with. A `group` can be killed separately."""
        return {_MARK_VARIABLE: f"{self._token}/{group}/"}

    def kill_group(self, group: str) -> None:
        """Kill the processes that were marked with this group."""
        _kill_marked(f"{self._token}/{group}/")

    def close(self) -> None:
        """Kill every marked process, and then the reaper."""
        _kill_marked(self._token)
        self._process.kill()
        self._process.communicate()


def _kill_marked(prefix: str) -> None:
    """Kill the other processes whose mark starts with `prefix`, and their descendants."""
    import psutil

    marked = []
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
    sys.stdin.buffer.read()
    _kill_marked(sys.argv[1])
