"""Runs one function over an env in its own worker, so that a crash or a hang ends only that."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from podrace.config.schema import LayoutConfig
from podrace.core.global_values import ENVIRONMENT, GlobalValue, find_reads, trainers_values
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

    def wait_for_result() -> _Result:
        result, lost_values = connection.receive().value
        if lost_values:
            warnings.warn(
                f"Workers import the env's modules afresh, so their {', '.join(lost_values)} "
                "differs from this script's. Pass it in env.kwargs, or use 0 workers.",
                stacklevel=2,
            )
        return result

    try:
        connection.send(_call_with_source, function, packed_source, trainers_values, *args)
        yield wait_for_result
    finally:
        stop_workers([worker], [], grace_s=0.0 if connection.reply_pending else 2.0)


def _call_with_source(
    heartbeat: Heartbeat,
    function: Callable[..., _Result],
    packed_source: bytes,
    expected: list[GlobalValue],
    *args: Any,
) -> tuple[_Result, list[str]]:
    """Also return the names of the env's globals that have another value here than `expected`."""
    source = EnvSource.unpack(packed_source)
    env = source.factory.config
    code = [env.id, *(wrapper.id for wrapper in env.wrappers)] if expected else []
    here = {(value.file, value.name): value.digest for value in find_reads(code).values}
    lost_values = {
        value.name
        for value in expected
        if here.get((value.file, value.name), value.digest) != value.digest
        and not value.name.startswith(ENVIRONMENT)
    }
    return function(heartbeat, source, *args), sorted(lost_values)
