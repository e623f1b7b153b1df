"""The Ray actors. Each runs its work in a child process, so that it can report how that ended."""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from podrace.config.schema import LayoutConfig
from podrace.core.environ import THREAD_VARIABLES, environment
from podrace.core.errors import InputError, PodraceError
from podrace.core.heartbeat import Heartbeat
from podrace.distributed.code_bundle import BundleLocation, CodeBundle
from podrace.workers import rpc
from podrace.workers.process import WorkerProcess, stop_workers
from podrace.workers.reaper import Reaper

ValueOrError = tuple[Any, PodraceError | None]
"""An error is returned and not raised, because Ray would wrap it in a traceback of its own."""


def user_thread_variables() -> dict[str, str]:
    """Return the limits on threads that are set in this process, to pass on to an actor."""
    return {name: os.environ[name] for name in THREAD_VARIABLES if name in os.environ}


def podrace_version() -> str:
    return metadata.version("podrace")


class RayWorkerSupervisor:
    """A Ray actor that runs one worker process, under the same deadlines as a local worker."""

    def __init__(self) -> None:
        self._reaper = Reaper()
        self._scratch_folder = Path(tempfile.mkdtemp(prefix="podrace-"))
        self._worker: WorkerProcess | None = None
        self._call_lock = threading.Lock()

    def ping(self) -> None:
        """Answer, even while the worker is busy."""

    def open(
        self,
        trainer_version: str,
        name: str,
        layout: LayoutConfig,
        thread_variables: Mapping[str, str],
        code_bundle: CodeBundle,
        packed_spec: bytes,
    ) -> ValueOrError:
        """Unpack the user's code, start the worker, and have it make its envs."""
        if trainer_version != podrace_version():
            versions = f"podrace {podrace_version()}, and the trainer has {trainer_version}"
            return None, InputError(f"A node has {versions}. Install the same on every node.")
        _set_thread_variables(thread_variables)
        location = code_bundle.unpack(self._scratch_folder)
        if location.root is None:
            self._scratch_folder.rmdir()  # A node that is killed would leave it behind.
        self._worker = WorkerProcess(
            name, num_connections=1, idle_span="wait_weights", layout=layout, reaper=self._reaper
        )
        return self._call_worker(rpc.Create(_make_rollout_worker), location, packed_spec)

    def collect(self, outline: bytes, *weights: Any) -> ValueOrError:
        """Collect one round. Ray resolves only references that are arguments of their own."""
        return self._call_worker("collect", outline, weights)

    def failures(self) -> ValueOrError:
        return self._call_worker("failures")

    def close(self, grace_s: float) -> list[str]:
        """Close the envs and end the worker. Return the messages of any errors in closing."""
        try:
            if self._worker is None:
                return []
            self._worker.cancel()
            if not self._call_lock.acquire(timeout=grace_s):
                return []
            return stop_workers([self._worker], [], grace_s)
        finally:
            self._reaper.close()
            os.chdir(self._scratch_folder.parent)  # Windows cannot delete a working folder.
            shutil.rmtree(self._scratch_folder, ignore_errors=True)

    def _call_worker(self, target: rpc.Target, *args: Any) -> ValueOrError:
        assert self._worker is not None
        with self._call_lock:
            try:
                return self._worker.connections[0].call(target, *args), None
            except PodraceError as error:
                return None, error


class HostLauncher:
    """A Ray actor that runs one follower host."""

    def __init__(self) -> None:
        self._reaper = Reaper()

    def run(
        self, module: str, thread_variables: Mapping[str, str], launch_variables: Mapping[str, str]
    ) -> int:
        """Run `python -m module`, and return its exit status."""
        _set_thread_variables(thread_variables)
        with environment(self._reaper.mark()):
            command = [sys.executable, "-P", "-m", module]
            return subprocess.run(command, env=os.environ | dict(launch_variables)).returncode


def _set_thread_variables(variables: Mapping[str, str]) -> None:
    """Use the trainer's limits. Ray's own limit is removed, as it would look like the user's."""
    os.environ.pop("OMP_NUM_THREADS", None)
    os.environ.update(variables)


def _make_rollout_worker(heartbeat: Heartbeat, location: BundleLocation, packed_spec: bytes) -> Any:
    """This runs in the worker process, so that the actor itself never imports JAX."""
    from podrace.distributed.ray_cluster.remote_worker import RemoteRolloutWorker

    return RemoteRolloutWorker(heartbeat, location, packed_spec)
