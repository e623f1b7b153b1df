"""Runs one function over an env in a worker of its own, which a crash or a hang ends alone."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from podrace.config.schema import LayoutConfig
from podrace.core.heartbeat import Heartbeat
from podrace.envs.source import EnvSource
from podrace.workers.process import Worker, stop_workers
from podrace.workers.reaper import Reaper


class _Result:
    def __init__(
        self, heartbeat: Heartbeat, function: Callable[..., Any], source: bytes, *args: Any
    ) -> None:
        self._value = function(heartbeat, EnvSource.unpack(source), *args)

    def value(self) -> Any:
        return self._value

    def close(self) -> None:
        """The function has closed its own envs."""


@contextlib.contextmanager
def run_in_subprocess(
    name: str,
    layout: LayoutConfig,
    reaper: Reaper,
    function: Callable[..., Any],
    source: bytes,
    *args: Any,
) -> Iterator[Callable[[], Any]]:
    """Start `function(pulse, source, *args)` in a new process, and yield a way to await it."""
    worker = Worker(name, 1, "wait_actions", layout, reaper)
    link = worker.links[0]

    def result() -> Any:
        link.receive()
        return link.call("value")

    try:
        link.send(_Result, function, source, *args)
        yield result
    finally:
        stop_workers([worker], [], grace_s=0.0 if link.awaiting else 2.0)
