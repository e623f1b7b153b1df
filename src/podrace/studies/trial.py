"""One run of a study, in a process of its own, so that each pays the same to start and compile.

The process gets its settings on standard input, and stops when that closes. So it cannot outlive
the study, however that ends.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cloudpickle

from podrace.config.layers import Layer
from podrace.core.errors import InputError, PodraceError
from podrace.core.process import collect_garbage_rarely
from podrace.runs import logs

_GRACE_S = 30.0
_BAD_INPUT = 2
_TRAIN = "from podrace.studies.trial import train_as_told; train_as_told()"


def pack(settings: Any) -> bytes:
    try:
        return cloudpickle.dumps(settings)
    except Exception as error:
        raise InputError(f"The settings cannot be sent to another process: {error}") from None


class Trial(contextlib.ExitStack):
    def __init__(self, layers: Sequence[Layer], path: Path) -> None:
        super().__init__()
        self._path = path
        orders = pickle.dumps((sys.path, pack((layers, path))))
        self._errors = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-c", _TRAIN],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=self._errors,
            env=os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"},
            start_new_session=True,
        )
        self.callback(self._stop)
        assert self._process.stdin is not None
        self._input = self._process.stdin
        with contextlib.suppress(OSError):
            self._input.write(orders)
            self._input.flush()

    @property
    def metrics(self) -> list[dict[str, Any]]:
        return logs.read_rows(self._path / logs.METRICS)

    def wait(self, seconds: float | None = None) -> bool:
        """Return whether it has ended."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        return self._process.returncode is not None

    def failure(self) -> PodraceError | None:
        status = self._process.returncode
        if not status:
            return None
        self._errors.seek(0)
        said = self._errors.read()[-4000:].decode(errors="replace").strip()
        return (InputError if status == _BAD_INPUT else PodraceError)(said or f"Exit {status}.")

    def _stop(self) -> None:
        with contextlib.suppress(OSError):
            self._input.close()
        try:
            self.wait(_GRACE_S)
        finally:
            self._process.kill()
            self._process.wait()


def train_as_told() -> None:
    collect_garbage_rarely()
    from podrace.training.display import Silent
    from podrace.training.launch import start_run

    def stop_when_input_closes() -> None:
        os.read(sys.stdin.fileno(), 1)
        os.kill(os.getpid(), signal.SIGTERM)

    sys.path[:], orders = pickle.load(sys.stdin.buffer)
    threading.Thread(target=stop_when_input_closes, daemon=True).start()
    layers, path = pickle.loads(orders)
    try:
        start_run(layers, path, None, None, Silent())
    except PodraceError as error:
        print(error, file=sys.stderr)
        sys.exit(_BAD_INPUT if isinstance(error, InputError) else 1)
