"""The gRPC server that one player calls. It listens on loopback only."""

import errno
import os
import socket
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from queue import Empty, SimpleQueue
from typing import Any

os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")  # Starting a player is no fork of ours.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import grpc

from podrace.core.errors import InputError
from podrace.envs.unity.messages import METHOD, QUIT, Message

UNREADABLE = b"\xff"
"""Stands for a call whose message never came whole."""
_GOODBYE = Message(header={"status": QUIT}).SerializeToString()
_LOOPBACKS = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}
_TRIES = 20


class Line:
    """The player makes a call and waits, so each `receive` is answered by one `send`."""

    def __init__(self, port: int | None, max_bytes: int) -> None:
        """With no `port`, the system finds a free one."""
        self._requests: SimpleQueue[bytes] = SimpleQueue()
        self._answers: SimpleQueue[bytes] = SimpleQueue()
        self._peer: str | None = None
        self._closed = False
        self._pool = ThreadPoolExecutor(2, "unity")
        # As a stream, the call reaches the handler even if its message is refused for its size.
        method = {METHOD[1]: grpc.stream_unary_rpc_method_handler(self._exchange)}
        handlers = [grpc.method_handlers_generic_handler(METHOD[0], method)]
        options = [("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", max_bytes)]
        for _ in range(1 if port else _TRIES):
            self._server = grpc.server(self._pool, handlers, options=options)
            try:
                self.port, hosts = _find_port(port or 0)
                for host in hosts:
                    self._server.add_insecure_port(f"{host}:{self.port}")
            except (OSError, RuntimeError) as error:
                problem = getattr(error, "strerror", None) or "Address already in use"
                continue
            self._server.start()
            return
        raise InputError(
            f"Port {port} cannot be listened on: {problem}. Stop the other trainer. For a build, "
            "choose another --base-port, or give none and free ports are found."
        )

    def receive(self, timeout_s: float) -> bytes | None:
        try:
            return self._requests.get(timeout=timeout_s)
        except Empty:
            return None

    def send(self, answer: bytes) -> None:
        self._answers.put(answer)

    def say_goodbye(self) -> None:
        """Answer the call that is waiting, and any later one, by telling the player to quit."""
        self._closed = True
        self._answers.put(_GOODBYE)

    def close(self) -> None:
        self.say_goodbye()
        self._server.stop(grace=0.5).wait(2.0)
        self._pool.shutdown(wait=False)

    def _exchange(self, requests: Iterator[bytes], context: Any) -> bytes:
        self._peer = self._peer or context.peer()
        if self._closed or context.peer() != self._peer:
            return _GOODBYE
        try:
            self._requests.put(next(requests, UNREADABLE))
        except grpc.RpcError:
            self._requests.put(UNREADABLE)
        return self._answers.get()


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
