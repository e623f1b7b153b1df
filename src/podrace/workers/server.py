"""The inside of a worker: it hosts one object for each channel, and calls it on request."""

import faulthandler
import gc
import multiprocessing.connection
import os
import signal
import sys
from collections.abc import Sequence
from time import perf_counter
from typing import Any, NamedTuple

from podrace.core.errors import EnvError, PodraceError
from podrace.core.heartbeat import NOTED, Heartbeat, Phase
from podrace.core.spans import Kind, Timer, span
from podrace.envs.guard import users_traceback
from podrace.workers.channel import Channel

_MOST_AWAITED = 60 if sys.platform == "win32" else sys.maxsize
"""Windows waits for at most 64 handles at once, and Python needs some of those."""


class Reply(NamedTuple):
    value: Any
    error: PodraceError | None
    busy_since: float
    """When the worker last stopped waiting, which may be before this request came."""
    done_at: float


def serve(name: str, connections: Sequence[Any], memory: Any, waiting: Kind) -> None:
    """A request is a method's name and arguments, or a function whose result is to be hosted."""
    if sys.platform == "win32":
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    else:
        # The trainer alone answers signals. Ignoring one would pass on to the env's children.
        os.setsid()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT, signal.SIGTERM})
        for connection in connections:
            os.set_inheritable(connection.fileno(), False)
    if sys.stderr is not None:
        faulthandler.enable()
    Timer(name)
    heartbeat = Heartbeat(memory, resting=Phase.BUSY)
    channels = {connection: Channel(connection) for connection in connections}
    hosted: dict[Any, Any] = {}
    busy_since = 0.0
    with span("transfer") as phase:
        while channels:
            heartbeat.enter(Phase.IDLE)
            asleep, several = perf_counter(), len(channels) > 1
            phase.turn(waiting)
            ready = _ready(list(channels)) if several else list(channels)
            connection = ready[0]
            channel = channels[connection] = channels.pop(connection)  # Last in line, next time.
            try:
                request = channel.receive()
            except (EOFError, OSError):
                del channels[connection]
                continue
            phase.turn("transfer")
            if not several or perf_counter() - asleep > 2e-4:
                busy_since = perf_counter()
            heartbeat.enter(Phase.BUSY)
            value, error = _answer(request, hosted, connection, heartbeat)
            try:
                channel.send(tuple(Reply(value, error, busy_since, perf_counter())))
            except OSError:
                break
            heartbeat.cells[NOTED] = 0
            del request, value
    hosted.clear()
    gc.freeze()  # Spares the exit a walk over every imported module.


def _ready(connections: list[Any]) -> list[Any]:
    """Wait for some that have a request. Where there are too many, they are polled in turn."""
    wait = multiprocessing.connection.wait
    if len(connections) <= _MOST_AWAITED:
        return wait(connections)
    timeout_s = 0.0
    while True:
        for start in range(0, len(connections), _MOST_AWAITED):
            if ready := wait(connections[start : start + _MOST_AWAITED], timeout_s):
                return ready
        timeout_s = 0.001


def _answer(
    request: tuple[Any, ...], hosted: dict[Any, Any], key: Any, heartbeat: Heartbeat
) -> tuple[Any, PodraceError | None]:
    verb, *args = request
    try:
        if isinstance(verb, str):
            return (getattr(hosted[key], verb)(*args) if key in hosted else None), None
        hosted[key] = verb(heartbeat, *args)
    except PodraceError as error:
        return None, error
    except Exception as error:
        return None, EnvError(f"An exception outside the env's code:\n\n{users_traceback(error)}")
    return None, None
