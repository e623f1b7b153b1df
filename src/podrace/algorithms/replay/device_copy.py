"""A copy of a replay buffer's observations on the learner's devices."""

from collections.abc import Mapping

import numpy as np

from podrace.core.spaces import CACHED, Array, Arrays
from podrace.nets.device_mesh import DeviceMesh
from podrace.nets.observation_cache import DeviceRows, ObservationCache

_MOST_UPLOADED_BYTES = 1 << 26


class DeviceCopy:
    """The update reads its observations from here, so the host sends it only their rows."""

    def __init__(
        self, like: Arrays, capacity: int, mesh: DeviceMesh, cache: ObservationCache | None
    ) -> None:
        """`like` is one observation, with the entries that are to be copied."""
        self.rows = DeviceRows(like, capacity, mesh.replicated)
        self._cache = cache
        self._most_rows = max(1, _MOST_UPLOADED_BYTES // sum(one.nbytes for one in like.values()))

    def write(self, rows: Array, obs: Mapping[str, Array]) -> None:
        """Store observations. Those that inference has uploaded do not leave the devices."""
        for start in range(0, len(rows), self._most_rows):
            piece = slice(start, start + self._most_rows)
            self._write_piece(rows[piece], {name: values[piece] for name, values in obs.items()})

    def _write_piece(self, rows: Array, obs: Arrays) -> None:
        size = 1 << (len(rows) - 1).bit_length()  # Each size needs a compile.
        cached = {}
        if self._cache is not None and CACHED in obs:
            cached = self._cache.take(obs[CACHED], size, self.rows.sharding)
        uploads = {
            name: obs[name].take(np.arange(size), axis=0, mode="clip")
            for name in self.rows.arrays.keys() - cached.keys()
        }
        self.rows.write(rows, {**uploads, **cached})
