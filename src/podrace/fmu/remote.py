"""An FMU in a process of its own, which also has a working folder of its own."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from podrace.core.child_processes import NO_CTRL_C, fate, kill_descendants
from podrace.core.environ import thread_limits
from podrace.core.spans import current_timer
from podrace.fmu import process_main
from podrace.fmu.folders import Folder
from podrace.fmu.simulation import FmuError, Result, Simulation, Wiring

_FORKS = sys.platform == "linux"
"""Windows cannot, and the libraries of macOS do not survive it."""


class Host:
    """A crash raises FmuError. A hang is for the caller's watchdog, which ends in `kill`."""

    def __init__(self, work: Path) -> None:
        self._work = work
        self._process: subprocess.Popen[bytes]
        self._start()

    def call(self, verb: Any, *args: Any) -> Any:
        process = self._process
        assert process.stdin is not None and process.stdout is not None
        self._busy = True
        try:
            process.stdin.write(pickle.dumps((verb, args)))
            process.stdin.flush()
            value, problem, cpu_s = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise FmuError(f"its process {_fate(process.wait())}.") from None
        self._busy = False
        current_timer().lend(cpu_s)
        if problem is not None:
            raise FmuError(problem)
        return value

    def renew(self) -> None:
        """Go on in a process that has never loaded the model."""
        if _FORKS and not self._busy:
            with contextlib.suppress(FmuError):
                self.call(process_main.RENEW)
                return
        self.close()
        self._start()

    def kill(self) -> None:
        if self._process.poll() is None:
            kill_descendants(self._process.pid)
            self._process.kill()

    def close(self) -> None:
        try:
            if not self._busy:
                with contextlib.suppress(FmuError, subprocess.TimeoutExpired):
                    self.call("close")
                    self._process.wait(5)
        finally:
            self._busy = True
            self.kill()
            self._process.wait()
            for pipe in filter(None, (self._process.stdin, self._process.stdout)):
                with contextlib.suppress(OSError):
                    pipe.close()

    def _start(self) -> None:
        paths = os.pathsep.join(str(Path(path).absolute()) for path in sys.path if path)
        self._busy = False
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", process_main.__name__, *[process_main.FORK] * _FORKS],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=self._work,
            env=os.environ | thread_limits() | {"PYTHONPATH": paths},
            creationflags=NO_CTRL_C,
        )


class Remote:
    """Stands for a Simulation. Nothing waits for the process before the first episode."""

    def __init__(self, wiring: Wiring, folder: Folder, reset: str) -> None:
        self._arguments = wiring, folder.model, reset == "reset"
        self._renews, self._loaded = reset == "process", False
        self._host = Host(folder.work)

    def begin(self, parameters: Mapping[str, float]) -> list[float]:
        if self._loaded and self._renews:
            self._host.renew()
        if self._renews or not self._loaded:
            self._host.call(Simulation, *self._arguments)
            self._loaded = True
        return self._host.call("begin", parameters)

    def step(self, inputs: Sequence[float]) -> Result:
        return self._host.call("step", inputs)

    def close(self) -> None:
        self._host.close()


def _fate(status: int) -> str:
    """A host whose copy was killed exits as a shell would."""
    return fate(128 - status if _FORKS and 128 < status < 128 + signal.NSIG else status)
