"""The transport to a worker: large arrays go through shared memory, and the rest through a pipe."""

import contextlib
import os
import pickle
import socket
import struct
import sys
import tempfile
from collections.abc import Iterator, Sequence
from itertools import accumulate
from multiprocessing import reduction
from multiprocessing.connection import Connection
from typing import Any

from podrace.core import large_arrays

_LARGE_BYTES = 8192
"""A smaller array is faster to send inside the pickle."""
_HUGE_BYTES = 1 << 23
"""From this size a message gets a block of its own, which the receiver keeps instead of copying."""
_ALIGNMENT = 64
_HEADER = struct.Struct("<QI")
"""The size of a new block, or 0, and the number of large arrays. Their sizes come next."""
_NO_ARRAYS = _HEADER.pack(0, 0)


class Channel:
    """One end of a connection on which the two processes take turns to send.

    Because they take turns, one block of shared memory serves both directions. The block has no
    name and is not in /dev/shm, so it cannot outlive its processes, and a container's small
    /dev/shm does not limit it. If no block can be made, as on Windows, arrays go through the pipe.
    """

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._block = memoryview(b"")

    def send(self, message: Any) -> None:
        """Send a message. If it is huge, its arrays may be moved, and must not be read again."""
        body, arrays = _pickle_without_large_arrays(message)
        if not arrays:
            self.connection.send_bytes(_NO_ARRAYS + body)
            return
        *offsets, total = _offsets([array.nbytes for array in arrays])
        huge = total >= _HUGE_BYTES
        if not huge and total <= len(self._block):
            _copy_arrays(arrays, self._block, offsets, move=False)
            self.connection.send_bytes(_header(0, arrays) + body)
            return
        size = total * 5 // 4
        descriptor = _create_block(size)
        if descriptor is None:
            self.connection.send_bytes(_NO_ARRAYS + pickle.dumps(message, protocol=5))
            return
        try:
            block = self._map(descriptor, size, reuse=not huge)
            _copy_arrays(arrays, block, offsets, move=huge)
            self.connection.send_bytes(_header(size, arrays) + body)
            if sys.platform != "win32":
                with self._as_socket() as unix_socket:
                    reduction.sendfds(unix_socket, [descriptor])
        finally:
            os.close(descriptor)

    def receive(self) -> Any:
        """Return the next message. Later messages do not overwrite its arrays."""
        data = memoryview(self.connection.recv_bytes())
        new_block_size, array_count = _HEADER.unpack_from(data)
        if not array_count:
            return pickle.loads(data[_HEADER.size :])
        sizes = struct.unpack_from(f"<{array_count}Q", data, _HEADER.size)
        *offsets, total = _offsets(sizes)
        huge = total >= _HUGE_BYTES
        block = self._block
        if sys.platform != "win32" and new_block_size:
            with self._as_socket() as unix_socket:
                (descriptor,) = reduction.recvfds(unix_socket, 1)
            block = self._map(descriptor, new_block_size, reuse=not huge)
            os.close(descriptor)
        views = [block[offset : offset + size] for offset, size in zip(offsets, sizes, strict=True)]
        buffers = views if huge else map(bytearray, views)
        return pickle.loads(data[_HEADER.size + 8 * array_count :], buffers=buffers)

    def close(self) -> None:
        self.connection.close()
        self._block = memoryview(b"")

    @contextlib.contextmanager
    def _as_socket(self) -> Iterator[socket.socket]:
        """Yield the pipe as a socket, which can pass a file descriptor."""
        with socket.socket(fileno=os.dup(self.connection.fileno())) as unix_socket:
            # A program's default timeout would otherwise make the pipe non-blocking too.
            unix_socket.setblocking(True)
            try:
                yield unix_socket
            except RuntimeError as error:  # This is how macOS reports that the peer has gone.
                raise OSError(error) from None

    def _map(self, descriptor: int, size: int, *, reuse: bool) -> memoryview:
        """Map a block into memory. With `reuse`, later messages use it too."""
        pages = large_arrays.Pages(descriptor, size)
        pages.shared = True
        if reuse:
            self._block = memoryview(pages)
        return memoryview(pages)


def _pickle_without_large_arrays(message: Any) -> tuple[bytes, list[memoryview]]:
    """Return the pickle, and the buffers of the large arrays that were left out of it."""
    arrays: list[memoryview] = []

    def keep_in_pickle(buffer: pickle.PickleBuffer) -> bool:
        raw = buffer.raw()
        if raw.nbytes < _LARGE_BYTES:
            return True
        arrays.append(raw)
        return False

    return pickle.dumps(message, protocol=5, buffer_callback=keep_in_pickle), arrays


def _header(new_block_size: int, arrays: Sequence[memoryview]) -> bytes:
    sizes = [array.nbytes for array in arrays]
    return _HEADER.pack(new_block_size, len(sizes)) + struct.pack(f"<{len(sizes)}Q", *sizes)


def _copy_arrays(
    arrays: Sequence[memoryview], block: memoryview, offsets: Sequence[int], *, move: bool
) -> None:
    """Copy arrays into a block. With `move`, large arrays release their memory as they go."""
    for array, offset in zip(arrays, offsets, strict=True):
        if move:
            large_arrays.move(array, block[offset : offset + array.nbytes])
        else:
            block[offset : offset + array.nbytes] = array


def _offsets(sizes: Sequence[int]) -> list[int]:
    """Return where each array starts in a block, followed by the total size."""
    return [0, *accumulate(size + -size % _ALIGNMENT for size in sizes)]


def _create_block(size: int) -> int | None:
    """Return the descriptor of new shared memory, or None if the system cannot provide it."""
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
