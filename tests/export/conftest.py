import pytest

from podrace.nets import compiled


@pytest.fixture(autouse=True)
def _compile_sooner(monkeypatch):
    """Each policy here is a new shape, and is run only a few times."""
    monkeypatch.setattr(compiled, "_OPTIMISED", compiled._QUICK)
