"""Finds the peak memory of a process and its descendants, from outside."""

import contextlib
import threading
import time

import psutil

_SHORTEST_PAUSE_S = 0.02


class MemoryWatcher(threading.Thread):
    """Samples a process tree until it is stopped, using at most `cpu_share` of one core."""

    def __init__(self, process: psutil.Process, cpu_share: float) -> None:
        super().__init__(daemon=True)
        self._process = process
        self._cpu_share = cpu_share
        self._stopping = threading.Event()
        self._peak_bytes = 0

    def run(self) -> None:
        pause_s = _SHORTEST_PAUSE_S
        while not self._stopping.wait(pause_s):
            started = time.thread_time()
            with contextlib.suppress(psutil.Error):
                self._peak_bytes = max(self._peak_bytes, tree_bytes(self._process))
            pause_s = max(_SHORTEST_PAUSE_S, (time.thread_time() - started) / self._cpu_share)

    def stop(self) -> int:
        """Return the peak, in bytes."""
        self._stopping.set()
        self.join()
        return self._peak_bytes


def tree_bytes(process: psutil.Process) -> int:
    """Return the resident memory. On Linux, a page that several processes share counts once."""
    children = process.children(recursive=True)
    own = process.memory_info().rss
    if not children:
        return own
    if not psutil.LINUX:
        return own + sum(child.memory_info().rss for child in children)
    # The proportional size also gives a share of each page to processes outside the tree.
    return max(own, sum(member.memory_full_info().pss for member in (process, *children)))
