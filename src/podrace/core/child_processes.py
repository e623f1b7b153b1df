"""Helpers to start and kill a child process, and to describe its exit, on every system."""

import contextlib
import os
import signal
import subprocess
import sys

import psutil

NO_CTRL_C = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)
"""The `creationflags` that stop a Windows console's Ctrl-C from reaching a child."""

_WINDOWS_CRASHES = {
    0xC0000005: "an access violation",
    0xC00000FD: "a stack overflow",
    0xC0000135: "a missing DLL",
    0xC0000409: "an abort",
}


def kill_descendants(pid: int) -> None:
    """Kill everything that a process has started.

    Call it before killing the process itself, because Windows cannot find them afterwards.
    """
    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                child.kill()


def kill_group(leader: int) -> None:
    """Kill a process group. This does nothing on Windows, which has none."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.killpg(leader, signal.SIGKILL)


def describe_exit(status: int) -> str:
    """Say how a process ended. A signal gives a negative status, and a Windows crash a huge one."""
    if status < 0:
        name = next((known.name for known in signal.Signals if known == -status), -status)
        return f"was killed by signal {name}"
    if status >= 0xC0000000:
        return f"crashed with {_WINDOWS_CRASHES.get(status, 'an exception')} (0x{status:X})"
    return f"exited with status {status}"
