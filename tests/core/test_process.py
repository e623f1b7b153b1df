import resource
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from podrace.workers.containment import contain_side_effects


def test_a_run_may_open_more_files_than_macos_allows_and_puts_the_limit_back():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    low = psutil.Process().num_fds() + 256, before[1]
    if 0 <= before[1] < 2 * low[0]:
        pytest.skip("the hard limit leaves no room")
    resource.setrlimit(resource.RLIMIT_NOFILE, low)
    try:
        with contain_side_effects(), ExitStack() as stack:
            for _ in range(300):
                stack.enter_context(Path(__file__).open())
        assert resource.getrlimit(resource.RLIMIT_NOFILE) == low
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
