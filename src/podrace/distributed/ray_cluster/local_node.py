"""A Ray node on this machine that only this machine can reach, and that contacts no other.

A helper process runs this module. It starts Ray's processes, prints the cluster's address, and
kills them when its stdin closes.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import IO

import psutil

from podrace.core.child_processes import NO_CTRL_C
from podrace.core.errors import InputError, PodraceError
from podrace.core.machine import available_memory
from podrace.distributed.ray_cluster.private_api import LOOPBACK_VARIABLES, start_loopback_node

_RAY_WORKER_VARIABLES = {
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_worker_niceness": "0",
}


class LocalNode:
    """A Ray node on loopback. It ends when it is closed, or when this process ends."""

    def __init__(self, cpus: int, head_address: str | None = None) -> None:
        """Start the head of a new cluster, or a node that joins the one at `head_address`."""
        python_path = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        with tempfile.TemporaryFile() as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(cpus), head_address or ""],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | LOOPBACK_VARIABLES | _RAY_WORKER_VARIABLES | python_path,
                start_new_session=True,
                creationflags=NO_CTRL_C,
            )
            try:
                self.address = self._read_address(log)
            except BaseException:
                self.close()
                raise

    def processes(self) -> list[psutil.Process]:
        """Return Ray's own processes, and all that they have started."""
        return psutil.Process(self._process.pid).children(recursive=True)

    def close(self) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.communicate(timeout=60)
        self._process.kill()

    def _read_address(self, log: IO[bytes]) -> str:
        assert self._process.stdout is not None
        if address := self._process.stdout.readline().decode().strip():
            return address
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(60)  # It writes the reason only after it has closed its stdout.
        log.seek(0)
        log_tail = log.read().decode(errors="replace")[-2000:]
        raise PodraceError(f"Ray did not start on this machine:\n\n{log_tail}")


def _run_node(cpus: int, head_address: str | None) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    folder = _make_ray_folder()
    address_pipe = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever Ray prints goes to the log.
    try:
        object_store_bytes = max(100 << 20, min(2 << 30, available_memory() // 8))
        address = start_loopback_node(cpus, object_store_bytes, folder, head_address)
        print(address, file=address_pipe, flush=True)
        sys.stdin.buffer.read()
    except InputError as error:
        raise SystemExit(str(error)) from None
    finally:
        children = psutil.Process().children(recursive=True)
        for process in children:
            with contextlib.suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(children, timeout=0.5)
        shutil.rmtree(folder, ignore_errors=True)


def _make_ray_folder() -> str:
    """Ray's sockets go in this folder, and a socket's path may have only about 100 bytes."""
    use_tmp = len(tempfile.gettempdir()) >= 20 and os.name != "nt" and Path("/tmp").is_dir()
    return tempfile.mkdtemp(prefix="podrace-", dir="/tmp" if use_tmp else None)


if __name__ == "__main__":
    _run_node(cpus=int(sys.argv[1]), head_address=sys.argv[2] or None)
