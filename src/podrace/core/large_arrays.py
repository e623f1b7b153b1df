"""Large arrays that release their memory piece by piece while they are copied.

Image observations pass from the env to the recorder and then to a batch. Each stage moves them
instead of keeping a copy, so a batch needs only its own size in memory. The arrays are
page-aligned, which also lets JAX use them on the CPU without a copy. Memory is released early only
on Linux.
"""

import contextlib
import math
import mmap
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_MIN_BYTES_TO_MOVE = 1 << 20
PIECE_BYTES = 1 << 22
"""How much is copied before the memory that held it is released."""


class Pages(mmap.mmap):
    """A memory map whose pages `move` is allowed to release."""

    shared = False
    """Whether it is shared between processes."""


def zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Return an array of zeros that takes up memory only where it is written."""
    num_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    if sys.platform == "win32" or not num_bytes:
        return np.zeros(shape, dtype)
    return np.ndarray(shape, dtype, Pages(-1, num_bytes, flags=mmap.MAP_PRIVATE))


def move(source: Any, target: Any) -> None:
    """Copy one flat buffer of bytes to another. `source` must not be read afterwards."""
    pages = source
    while not isinstance(pages, mmap.mmap | None):
        pages = pages.obj if isinstance(pages, memoryview) else getattr(pages, "base", None)
    for start in range(0, len(source), PIECE_BYTES):
        piece = source[start : start + PIECE_BYTES]
        target[start : start + PIECE_BYTES] = piece
        if isinstance(pages, Pages):
            _release(pages, piece)


def move_together(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Concatenate along the first axis. The parts must not be read afterwards."""
    if sum(part.nbytes for part in parts) < _MIN_BYTES_TO_MOVE:
        return np.concatenate(parts)
    joined = zeros((sum(map(len, parts)), *parts[0].shape[1:]), parts[0].dtype)
    start = 0
    for part in parts:
        move(part.ravel().view(np.uint8), joined[start : start + len(part)].ravel().view(np.uint8))
        start += len(part)
    return joined


def _release(pages: Pages, piece: Any) -> None:
    """Release every page that lies completely inside `piece`."""
    if sys.platform == "linux":
        offset = _address(piece) - _address(pages)
        start = offset + -offset % mmap.PAGESIZE
        length = (offset + len(piece) - start) // mmap.PAGESIZE * mmap.PAGESIZE
        if length > 0:
            advice = mmap.MADV_REMOVE if pages.shared else mmap.MADV_DONTNEED
            with contextlib.suppress(OSError):  # It fails for locked memory, and in some sandboxes.
                pages.madvise(advice, start, length)


def _address(buffer: Any) -> int:
    return np.frombuffer(buffer, np.uint8).ctypes.data
