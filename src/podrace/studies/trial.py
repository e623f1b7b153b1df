"""One run of a study, in its own process, so that every run pays the same to start and compile.

The process reads its settings from standard input, and stops when that closes. So it cannot outlive
the study, however the study ends.
"""

import contextlib
import math
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import cloudpickle

from podrace.config.layers import Layer
from podrace.core.child_processes import NO_CTRL_C, describe_exit
from podrace.core.command_line import own_arguments_hidden
from podrace.core.errors import InputError, PodraceError
from podrace.core.process import collect_garbage_rarely, exiting_despite_threads
from podrace.core.user_files import stop_script_import
from podrace.core.working_folder import starting_folder, working_folder_restored
from podrace.runs import logs

_GRACE_S = 30.0
_POLL_S = 0.2
_INPUT_ERROR_STATUS = 2
_MAIN_SCRIPT = "from podrace.studies.trial import main; main()"
_VARIABLES = {"JAX_ENABLE_COMPILATION_CACHE": "false", "PYTHONIOENCODING": "utf-8:backslashreplace"}


@contextlib.contextmanager
def running_study() -> Iterator[None]:
    """Enclose a study, which imports some of the user's code to check its settings."""
    stop_script_import()
    with working_folder_restored(), own_arguments_hidden():
        yield


def pickle_settings(settings: Any) -> bytes:
    """Pickle settings, which may hold the user's lambdas and classes."""
    try:
        return cloudpickle.dumps(settings)
    except Exception as error:
        raise InputError(f"The settings cannot be sent to another process: {error}") from None


class TrialProcess(contextlib.ExitStack):
    """A training process. It starts at once, and is stopped when the `with` block ends."""

    def __init__(self, layers: Sequence[Layer], path: Path) -> None:
        super().__init__()
        self._path = path
        # The settings are pickled apart, because the process needs sys.path to unpickle them.
        payload = pickle.dumps((sys.path, sys.argv, pickle_settings((layers, path))))
        self._stderr = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-c", _MAIN_SCRIPT],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=self._stderr,
            env=os.environ | _VARIABLES,
            cwd=starting_folder(),
            start_new_session=True,
            creationflags=NO_CTRL_C,
        )
        self.callback(self._stop)
        assert self._process.stdin is not None
        self._stdin = self._process.stdin
        with contextlib.suppress(OSError):  # If it has already died, `failure` says why.
            self._stdin.write(payload)
            self._stdin.flush()

    @property
    def metrics(self) -> list[dict[str, Any]]:
        return logs.read_rows(self._path / logs.METRICS)

    def wait(self, seconds: float = math.inf) -> bool:
        """Wait for at most `seconds`, and return whether the process has ended."""
        deadline = time.monotonic() + seconds
        while self._process.poll() is None and (remaining_s := deadline - time.monotonic()) > 0:
            # Windows delivers no Ctrl-C during a wait.
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(min(remaining_s, _POLL_S))
        return self._process.returncode is not None

    def failure(self) -> PodraceError | None:
        """Return the error that the process ended with, if it did."""
        status = self._process.returncode
        if not status:
            return None
        self._stderr.seek(0)
        message = self._stderr.read()[-4000:].decode(errors="replace").strip()
        error_type = InputError if status == _INPUT_ERROR_STATUS else PodraceError
        return error_type(message or f"The run {describe_exit(status)}.")

    def _stop(self) -> None:
        with contextlib.suppress(OSError):
            self._stdin.close()
        try:
            self.wait(_GRACE_S)
        finally:
            self._process.kill()
            self._process.wait()


@exiting_despite_threads()
def main() -> None:
    """Train with the settings on standard input. This runs in the trial's process."""
    collect_garbage_rarely()
    from podrace.training.display import Silent
    from podrace.training.launch import start_run

    sys.path[:], sys.argv[:], payload = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_stop_when_closed, args=[_take_input()], daemon=True).start()
    layers, path = pickle.loads(payload)
    try:
        start_run(layers, path, init_from=None, callback=None, display=Silent())
    except PodraceError as error:
        print(error, file=sys.stderr)
        sys.exit(_INPUT_ERROR_STATUS if isinstance(error, InputError) else 1)


def _take_input() -> int:
    """Move standard input to another descriptor, and return that.

    On Windows, a read that waits on standard input blocks every new process that inherits it, and
    the loading of some libraries (CPython issue 78961).
    """
    descriptor = os.dup(0)
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return descriptor


def _stop_when_closed(descriptor: int) -> None:
    os.read(descriptor, 1)
    if sys.platform == "win32":  # There, `os.kill` would end the process before it had saved.
        signal.raise_signal(signal.SIGTERM)
    else:
        os.kill(os.getpid(), signal.SIGTERM)
