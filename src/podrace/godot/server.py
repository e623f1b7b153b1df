"""The trainer's end of one game's TCP connection. A message is its length, and then its bytes."""

import contextlib
import socket
import time

from podrace.envs.external.ports import Address

_HEADER_BYTES = 4
_CHUNK_BYTES = 2**20


class Disconnected(Exception):
    """The game closed the connection, or died."""


class Oversized(Exception):
    """The next message is over the limit. None of it has been stored."""

    def __init__(self, header: bytes) -> None:
        self.header = header
        self.size = int.from_bytes(header, "little")


class TcpServer:
    """Accepts one connection on loopback. Messages that are sent before then wait for it."""

    def __init__(self, address: Address, max_bytes: int, send_timeout_s: float) -> None:
        self._listener = socket.create_server((address.hosts[0], address.port))
        self._max_bytes = max_bytes
        self._send_timeout_s = send_timeout_s
        self._connection: socket.socket | None = None
        self._unsent = b""
        self._received = bytearray()
        self._chunk = memoryview(bytearray(_CHUNK_BYTES))

    def receive(self, timeout_s: float) -> bytes | None:
        """Return the next message, or None if it is not complete in time. A part is kept."""
        deadline = time.monotonic() + timeout_s
        try:
            connection = self._connection or self._accept(timeout_s)
            connection.settimeout(timeout_s)
            while (message := self._take_message()) is None and time.monotonic() < deadline:
                if not (count := connection.recv_into(self._chunk)):
                    raise Disconnected
                self._received += self._chunk[:count]
        except TimeoutError:
            return None
        except ConnectionError:
            raise Disconnected from None
        return message

    def send(self, message: bytes) -> None:
        """A failure is left for the next `receive` to find."""
        self._unsent += len(message).to_bytes(_HEADER_BYTES, "little") + message
        self._flush(self._send_timeout_s)

    def request_quit(self, timeout_s: float) -> bool:
        self._send_timeout_s = timeout_s
        self.send(b'{"type":"close"}')
        return not self._unsent

    def close(self) -> None:
        self._listener.close()
        if self._connection is not None:
            self._connection.close()

    def _accept(self, timeout_s: float) -> socket.socket:
        self._listener.settimeout(timeout_s)
        connection, _ = self._listener.accept()
        self._connection = connection
        self._listener.close()  # A second game is refused, and so is left to its human player.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._flush(self._send_timeout_s)
        return connection

    def _flush(self, timeout_s: float) -> None:
        if self._connection is not None:
            with contextlib.suppress(OSError):
                self._connection.settimeout(timeout_s)
                self._connection.sendall(self._unsent)
                self._unsent = b""

    def _take_message(self) -> bytes | None:
        received = self._received
        if len(received) < _HEADER_BYTES:
            return None
        size = int.from_bytes(received[:_HEADER_BYTES], "little")
        if size > self._max_bytes:
            raise Oversized(bytes(received[:_HEADER_BYTES]))
        end = _HEADER_BYTES + size
        if len(received) < end:
            return None
        message = bytes(memoryview(received)[_HEADER_BYTES:end])
        del received[:end]
        return message
