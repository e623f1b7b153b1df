"""Ends every process that a run started, even if the trainer itself is killed outright.

Such processes, and their own children, inherit a mark in their environment. The reaper is a tiny
process that waits for its pipe from the trainer to close, and then kills whatever bears the mark.
It runs this file by its path, so the file imports nothing of podrace.
"""

import contextlib
import os
import subprocess
import sys

_MARK = "PODRACE_OWNER"


class Reaper:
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

    def mark(self, family: str = "") -> dict[str, str]:
        """Return the variable to start processes with. A `family` can be ended by itself."""
        return {_MARK: f"{self._token}/{family}/"}

    def end(self, family: str) -> None:
        _kill_marked(f"{self._token}/{family}/")

    def close(self) -> None:
        _kill_marked(self._token)
        self._process.kill()
        self._process.communicate()


def _kill_marked(prefix: str) -> None:
    import psutil

    doomed = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.pid == os.getpid() or not process.environ().get(_MARK, "").startswith(
                prefix
            ):
                continue
            # Python's resource tracker serves the whole program, and exits with it.
            if "resource_tracker" not in " ".join(process.cmdline()):
                doomed += [process, *process.children(recursive=True)]
    for process in doomed:
        with contextlib.suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    import signal

    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sys.stdin.buffer.read()
    _kill_marked(sys.argv[1])
