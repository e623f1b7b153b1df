"""The environment variables that a run sets, for its own libraries and for its workers."""

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)

WORKER_VARIABLES = {
    "JAX_PLATFORMS": "cpu",
    "CUDA_VISIBLE_DEVICES": "-1" if sys.platform == "win32" else "",  # Windows drops an empty one.
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
}


@contextlib.contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set variables for the processes that are started inside the block."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def thread_limits() -> dict[str, str]:
    """One thread for each numerical library, unless the user has chosen for any of them."""
    chosen = any(name in os.environ for name in THREAD_VARIABLES)
    return {} if chosen else dict.fromkeys(THREAD_VARIABLES, "1")


def gpu_memory_on_demand() -> contextlib.AbstractContextManager[None]:
    """If JAX starts inside this block, it does not reserve most of a GPU, unless the user asked."""
    name = "XLA_PYTHON_CLIENT_PREALLOCATE"
    return environment({name: os.environ.get(name, "false")})
