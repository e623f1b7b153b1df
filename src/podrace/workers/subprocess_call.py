"""Runs one function over an env in its own worker, so that a crash or a hang ends only that."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from podrace.config.schema import LayoutConfig
from podrace.core.heartbeat import Heartbeat
from podrace.envs.source import EnvSource
from podrace.workers.process import WorkerProcess, stop_workers
from podrace.workers.reaper import Reaper

_Result = TypeVar("_Result")


@contextlib.contextmanager
def run_in_subprocess(
    name: str,
    layout: LayoutConfig,
    reaper: Reaper,
    function: Callable[..., _Result],
    packed_source: bytes,
    *args: Any,
) -> Iterator[Callable[[], _Result]]:
    """Start `function(heartbeat, source, *args)` in a new process.

    Yields a function, to be called once, that waits for the result and returns it.
    """
    worker = WorkerProcess(
        name, num_connections=1, idle_span="wait_actions", layout=layout, reaper=reaper
    )
    (connection,) = worker.connections
    try:
        connection.send(_call_with_source, function, packed_source, *args)
        yield lambda: connection.receive().value
    finally:
        stop_workers([worker], [], grace_s=0.0 if connection.reply_pending else 2.0)


def _call_with_source(
    heartbeat: Heartbeat, function: Callable[..., _Result], packed_source: bytes, *args: Any
) -> _Result:
    return function(heartbeat, EnvSource.unpack(packed_source), *args)
