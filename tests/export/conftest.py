import pytest

from podrace.nets import compiled


@pytest.fixture(autouse=True)
def _quick_compiles(monkeypatch):
    """Each policy here has a new shape and hardly runs, so XLA's optimisation would not pay."""
    monkeypatch.setattr(compiled, "_OPTIMISED", compiled._QUICK)
