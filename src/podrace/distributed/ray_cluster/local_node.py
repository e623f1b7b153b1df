"""A Ray node on this machine that only this machine can reach, and that contacts no other.

`ray.init` and `ray start` cannot make one. With the dashboard and usage reports both off, they
still start the dashboard's server, which asks three clouds' metadata addresses where it is.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from podrace.core.errors import PodraceError
from podrace.core.machine import available_memory

LOOPBACK = "127.0.0.1"
PINNED = {
    # On any system, this makes Ray take loopback for its address, not its route to 8.8.8.8.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
}
UNKNOWN_RAY = "This version of Ray cannot be kept to loopback. Install Ray 2.61."
_WORKERS = dict.fromkeys(
    ("RAY_enable_worker_prestart", "RAY_prestart_worker_first_driver", "RAY_worker_niceness"), "0"
)


class LocalNode:
    """It ends when it is closed, or when this process does."""

    def __init__(self, cpus: int, joining: str | None = None) -> None:
        """Start a cluster's head, or a node that is `joining` the cluster at that address."""
        paths = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        with tempfile.TemporaryFile() as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(cpus), joining or ""],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | PINNED | _WORKERS | paths,
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
            assert self._process.stdout is not None
            try:
                self.address = self._process.stdout.readline().decode().strip()
                if not self.address:
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        self._process.wait(60)  # It says why only after it has hung up.
                    log.seek(0)
                    said = log.read().decode(errors="replace")[-2000:]
                    raise PodraceError(f"Ray did not start on this machine:\n\n{said}")
            except BaseException:
                self.close()
                raise

    def processes(self) -> list[psutil.Process]:
        """Return Ray's own, and all that they have started."""
        return psutil.Process(self._process.pid).children(recursive=True)

    def close(self) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.communicate(timeout=60)
        self._process.kill()


def _start(cpus: int, joining: str, folder: str) -> str:
    from ray._private.accelerators import get_all_accelerator_resource_names
    from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    class Quiet(Node):  # type: ignore[misc]
        def start_api_server(self, **options: object) -> None:
            """Start nothing."""

    if not hasattr(Node, "start_api_server"):
        raise AttributeError("its Node has no start_api_server")
    ensure_token_if_auth_enabled(create_token_if_missing=True)  # As `ray.init` does.
    # Counts of 0 forestall detection, which on finding a TPU asks Google's metadata server.
    accelerators = dict.fromkeys(get_all_accelerator_resource_names() - {"GPU"}, 0)
    settings = RayParams(
        gcs_address=joining or None,
        node_ip_address=LOOPBACK,
        num_cpus=cpus,
        num_gpus=0,
        resources=accelerators,
        object_store_memory=max(100 << 20, min(2 << 30, available_memory() // 8)),
        temp_dir=folder,
        include_dashboard=False,
        no_monitor=True,
        min_worker_port=0,
        max_worker_port=0,
    )
    return Quiet(settings, head=not joining, shutdown_at_exit=False).gcs_address


def _serve(cpus: int, joining: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    # Ray's sockets are in this folder, and a socket's path may have only about 100 bytes.
    roomy = len(tempfile.gettempdir()) < 20 or os.name == "nt" or not Path("/tmp").is_dir()
    folder = tempfile.mkdtemp(prefix="podrace-", dir=None if roomy else "/tmp")
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    try:
        print(_start(cpus, joining, folder), file=answer, flush=True)
        sys.stdin.buffer.read()
    except (AttributeError, ImportError, TypeError) as error:  # Ray's insides have changed.
        raise SystemExit(f"{UNKNOWN_RAY} ({error})") from None
    finally:
        started = psutil.Process().children(recursive=True)
        for process in started:
            with contextlib.suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(started, timeout=0.5)
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _serve(int(sys.argv[1]), sys.argv[2])
