import gc
import os
import sys
import tempfile
import threading
from importlib.metadata import version

import pytest
from packaging.version import Version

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
gc.set_threshold(100_000)  # As the podrace command does. Tracing makes many short-lived objects.


def pytest_configure(config):
    """Compile without optimising, and compute on one thread, unless the long tests are asked for.

    The default tests have tiny networks, so optimising costs several times what it saves. The
    manual's examples still use XLA as users get it.
    """
    if config.option.markexpr != "not long":
        return
    flags = ["--xla_backend_optimization_level=0", "--xla_cpu_parallel_codegen_split_count=1"]
    if Version(version("jaxlib")) < Version("0.11"):  # XLA aborts on a flag that it has dropped.
        flags.append("--xla_cpu_use_fusion_emitters=false")
    os.environ["XLA_FLAGS"] = " ".join(flags)
    os.environ["PJRT_NPROC"] = "1"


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


@pytest.fixture(autouse=True)
def _trace_in_this_process(request, monkeypatch):
    """A stored program would not see what a test has patched. Other processes store theirs."""
    if "stored_programs" not in request.fixturenames:
        monkeypatch.setattr("podrace.nets.program_store.traced_once", lambda function, *_: function)


@pytest.fixture(autouse=True)
def _not_yet_a_command(monkeypatch):
    """A test that calls `main` marks this process as a podrace command."""
    monkeypatch.setattr("podrace.core.command_line._is_podrace_command", False)
