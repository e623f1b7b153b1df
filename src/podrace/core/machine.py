"""The CPUs and memory that this process may use, also inside a container, and the CPU's speed."""

import os
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter

import numpy as np
import psutil

_ROOT = Path("/")
_REFERENCE_BENCHMARK_S = 75e-6
"""How long the work in `slowness` takes on the reference core, which this number defines.

A shared 2.0 GHz Xeon takes two to four times as long.
"""


def usable_cpus(root: Path = _ROOT) -> float:
    """Return the smallest of the cgroup quota, the cpuset and the affinity, but at least 1."""
    affinity = getattr(os, "sched_getaffinity", None)
    limits: list[float] = [len(affinity(0)) if affinity else os.cpu_count() or 1]
    for folder in _cgroup_folders(root, "cpu"):
        quota_and_period = _words(folder / "cpu.max") or (
            _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        )
        if len(quota_and_period) == 2 and all(n.isdigit() and int(n) for n in quota_and_period):
            quota, period = map(int, quota_and_period)
            limits.append(quota / period)
    for folder in _cgroup_folders(root, "cpuset"):
        cpu_lists = _words(folder / "cpuset.cpus.effective") or _words(folder / "cpuset.cpus")
        limits.extend(map(_count_cpus, cpu_lists))
    return max(1.0, min(limits))


def available_memory(root: Path = _ROOT) -> int:
    """Return the bytes that can still be allocated. A cgroup's page cache counts as free."""
    limits = [psutil.virtual_memory().available]
    for folder in _cgroup_folders(root, "memory"):
        for limit in _words(folder / "memory.max") + _words(folder / "memory.limit_in_bytes"):
            if limit.isdigit():
                words = _words(folder / "memory.stat")
                stat = dict(zip(words[::2], words[1::2], strict=False))
                limits.append(int(limit) - int(stat.get("anon") or stat.get("total_rss") or 0))
    return max(0, min(limits))


def slowness() -> float:
    """Time a little NumPy work, and return that time as a multiple of the reference core's.

    A core's speed changes with the load on other cores, so call this between the measurements
    that it is meant to correct.
    """
    started = perf_counter()
    for _ in range(8):
        row = np.array([float(index) for index in range(16)], np.float32)
        np.isfinite(row).all()
        np.stack([row, row])
    return (perf_counter() - started) / _REFERENCE_BENCHMARK_S


def queueing_s() -> float:
    """Return how long this thread has stood ready with no core to run on. Only Linux tells."""
    words = _words(_ROOT / "proc/thread-self/schedstat")
    return int(words[1]) / 1e9 if words else 0.0


def _count_cpus(cpu_list: str) -> int:
    """Return how many CPUs a list such as "0-2,7" names."""
    ranges = [part.split("-") for part in cpu_list.split(",")]
    return sum(int(bounds[-1]) - int(bounds[0]) + 1 for bounds in ranges)


def _cgroup_folders(root: Path, controller: str) -> Iterator[Path]:
    """Yield the folders of this process's cgroup (v1 and v2) and its ancestors. All limit it."""
    mount = root / "sys/fs/cgroup"
    groups = {mount: "", mount / controller: ""}
    for line in _words(root / "proc/self/cgroup"):
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers:
            groups[mount] = group
        elif controller in controllers.split(","):
            groups[mount / controller] = groups[mount / controllers] = group
    for base, group in groups.items():
        relative = Path(group.lstrip("/"))
        yield from (base / part for part in (relative, *relative.parents))


def _words(path: Path) -> list[str]:
    """Return the words of a file, or none if it cannot be read."""
    try:
        return path.read_text().split()
    except OSError:
        return []
