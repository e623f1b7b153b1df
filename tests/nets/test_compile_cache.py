"""The limit on the size of the compile cache."""

import os
from pathlib import Path

import pytest

from podrace.nets.compile_cache import trim
from tests.support import finish, python

COMPILES = """
import sys, numpy as np
from podrace.nets.compiled import Compiled
for size in range(1, 12):
    assert Compiled(lambda x: (x + int(sys.argv[1])).sum())(None, np.ones(size)) > 0
"""


def test_the_entries_used_longest_ago_go_first_and_other_files_stay(tmp_path):
    for name, read_at, written_at in [("a-cache", 9, 1), ("b-cache", 2, 2), ("c-cache", 3, 3)]:
        Path(name).write_bytes(bytes(100))
        os.utime(name, (read_at, written_at))
    Path("secret").write_bytes(bytes(1000))

    trim(tmp_path, max_bytes=200)

    assert sorted(path.name for path in tmp_path.iterdir()) == ["a-cache", "c-cache", "secret"]


@pytest.mark.long
def test_processes_that_share_a_cache_keep_it_under_the_limit_in_silence(tmp_path):
    Path("podrace").mkdir()
    Path("podrace/earlier-cache").write_bytes(bytes(10**6))
    variables = {"XDG_CACHE_HOME": str(tmp_path), "JAX_COMPILATION_CACHE_MAX_SIZE": "20000"}

    processes = [python("-c", COMPILES, number, env=variables) for number in range(2)]
    results = [finish(process) for process in processes]

    assert [(result.returncode, result.stderr) for result in results] == [(0, "")] * 2
    assert 10_000 < sum(path.stat().st_size for path in Path("podrace").iterdir()) <= 20_000
