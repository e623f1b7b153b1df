"""Runs an FMU in its own process, which also has its own working folder."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, cast

from podrace.core.child_processes import NO_CTRL_C, describe_exit, kill_descendants
from podrace.core.environ import thread_limits
from podrace.core.spans import current_timer
from podrace.fmu import process_main
from podrace.fmu.folders import InstanceFolder
from podrace.fmu.printing import FmuLog
from podrace.fmu.simulation import FmuError, Simulation, SimulationSpec, StepResult
from podrace.workers import rpc

_FORKS = sys.platform == "linux"
"""Windows cannot fork, and the system libraries of macOS do not survive a fork."""


class FmuProcess(rpc.Client):
    """A process that runs an FMU.

    A crash raises `FmuError`. A hang is left to the caller's watchdog, which should call `kill`.
    """

    def __init__(self, working_folder: Path, log: FmuLog) -> None:
        self._log = log
        self._working_folder = working_folder
        super().__init__(self._start())

    def renew(self) -> None:
        """Go on in a process that has never loaded the model."""
        if _FORKS and not self.reply_pending:
            with contextlib.suppress(FmuError):
                self.call(process_main.RENEW)
                return
        self.close()
        self._transport = self._start()
        self.reply_pending = False

    def kill(self) -> None:
        if self._process.poll() is None:
            kill_descendants(self._process.pid)
            self._process.kill()

    def close(self) -> None:
        """Close the model if the process can still answer, and end the process."""
        try:
            if not self.reply_pending:
                with contextlib.suppress(FmuError, subprocess.TimeoutExpired):
                    self.call("close")
                    self._process.wait(5)
        finally:
            self.reply_pending = True  # Nothing more can be sent.
            self.kill()
            self._process.wait()
            for pipe in filter(None, (self._process.stdin, self._process.stdout)):
                with contextlib.suppress(OSError):
                    pipe.close()

    def _start(self) -> rpc.PickleStream:
        # With -u, the C library buffers no output either, so a crash loses nothing.
        command = [sys.executable, "-P", "-u", "-m", process_main.__name__]
        if _FORKS:
            command.append(process_main.FORK_FLAG)
        python_path = os.pathsep.join(str(Path(path).absolute()) for path in sys.path if path)
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log.file,
            cwd=self._working_folder,
            env=os.environ | thread_limits() | {"PYTHONPATH": python_path},
            creationflags=NO_CTRL_C,
        )
        return rpc.PickleStream(
            reader=cast(BinaryIO, self._process.stdout), writer=cast(BinaryIO, self._process.stdin)
        )

    def _handle_reply(self, reply: rpc.Reply) -> None:
        current_timer().add_outside_cpu(reply.finished_at - reply.started_at)
        if reply.error is not None:
            raise reply.error

    def _disconnect_error(self) -> FmuError:
        status = self._process.wait()
        if _FORKS and 128 < status < 128 + signal.NSIG:  # A signal killed the forked child.
            status = 128 - status
        return FmuError(f"its process {describe_exit(status)}.")


class RemoteSimulation:
    """A `Simulation` in an `FmuProcess`. Nothing waits for the process before the first episode."""

    def __init__(
        self, spec: SimulationSpec, folder: InstanceFolder, reset: str, log: FmuLog
    ) -> None:
        self._spec = spec
        self._model_folder = folder.model
        self._reset = reset
        self._loaded = False
        self._process = FmuProcess(folder.work, log)

    def begin(self, parameters: Mapping[str, float]) -> list[float]:
        if self._loaded and self._reset == "process":
            self._process.renew()
            self._load()
        elif not self._loaded:
            self._load()
        return self._process.call("begin", parameters)

    def step(self, inputs: Sequence[float], later_signals: Sequence[Sequence[float]]) -> StepResult:
        return self._process.call("step", inputs, later_signals)

    def sample(self) -> list[float]:
        return self._process.call("sample")

    def close(self) -> None:
        self._process.close()

    def _load(self) -> None:
        self._process.create(Simulation, self._spec, self._model_folder, self._reset == "reset")
        self._loaded = True
