"""The Ray actors. Each keeps its work in a process of its own, so it can tell how that ended."""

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
from podrace.distributed.code_bundle import CodeBundle
from podrace.workers.process import Worker, stop_workers
from podrace.workers.reaper import Reaper

Answer = tuple[Any, PodraceError | None]
"""An error travels as a value, or Ray would wrap it in a traceback of its own."""


def thread_settings() -> dict[str, str]:
    return {name: os.environ[name] for name in THREAD_VARIABLES if name in os.environ}


def own_version() -> str:
    return metadata.version("podrace")


def _adopt(threads: Mapping[str, str]) -> None:
    """Ray's own limit on threads would pass for a choice of the user's."""
    os.environ.pop("OMP_NUM_THREADS", None)
    os.environ.update(threads)


def _move_in(heartbeat: Heartbeat, *arguments: Any) -> Any:
    from podrace.distributed.ray_cluster.remote_worker import RemoteRolloutWorker

    return RemoteRolloutWorker(heartbeat, *arguments)


class RayWorkerSupervisor:
    """Hosts one worker, under the deadlines that a local one has."""

    def __init__(self) -> None:
        self._reaper, self._folder = Reaper(), Path(tempfile.mkdtemp(prefix="podrace-"))
        self._workers: list[Worker] = []
        self._busy = threading.Lock()

    def ping(self) -> None:
        """Answer, even while the worker is busy."""

    def open(
        self,
        version: str,
        name: str,
        layout: LayoutConfig,
        threads: Mapping[str, str],
        code_bundle: CodeBundle,
        orders: bytes,
    ) -> Answer:
        if version != own_version():
            theirs = f"podrace {own_version()}, and the trainer has {version}"
            return None, InputError(f"A node has {theirs}. Install the same on every node.")
        _adopt(threads)
        if (home := code_bundle.unpack(self._folder)).root is None:
            self._folder.rmdir()  # Or a node that is killed would leave it behind.
        self._workers.append(Worker(name, 1, "wait_weights", layout, self._reaper))
        return self._call(_move_in, home, orders)

    def harvest(self, outline: bytes, *pieces: Any) -> Answer:
        return self._call("harvest", outline, pieces)

    def failures(self) -> Answer:
        return self._call("failures")

    def close(self, grace_s: float) -> list[str]:
        """Returns what went wrong in closing the envs."""
        try:
            for worker in self._workers:
                worker.cancel()
            if self._busy.acquire(timeout=grace_s):
                return stop_workers(self._workers, [], grace_s)
            return []
        finally:
            self._reaper.close()
            os.chdir(self._folder.parent)  # Windows keeps a folder that a process is in.
            shutil.rmtree(self._folder, ignore_errors=True)

    def _call(self, *request: Any) -> Answer:
        with self._busy:
            try:
                return self._workers[0].connections[0].call(*request), None
            except PodraceError as error:
                return None, error


class HostLauncher:
    """Runs one more learner host."""

    def __init__(self) -> None:
        self._reaper = Reaper()

    def run(self, module: str, threads: Mapping[str, str], variables: Mapping[str, str]) -> int:
        _adopt(threads)
        with environment(self._reaper.mark()):
            command = [sys.executable, "-P", "-m", module]
            return subprocess.run(command, env=os.environ | dict(variables)).returncode
