import pytest

from podrace.nets import compiled


@pytest.fixture
def quick_compiles(monkeypatch):
    """Skip XLA's optimisation, for a network that only one test compiles and hardly runs."""
    monkeypatch.setattr(compiled, "_OPTIMISED", compiled._QUICK)
