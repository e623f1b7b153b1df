import os

import pytest

from podrace.core.machine import available_memory, usable_cpus


def fake_root(root, files):
    for name, text in files.items():
        path = root / ("proc/self/cgroup" if name == "self" else f"sys/fs/cgroup/{name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
    return root


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 192),
        ({"cpu.max": "max 100000"}, 192),
        ({"cpu.max": "250000 100000"}, 2.5),
        ({"cpu.max": "20000 100000"}, 1),
        ({"cpu.max": ""}, 192),
        ({"cpu.max": "800000 100000", "cpuset.cpus.effective": "0-2,7"}, 4),
        ({"self": "0::/a/b", "a/b/cpu.max": "max 100000", "a/cpu.max": "300000 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 192),
        ({"cpu/cpu.cfs_quota_us": "150000", "cpu/cpu.cfs_period_us": "100000"}, 1.5),
        ({"cpu/cpu.cfs_quota_us": "150000"}, 192),
        ({"self": "3:cpuset:/job", "cpuset/job/cpuset.cpus": "4-9"}, 6),
        (
            {
                "self": "2:cpu,cpuacct:/job",
                "cpu,cpuacct/job/cpu.cfs_quota_us": "500000",
                "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
            },
            5,
        ),
        ({"cpu.max": "50000000 100000"}, 192),
    ],
)
def test_usable_cpus_is_the_tightest_limit(files, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(192), raising=False)
    assert usable_cpus(fake_root(tmp_path, files)) == expected


@pytest.mark.parametrize(
    "files",
    [
        {"memory.max": "5000", "memory.stat": "anon 1000\nfile 3000"},
        {"memory/memory.limit_in_bytes": "5000", "memory/memory.stat": "cache 9\ntotal_rss 1000"},
    ],
)
def test_available_memory_obeys_the_cgroup_and_counts_its_cache_as_free(files, tmp_path):
    assert available_memory(fake_root(tmp_path, files)) == 4000
