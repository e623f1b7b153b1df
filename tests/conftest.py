import os
import sys
import tempfile
import threading
from pathlib import Path

import pytest

# Set before JAX loads, and inherited by every process that a test starts.
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
os.environ["SDL_VIDEODRIVER"] = "dummy"
os.environ["SDL_AUDIODRIVER"] = "dummy"
if "PYTEST_XDIST_WORKER" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="podrace-tests-")
    os.environ["XDG_CACHE_HOME"] = _cache.name
# Hundreds of processes import the same modules, and some machines tell Python to cache none.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _no_compile_outlives_its_test():
    """It would add to the CPU time, the memory and the JAX events that the next test measures."""
    yield
    for thread in threading.enumerate():
        if thread.name == "compiler":
            thread.join()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    lines = Path(__file__).with_name("long.txt").read_text().splitlines()[1:]
    for item in items:
        if item.nodeid.removeprefix("tests/").startswith(tuple(lines)):
            item.add_marker(pytest.mark.long)
