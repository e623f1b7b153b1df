import pytest

from podrace.native import library


@pytest.fixture(autouse=True)
def _needs_a_compiler():
    """A compiler that is there and fails is a fault, and no reason to skip."""
    reason = library.why_unavailable("ppo") or library.why_unavailable("replay")
    if reason and "there is no C compiler" in reason:
        pytest.skip(reason)
    assert reason is None
