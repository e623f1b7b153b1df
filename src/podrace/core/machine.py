"""The CPUs and memory that this process may really use, containers included, and their speed."""

import os
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter

import numpy as np
import psutil

_ROOT = Path("/")
_YARDSTICK_S = 75e-6
"""Defines the reference core. A shared 2.0 GHz Xeon takes two to four times as long."""


def usable_cpus(root: Path = _ROOT) -> float:
    """Return the smallest of the cgroup quota, the cpuset and the affinity, but at least 1."""
    affinity = getattr(os, "sched_getaffinity", None)
    limits: list[float] = [len(affinity(0)) if affinity else os.cpu_count() or 1]
    for folder in _cgroup_folders(root, "cpu"):
        words = _words(folder / "cpu.max") or (
            _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        )
        if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
            limits.append(int(words[0]) / int(words[1]))
    for folder in _cgroup_folders(root, "cpuset"):
        for listed in _words(folder / "cpuset.cpus.effective") or _words(folder / "cpuset.cpus"):
            ranges = [part.split("-") for part in listed.split(",")]
            limits.append(sum(int(ends[-1]) - int(ends[0]) + 1 for ends in ranges))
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
    """Time some of podrace's kind of work once, as a multiple of the reference core's time.

    A core's pace changes with its neighbours' load, so sample it between the things being timed.
    """
    started = perf_counter()
    for _ in range(8):
        row = np.array([float(index) for index in range(16)], np.float32)
        np.isfinite(row).all()
        np.stack([row, row])
    return (perf_counter() - started) / _YARDSTICK_S


def _cgroup_folders(root: Path, controller: str) -> Iterator[Path]:
    """Yield this process's cgroup and its ancestors, all of whose limits bind, in v1 and v2."""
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
    try:
        return path.read_text().split()
    except OSError:
        return []
