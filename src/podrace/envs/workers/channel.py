"""Messages between two processes: large arrays by shared memory, and the rest by a pipe."""

import mmap
import os
import pickle
import struct
import sys
from multiprocessing import reduction
from typing import Any

_LARGE_BYTES = 8192
"""A smaller array is quicker to send in the pipe's own message."""
_HEADER = struct.Struct("<QI")


class Channel:
    """One end of a strict exchange: neither end sends twice without receiving in between.

    So one shared block serves both directions. It has no name and is not in /dev/shm, so it cannot
    outlive its processes or overfill a container's small store. Where it cannot be made (Windows,
    or no memory), the arrays go through the pipe.
    """

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self._block = memoryview(b"")

    def send(self, message: Any) -> None:
        large: list[memoryview] = []

        def keep_in_band(buffer: pickle.PickleBuffer) -> bool:
            raw = buffer.raw()
            if raw.nbytes >= _LARGE_BYTES:
                large.append(raw)
            return raw.nbytes < _LARGE_BYTES

        body = pickle.dumps(message, protocol=5, buffer_callback=keep_in_band)
        sizes = [raw.nbytes for raw in large]
        descriptor = None
        if sum(sizes) > len(self._block):
            size = sum(sizes) * 5 // 4
            descriptor = _new_block(size)
            if descriptor is None:
                body, large, sizes = pickle.dumps(message, protocol=5), [], []
            else:
                self._block = memoryview(mmap.mmap(descriptor, size))
        offset = 0
        for raw in large:
            self._block[offset : offset + raw.nbytes] = raw
            offset += raw.nbytes
        header = _HEADER.pack(0 if descriptor is None else len(self._block), len(sizes))
        try:
            self.connection.send_bytes(header + struct.pack(f"<{len(sizes)}Q", *sizes) + body)
            if descriptor is not None:
                reduction.send_handle(self.connection, descriptor, None)
        finally:
            if descriptor is not None:
                os.close(descriptor)

    def receive(self) -> Any:
        """Return the next message, in memory of its own."""
        data = memoryview(self.connection.recv_bytes())
        new_size, count = _HEADER.unpack_from(data)
        if new_size:
            descriptor = reduction.recv_handle(self.connection)
            self._block = memoryview(mmap.mmap(descriptor, new_size))
            os.close(descriptor)
        buffers, offset = [], 0
        for size in struct.unpack_from(f"<{count}Q", data, _HEADER.size):
            buffers.append(bytearray(self._block[offset : offset + size]))
            offset += size
        return pickle.loads(data[_HEADER.size + 8 * count :], buffers=buffers)

    def close(self) -> None:
        self.connection.close()
        self._block = memoryview(b"")


def _new_block(size: int) -> int | None:
    if sys.platform == "win32":
        return None
    descriptor = None
    try:
        if sys.platform == "linux":
            descriptor = os.memfd_create("podrace")
            os.posix_fallocate(descriptor, 0, size)  # Fail now, not with a bus error later.
        else:
            import tempfile

            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
            os.ftruncate(descriptor, size)
    except (OSError, AttributeError):
        if descriptor is not None:
            os.close(descriptor)
        return None
    return descriptor
