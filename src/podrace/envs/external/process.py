"""One simulator's process: its port, its launch, its log, its deadline and its end."""

import contextlib
import os
import subprocess
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol

import psutil

from podrace.core.child_processes import NO_CTRL_C, describe_exit, kill_descendants, kill_group
from podrace.core.errors import EnvError, InputError
from podrace.envs.external.ports import Address, free_address

_POLL_S = 0.1
_QUIT_REQUEST_S = 1.0
_EXIT_S = 10.0
_PORT_ATTEMPTS = 20
_LOG_TAIL_BYTES = 1500


class SimulatorLost(EnvError):
    """The simulator crashed, quit or stopped answering. A new process might work."""


class SimulatorQuit(SimulatorLost):
    """The simulator said that it was quitting."""


class LaunchSettings(NamedTuple):
    """How a run's simulators are started."""

    executable: Path | None
    """None means that nothing is launched: the user starts the simulator from its editor."""
    editor_port: int
    base_port: int | None
    """The port of the run's first process. The others follow it. None finds free ports."""
    timeout_s: float
    """The longest wait for a process to connect, and for each of its messages."""
    log_folder: str | None = None
    """None means a temporary folder."""
    show_output: bool = False


class Server(Protocol):
    """The trainer's end of the connection to one simulator."""

    def receive(self, timeout_s: float) -> bytes | None:
        """Return the next message, or None if none arrives in time."""
        ...

    def send(self, message: bytes) -> None: ...

    def request_quit(self, timeout_s: float) -> bool:
        """Tell the simulator to quit. Return whether it could be told in time."""
        ...

    def close(self) -> None:
        """Stop listening. This may be called more than once."""
        ...


class SimulatorProcess(ABC):
    """One simulator, which is either launched here or run by the user in its editor."""

    editor_prompt: str
    """Tells the user how to connect from the editor."""
    port_advice: str
    """Tells the user what to do about a port that is in use."""
    log_name = "Player"
    """Its log is a file with this name and its index."""
    prints_its_log = False
    """Whether its log is what it prints. Otherwise it writes the file itself."""
    needs_seed_to_launch = False
    """Whether the seed is an argument. If `start` finds no `seed`, call `launch` once it is set."""

    def __init__(self, name: str, index: int, settings: LaunchSettings) -> None:
        """`name` begins its error messages. `index` is that of its env in the whole run."""
        self.name = name
        self.index = index
        self.settings = settings
        self.seed: int | None = None
        """The seed that it was given. `ExternalEnvs` derives a replacement's seed from it."""
        self._process: psutil.Popen | None = None
        self._log: Path | None = None
        self._temporary_files = contextlib.ExitStack()
        self._quit_requested = False

    @abstractmethod
    def _listen(self, address: Address) -> Server:
        """Start a server. Raise OSError if another program took the port in the meantime."""

    @abstractmethod
    def _arguments(self, port: int, log: Path) -> list[str]:
        """Return the arguments that make the executable connect to `port` and write to `log`."""

    @abstractmethod
    def _decode(self, data: bytes) -> Any:
        """Parse a message. Raise SimulatorQuit if it says that the simulator is quitting."""

    @abstractmethod
    def _describe_timeout(self) -> str:
        """Return what follows the name when no message came in time: "did not answer"."""

    def start(self, on_wait: Callable[[], None]) -> None:
        """Listen and launch, without waiting. Later waits call `on_wait` often; it may raise."""
        self._on_wait = on_wait
        self._server, self._port = self._open_server()
        if self.seed is not None or not self.needs_seed_to_launch:
            self.launch()

    def launch(self) -> None:
        """Start the executable, or ask the user to start the simulator from its editor."""
        try:
            if self.settings.executable is None:
                print(f"Listening on port {self._port}. {self.editor_prompt}", file=sys.stderr)
            else:
                self._launch(self.settings.executable, self._port)
        except BaseException:
            self.close()
            raise

    def receive(self) -> Any:
        """Wait for the next message, and return it parsed. Raise SimulatorLost if none comes."""
        polls = 0  # Counting polls, not seconds, keeps a suspended machine from looking hung.
        while (data := self._server.receive(_POLL_S)) is None:
            self._on_wait()
            polls += 1
            if self._process is not None and (status := self._process.poll()) is not None:
                raise self._lost(describe_exit(status))
            if polls * _POLL_S >= self.settings.timeout_s:
                raise self._lost(self._describe_timeout())
        return self._decode(data)

    def cpu_s(self) -> float:
        """Return the CPU time that the process has used, or 0 if that is unknown."""
        if self._process is not None:
            with contextlib.suppress(psutil.Error):
                times = self._process.cpu_times()
                return times.user + times.system
        return 0.0

    def request_quit(self) -> None:
        """Tell the simulator to quit. `close` then waits for that before it kills anything."""
        if not self._quit_requested:
            is_alive = self._process is None or self._process.poll() is None
            self._quit_requested = is_alive and self._server.request_quit(_QUIT_REQUEST_S)

    def close(self) -> None:
        """End the process and its children, and free the port. This may be called again."""
        process, self._process = self._process, None
        try:
            if process is not None and self._quit_requested:
                with contextlib.suppress(psutil.TimeoutExpired):
                    process.wait(min(_EXIT_S, self.settings.timeout_s))
        finally:
            if process is not None and process.poll() is None:
                kill_descendants(process.pid)
                kill_group(process.pid)
                with contextlib.suppress(psutil.Error):
                    process.kill()
                process.wait()
            self._server.close()
            self._quit_requested = True
            self._temporary_files.close()

    def _open_server(self) -> tuple[Server, int]:
        settings = self.settings
        if settings.executable is None:
            port: int | None = settings.editor_port
        else:
            port = settings.base_port + self.index if settings.base_port else None
        for _ in range(1 if port else _PORT_ATTEMPTS):
            try:
                address = free_address(port)
                return self._listen(address), address.port
            except OSError as error:
                problem = error.strerror
        raise InputError(f"Port {port} cannot be listened on: {problem}. {self.port_advice}")

    def _launch(self, executable: Path, port: int) -> None:
        folder = self.settings.log_folder or self._temporary_files.enter_context(
            tempfile.TemporaryDirectory(prefix="podrace-", ignore_cleanup_errors=True)
        )
        self._log = Path(folder).absolute() / f"{self.log_name}-{self.index}.log"
        output: IO[bytes] | int | None = None if self.settings.show_output else subprocess.DEVNULL
        try:
            self._log.parent.mkdir(parents=True, exist_ok=True)
            if self.prints_its_log and not self.settings.show_output:
                output = self._temporary_files.enter_context(self._log.open("ab"))
            self._process = psutil.Popen(
                [executable, *self._arguments(port, self._log)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                creationflags=NO_CTRL_C,
            )
        except OSError as error:
            raise InputError(f"{executable} cannot be started: {error}.") from None

    def _has_crashed(self) -> bool:
        """Wait briefly for the process to end, and return whether a signal or a crash ended it.

        A script that wraps it reports a signal as a status above 128, and so does Windows a crash.
        """
        if self._process is not None:
            with contextlib.suppress(psutil.TimeoutExpired):
                return not 0 <= (self._process.wait(1.0) or 0) <= 128
        return False

    def _describe_disconnection(self) -> str:
        """Wait briefly for the process to end, and return what follows its name in the error."""
        if self._process is not None:
            with contextlib.suppress(psutil.TimeoutExpired):
                return describe_exit(self._process.wait(1.0) or 0)
        return "closed its connection"

    def _lost(self, what_happened: str) -> SimulatorLost:
        message = f"{self.name} {what_happened}."
        if tail := self._log_tail():
            message += f"\nIts log ends:\n{tail}"
        return SimulatorLost(message)

    def _log_tail(self) -> str:
        if self._log is not None:
            with contextlib.suppress(OSError), self._log.open("rb") as log:
                log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
                return log.read().decode(errors="replace").strip()
        return ""
