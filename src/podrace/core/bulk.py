"""Large arrays that give their memory back piece by piece, as they are copied onward.

Frames pass from env to recorder to batch. Each hop moves them instead of copying them, so that a
batch in flight occupies its own size and no more. The arrays are page-aligned, which also lets JAX
use them on the CPU without a copy. Only Linux takes the pages back early.
"""

import contextlib
import math
import mmap
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_BULK_BYTES = 1 << 20
PIECE_BYTES = 1 << 22


class Pages(mmap.mmap):
    """Memory that `move` may release."""

    shared = False


def zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Return an array that takes up memory only where it is written."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if sys.platform == "win32" or not size:
        return np.zeros(shape, dtype)
    return np.ndarray(shape, dtype, Pages(-1, size, flags=mmap.MAP_PRIVATE))


def move(source: Any, target: Any) -> None:
    """Copy between flat buffers of bytes. `source` must not be read again."""
    pages = source
    while not isinstance(pages, mmap.mmap | None):
        pages = pages.obj if isinstance(pages, memoryview) else getattr(pages, "base", None)
    for start in range(0, len(source), PIECE_BYTES):
        piece = source[start : start + PIECE_BYTES]
        target[start : start + PIECE_BYTES] = piece
        if sys.platform == "linux" and isinstance(pages, Pages):
            offset = _address(piece) - _address(pages)
            first = offset + -offset % mmap.PAGESIZE
            length = (offset + len(piece) - first) // mmap.PAGESIZE * mmap.PAGESIZE
            if length > 0:
                advice = mmap.MADV_REMOVE if pages.shared else mmap.MADV_DONTNEED
                with contextlib.suppress(OSError):  # Locked memory, or a sandbox's kernel.
                    pages.madvise(advice, first, length)


def _address(buffer: Any) -> int:
    return np.frombuffer(buffer, np.uint8).ctypes.data


def move_together(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Concatenate. The parts must not be read again."""
    if sum(part.nbytes for part in parts) < _BULK_BYTES:
        return np.concatenate(parts)
    joined = zeros((sum(map(len, parts)), *parts[0].shape[1:]), parts[0].dtype)
    start = 0
    for part in parts:
        move(part.ravel().view(np.uint8), joined[start : start + len(part)].ravel().view(np.uint8))
        start += len(part)
    return joined
