"""The gRPC server that one player calls. It listens on loopback only.

It drives grpcio's own binding to the gRPC core, in the thread that steps the env. `grpc.server`
passes each call between three threads, which costs several times the CPU of the call itself. That
binding is not a public API. So only this module uses it, and the `unity` extra allows only the
versions of grpcio in which it is known to work.
"""

import errno
import os
import time
from typing import Any

os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")  # A player that we start does not use ours.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

from grpc._cython import cygrpc

from podrace.envs.external.ports import Address
from podrace.unity.messages import METHOD, QUIT, Message

UNREADABLE = b"\xff"
"""What `receive` returns for a call whose message was too large, or arrived only in part."""
_QUIT_MESSAGE = Message(header={"status": QUIT}).SerializeToString()
_OPTIONS = (
    ("grpc.so_reuseport", 0),
    ("grpc.http2.bdp_probe", 0),
    ("grpc.enable_channelz", 0),
    ("grpc.http2.lookahead_bytes", 2**24),
)
_CALL, _MESSAGE, _SENT, _STOPPED = "call", "message", "sent", "stopped"
"""The tags of the events in the completion queue."""


class GrpcServer:
    """A `Server`. The player makes a call and waits, so each `receive` needs one `send`."""

    def __init__(self, address: Address, max_message_bytes: int) -> None:
        self._queue = cygrpc.CompletionQueue()
        self._call: Any = None
        """The call that is waiting for its answer."""
        self._peer: bytes | None = None
        self._pending_sends = 0
        size_limit = "grpc.max_receive_message_length", max_message_bytes
        self._server = cygrpc.Server((*_OPTIONS, size_limit), False)
        self._server.register_completion_queue(self._queue)
        hosts = (f"[{host}]" if ":" in host else host for host in address.hosts)
        bound = [self._server.add_http2_port(f"{host}:{address.port}".encode()) for host in hosts]
        self._server.start()
        if not all(bound):
            self.close()
            raise OSError(errno.EADDRINUSE, "Address already in use")
        self._server.request_call(self._queue, self._queue, _CALL)

    def receive(self, timeout_s: float) -> bytes | None:
        while (event := self._next_event(timeout_s)) is not None:
            if event.tag == _CALL and event.success:
                self._server.request_call(self._queue, self._queue, _CALL)
                self._accept(event.call, event.call_details.method)
            elif event.tag == _MESSAGE:
                message = event.batch_operations[0].message()
                return UNREADABLE if message is None else message
        return None

    def send(self, message: bytes) -> None:
        call, self._call = self._call, None
        self._answer(call, message)

    def request_quit(self, timeout_s: float) -> bool:
        """The request is the answer to a call, so it can be sent only if a call comes in time."""
        if self._call is None and self._peer is not None:
            self.receive(timeout_s)
        if self._call is None:
            return False
        self.send(_QUIT_MESSAGE)
        while self._pending_sends and self._next_event(timeout_s):
            pass
        return True

    def close(self) -> None:
        if self._server is None:
            return
        server, self._server = self._server, None
        self._call = None
        server.shutdown(self._queue, _STOPPED)
        server.cancel_all_calls()
        while (event := self._next_event(5.0)) is not None and event.tag != _STOPPED:
            event = None  # The server stops only when nothing refers to a call any more.
        while self._next_event(0.0):
            pass

    def _accept(self, call: Any, method: bytes) -> None:
        """Serve only the first player that calls. Tell any other to quit."""
        if not self._peer and method == METHOD:
            self._peer = call.peer()
        if call.peer() != self._peer or self._call is not None:
            self._answer(call, _QUIT_MESSAGE)
        else:
            self._call = call
            call.start_server_batch((cygrpc.ReceiveMessageOperation(0),), _MESSAGE)

    def _answer(self, call: Any, message: bytes) -> None:
        operations = (
            cygrpc.SendInitialMetadataOperation(None, 0),
            cygrpc.SendMessageOperation(message, 0),
            cygrpc.SendStatusFromServerOperation(None, cygrpc.StatusCode.ok, b"", 0),
            cygrpc.ReceiveCloseOnServerOperation(0),
        )
        if call.start_server_batch(operations, _SENT) == cygrpc.CallError.ok:
            self._pending_sends += 1

    def _next_event(self, timeout_s: float) -> Any:
        event = self._queue.poll(time.time() + timeout_s)
        if event.completion_type != cygrpc.CompletionType.operation_complete:
            return None
        if event.tag == _SENT:
            self._pending_sends -= 1
        return event
