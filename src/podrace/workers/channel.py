"""Messages between two processes: large arrays by shared memory, and the rest by a pipe."""

import contextlib
import os
import pickle
import socket
import struct
import sys
import tempfile
from collections.abc import Iterator
from itertools import accumulate
from multiprocessing import reduction
from typing import Any

from podrace.core import bulk

_LARGE_BYTES = 8192
"""A smaller array is quicker to send in the pipe's own message."""
_HUGE_BYTES = 1 << 23
"""From this size a message gets a block of its own, which the receiver keeps instead of copying."""
_ALIGNMENT = 64
_HEADER = struct.Struct("<QI")


class Channel:
    """One end of a strict exchange: neither end sends twice without receiving in between.

    So one shared block serves both directions. It has no name and is not in /dev/shm, so it cannot
    outlive its processes or overfill a container's small store. Where it cannot be made, as on
    Windows, the arrays go through the pipe.
    """

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self._block = memoryview(b"")

    def send(self, message: Any) -> None:
        """Arrays from `bulk` are moved into a huge message, and must not be read again."""
        large: list[memoryview] = []

        def keep_in_band(buffer: pickle.PickleBuffer) -> bool:
            raw = buffer.raw()
            if raw.nbytes >= _LARGE_BYTES:
                large.append(raw)
            return raw.nbytes < _LARGE_BYTES

        body = pickle.dumps(message, protocol=5, buffer_callback=keep_in_band)
        sizes = [raw.nbytes for raw in large]
        *offsets, total = _offsets(sizes)
        block, descriptor, huge = self._block, None, total >= _HUGE_BYTES
        if huge or total > len(block):
            size = total * 5 // 4
            descriptor = _new_block(size)
            if descriptor is None:
                body, large, sizes = pickle.dumps(message, protocol=5), [], []
            else:
                block = self._map(descriptor, size, huge)
        for raw, offset in zip(large, offsets, strict=False):
            if huge:
                bulk.move(raw, block[offset : offset + raw.nbytes])
            else:
                block[offset : offset + raw.nbytes] = raw
        header = _HEADER.pack(0 if descriptor is None else len(block), len(sizes))
        try:
            self.connection.send_bytes(header + struct.pack(f"<{len(sizes)}Q", *sizes) + body)
            if sys.platform != "win32" and descriptor is not None:
                with self._as_socket() as line:
                    reduction.sendfds(line, [descriptor])
        finally:
            if descriptor is not None:
                os.close(descriptor)

    def receive(self) -> Any:
        """Return the next message, in memory of its own."""
        data = memoryview(self.connection.recv_bytes())
        new_size, count = _HEADER.unpack_from(data)
        sizes = struct.unpack_from(f"<{count}Q", data, _HEADER.size)
        *offsets, total = _offsets(sizes)
        block, huge = self._block, total >= _HUGE_BYTES
        if sys.platform != "win32" and new_size:
            with self._as_socket() as line:
                (descriptor,) = reduction.recvfds(line, 1)
            block = self._map(descriptor, new_size, huge)
            os.close(descriptor)
        views = [block[offset : offset + size] for offset, size in zip(offsets, sizes, strict=True)]
        buffers = views if huge else map(bytearray, views)
        return pickle.loads(data[_HEADER.size + 8 * count :], buffers=buffers)

    def close(self) -> None:
        self.connection.close()
        self._block = memoryview(b"")

    @contextlib.contextmanager
    def _as_socket(self) -> Iterator[socket.socket]:
        """Lend the pipe, to pass a descriptor over."""
        with socket.socket(fileno=os.dup(self.connection.fileno())) as line:
            line.setblocking(True)  # Or a program's default timeout would unblock the pipe too.
            try:
                yield line
            except RuntimeError as error:  # The peer has gone, as macOS says it.
                raise OSError(error) from None

    def _map(self, descriptor: int, size: int, for_one_message: bool) -> memoryview:
        pages = bulk.Pages(descriptor, size)
        pages.shared = True
        if not for_one_message:
            self._block = memoryview(pages)
        return memoryview(pages)


def _offsets(sizes: Any) -> list[int]:
    return [0, *accumulate(size + -size % _ALIGNMENT for size in sizes)]


def _new_block(size: int) -> int | None:
    if sys.platform == "win32":
        return None
    try:
        if sys.platform == "linux":
            descriptor = os.memfd_create("podrace")
        else:
            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
    except (OSError, AttributeError):
        return None
    try:
        os.ftruncate(descriptor, size)
    except OSError:
        os.close(descriptor)
        return None
    return descriptor
