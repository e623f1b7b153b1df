"""Lets an env in a worker use `multiprocessing` as it would in the user's own process."""

import multiprocessing
import os
import pickle
import signal
import sys
from multiprocessing.reduction import ForkingPickler
from types import FunctionType
from typing import Any

import cloudpickle


def prepare_for_children(start_method: str | None) -> None:
    """`start_method` is the trainer's. A spawned process would otherwise default to spawning."""
    multiprocessing.set_start_method(start_method, force=True)
    ForkingPickler.reducer_override = _reduce_script_code  # type: ignore[method-assign]
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=_restore_signals)


def _reduce_script_code(pickler: Any, item: Any) -> Any:
    """Send code from the user's script by value, as it came, since a worker has no such module."""
    if isinstance(item, type | FunctionType) and item.__module__ == "__main__":
        return pickle.loads, (cloudpickle.dumps(item),)
    return NotImplemented


def _restore_signals() -> None:
    """A worker ignores these, but an env must be able to terminate the processes that it forks."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
