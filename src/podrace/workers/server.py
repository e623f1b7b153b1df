"""The main loop of a worker process. It hosts one object for each connection to the trainer."""

import faulthandler
import gc
import multiprocessing.connection
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection
from time import perf_counter
from typing import Any

from podrace.core.errors import EnvError, PodraceError
from podrace.core.heartbeat import Heartbeat, Phase
from podrace.core.spans import SpanKind, Timer, span
from podrace.core.working_folder import Move, import_moves
from podrace.envs.guard import users_traceback
from podrace.workers.channel import Channel
from podrace.workers.env_children import prepare_for_children
from podrace.workers.rpc import CONNECTION_ERRORS, Dispatcher

_MAX_WAIT_HANDLES = 60 if sys.platform == "win32" else sys.maxsize
"""Windows waits for at most 64 handles at once, and Python needs some of those."""
_MIN_IDLE_S = 2e-4
"""A shorter wait means that the request had already arrived while the worker was busy."""


def serve(
    name: str,
    connections: Sequence[Connection],
    heartbeat_memory: Any,
    idle_span: SpanKind,
    start_method: str | None,
    trainers_moves: Mapping[str, Move],
) -> None:
    """Answer requests until the trainer has closed every connection.

    Every function and factory that is called receives the worker's heartbeat as its first argument.
    """
    _detach_from_trainer(connections)
    prepare_for_children(start_method)
    import_moves.update(trainers_moves)
    if sys.stderr is not None:
        faulthandler.enable()
    Timer(name)
    _answer_requests(connections, Heartbeat(heartbeat_memory, outside_env=Phase.BUSY), idle_span)
    gc.freeze()  # Python then exits without examining every imported module.


def _detach_from_trainer(connections: Sequence[Connection]) -> None:
    """Leave Ctrl-C and SIGTERM to the trainer, and keep the pipes from the env's children."""
    if sys.platform == "win32":
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        return
    os.setsid()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)  # The env's children would inherit SIG_IGN.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT, signal.SIGTERM})
    for connection in connections:
        os.set_inheritable(connection.fileno(), False)


def _answer_requests(
    connections: Sequence[Connection], heartbeat: Heartbeat, idle_span: SpanKind
) -> None:
    """Each reply starts when the worker last stopped waiting, perhaps for an earlier request."""
    channels = {connection: Channel(connection) for connection in connections}
    dispatchers = {connection: Dispatcher(PodraceError, (heartbeat,)) for connection in connections}
    busy_since = 0.0
    with span("transfer") as current_span:
        while channels:
            heartbeat.enter(Phase.IDLE)
            idle_since = perf_counter()
            has_several = len(channels) > 1
            current_span.turn(idle_span)
            connection = _wait_for_request(list(channels)) if has_several else next(iter(channels))
            channel = channels.pop(connection)
            try:
                target, args = channel.receive()
            except CONNECTION_ERRORS:
                continue
            channels[connection] = channel  # It is now last in line.
            current_span.turn("transfer")
            if not has_several or perf_counter() - idle_since > _MIN_IDLE_S:
                busy_since = perf_counter()
            heartbeat.enter(Phase.BUSY)
            try:
                value, error = dispatchers[connection].execute(target, args)
            except Exception as unexpected:
                traceback = users_traceback(unexpected)
                value = None
                error = EnvError(f"An exception outside the env's code:\n\n{traceback}")
            try:
                channel.send((value, error, busy_since, perf_counter()))
            except CONNECTION_ERRORS:
                return
            heartbeat.clear_failure()
            del args, value  # They may hold a round of frames.


def _wait_for_request(connections: list[Any]) -> Any:
    """Return a connection that has a request. If there are too many to wait for, poll them."""
    wait = multiprocessing.connection.wait
    if len(connections) <= _MAX_WAIT_HANDLES:
        return wait(connections)[0]
    timeout_s = 0.0
    while True:
        for start in range(0, len(connections), _MAX_WAIT_HANDLES):
            if ready := wait(connections[start : start + _MAX_WAIT_HANDLES], timeout_s):
                return ready[0]
        timeout_s = 0.001
