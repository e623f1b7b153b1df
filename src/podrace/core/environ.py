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
    # Windows drops a variable whose value is empty.
    "CUDA_VISIBLE_DEVICES": "-1" if sys.platform == "win32" else "",
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
}


@contextlib.contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables inside the block, and so for any process that it starts."""
    previous = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in previous.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def thread_limits() -> dict[str, str]:
    """Return variables that give each numerical library one thread, unless the user set any."""
    set_by_user = any(name in os.environ for name in THREAD_VARIABLES)
    return {} if set_by_user else dict.fromkeys(THREAD_VARIABLES, "1")


def gpu_memory_on_demand() -> contextlib.AbstractContextManager[None]:
    """Keep JAX, if it starts in the block, from reserving most of a GPU, unless the user asked."""
    name = "XLA_PYTHON_CLIENT_PREALLOCATE"
    return environment({name: os.environ.get(name, "false")})
