"""The gRPC server that one player calls. It listens on loopback only.

It drives grpcio's own binding to the gRPC core, in the thread that steps the env. `grpc.server`
hands each call between three threads, which costs several times the CPU of the call itself. That
binding is not a public API, so the `unity` extra names the versions that it is known in.
"""

import errno
import os
import socket
import sys
import time
from typing import Any

os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")  # Starting a player is no fork of ours.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

from grpc._cython import cygrpc

from podrace.core.errors import InputError
from podrace.unity.messages import METHOD, QUIT, Message

UNREADABLE = b"\xff"
"""Stands for a call whose message never came whole."""
_GOODBYE = Message(header={"status": QUIT}).SerializeToString()
_LOOPBACKS = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}
_OPTIONS = ("grpc.so_reuseport", 0), ("grpc.http2.bdp_probe", 0), ("grpc.enable_channelz", 0)
_WINDOW_BYTES = 2**24
_TRIES = 20
_CALL, _MESSAGE, _SENT, _STOPPED = "call", "message", "sent", "stopped"


class GrpcServer:
    """The player makes a call and waits, so each `receive` is answered by one `send`."""

    def __init__(self, port: int | None, max_bytes: int) -> None:
        """With no `port`, the system finds a free one."""
        self._queue = cygrpc.CompletionQueue()
        self._call: Any = None
        self._peer: bytes | None = None
        self._unsent = 0
        sizes = (
            ("grpc.max_receive_message_length", max_bytes),
            ("grpc.http2.lookahead_bytes", _WINDOW_BYTES),
        )
        for _ in range(1 if port else _TRIES):
            try:
                self.port, hosts = _find_port(port or 0)
            except OSError as error:
                problem = error.strerror
                continue
            self._server = cygrpc.Server((*_OPTIONS, *sizes), False)
            self._server.register_completion_queue(self._queue)
            bound = [self._server.add_http2_port(f"{it}:{self.port}".encode()) for it in hosts]
            self._server.start()
            if all(bound):
                self._server.request_call(self._queue, self._queue, _CALL)
                return
            self._stop()
            problem = "Address already in use"
        raise InputError(
            f"Port {port} cannot be listened on: {problem}. Stop the other trainer. For a build, "
            "choose another --base-port, or give none and free ports are found."
        )

    def receive(self, timeout_s: float) -> bytes | None:
        while (event := self._next_event(timeout_s)) is not None:
            if event.tag == _CALL and event.success:
                self._server.request_call(self._queue, self._queue, _CALL)
                self._accept(event.call, event.call_details.method)
            elif event.tag == _MESSAGE:
                message = event.batch_operations[0].message()
                return UNREADABLE if message is None else message
        return None

    def send(self, answer: bytes) -> None:
        call, self._call = self._call, None
        self._answer(call, answer)

    def say_goodbye(self, timeout_s: float) -> bool:
        """Tell the player to quit, if its call comes in time. Returns whether it did."""
        if self._call is None and self._peer is not None:
            self.receive(timeout_s)
        if self._call is None:
            return False
        self.send(_GOODBYE)
        while self._unsent and self._next_event(timeout_s):
            pass
        return True

    def close(self) -> None:
        if self._server is not None:
            self._stop()

    def _accept(self, call: Any, method: bytes) -> None:
        """The first to call keeps the line."""
        self._peer = self._peer or (call.peer() if method == METHOD else None)
        if call.peer() != self._peer or self._call is not None:
            self._answer(call, _GOODBYE)
        else:
            self._call = call
            call.start_server_batch((cygrpc.ReceiveMessageOperation(0),), _MESSAGE)

    def _answer(self, call: Any, answer: bytes) -> None:
        operations = (
            cygrpc.SendInitialMetadataOperation(None, 0),
            cygrpc.SendMessageOperation(answer, 0),
            cygrpc.SendStatusFromServerOperation(None, cygrpc.StatusCode.ok, b"", 0),
            cygrpc.ReceiveCloseOnServerOperation(0),
        )
        self._unsent += call.start_server_batch(operations, _SENT) == cygrpc.CallError.ok

    def _next_event(self, timeout_s: float) -> Any:
        event = self._queue.poll(time.time() + timeout_s)
        if event.completion_type != cygrpc.CompletionType.operation_complete:
            return None
        self._unsent -= event.tag == _SENT
        return event

    def _stop(self) -> None:
        server, self._server, self._call = self._server, None, None
        server.shutdown(self._queue, _STOPPED)
        server.cancel_all_calls()
        while (event := self._next_event(5.0)) is not None and event.tag != _STOPPED:
            event = None  # The server stops only once no call is held.
        while self._next_event(0.0):
            pass


def _find_port(port: int) -> tuple[int, list[str]]:
    """Unity dials `localhost`, which may be either address, so the port must be free on both."""
    hosts = []
    for family, address in _LOOPBACKS.items():
        try:
            with socket.socket(family) as trial:
                if sys.platform != "win32":  # A port that was closed a moment ago is free.
                    trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                trial.bind((address, port))
                port = trial.getsockname()[1]
        except OSError as error:
            if family == socket.AF_INET or error.errno == errno.EADDRINUSE:
                raise
        else:
            hosts.append(address if family == socket.AF_INET else f"[{address}]")
    return port, hosts
