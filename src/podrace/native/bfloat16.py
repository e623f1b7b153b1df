"""Measures what bfloat16 gains in the kernels. That differs even among CPUs that have it."""

import ctypes
import time

from podrace.native.layout import aligned_zeros
from podrace.native.structs import TILE, address

_UNITS = 256
_TRIALS = 8


def product_speedup(library: ctypes.CDLL) -> float:
    """Return how many times as fast a wide layer's product is in bfloat16 as in float32."""
    matrices = [aligned_zeros(_UNITS * columns) for columns in (_UNITS, TILE, TILE)]
    addresses = [ctypes.c_void_p(address(matrix)) for matrix in matrices]

    def seconds(in_bfloat16: bool) -> float:
        started = time.perf_counter()
        library.multiply_matrices(*addresses, _UNITS, _UNITS, TILE, in_bfloat16)
        return time.perf_counter() - started

    full, short = zip(*((seconds(False), seconds(True)) for _ in range(_TRIALS)), strict=True)
    return min(full) / min(short)
