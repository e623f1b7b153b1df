"""The learners' replay buffers: one file for the run, which each regular save replaces.

A buffer may fill most of the machine's memory, so writing and reading never copy all of it at once.
"""

import json
import warnings
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from podrace.core.errors import PodraceError
from podrace.core.large_arrays import PIECE_BYTES
from podrace.core.learner import Column
from podrace.core.spaces import Array, Arrays
from podrace.runs.checkpoints import FOLDER
from podrace.runs.files import FORMAT_VERSION, check_version, replacing

FILE = f"{FOLDER}/replay.safetensors"


class _StoredColumn:
    """An array in an open safetensors file, which is read some rows at a time.

    It holds no slice, because that keeps the file mapped, and Windows cannot replace a mapped file.
    """

    def __init__(self, file: Any, name: str) -> None:
        self._file = file
        self._name = name
        self._shape = file.get_slice(name).get_shape()

    def __len__(self) -> int:
        return self._shape[0]

    def __getitem__(self, rows: slice) -> Array:
        array = self._file.get_slice(self._name) if all(self._shape) else np.zeros(self._shape)
        return array[rows]


def _checksum(column: Column) -> int:
    crc = 0
    rows_per_chunk = max(1, PIECE_BYTES // max(1, column[0:1].nbytes))
    for start in range(0, len(column), rows_per_chunk):
        end = min(start + rows_per_chunk, len(column))
        crc = zlib.crc32(column[start:end].tobytes(), crc)
    return crc


def write(run: Path, roles: Mapping[str, Arrays]) -> None:
    """Replace the run's replay file with each role's arrays."""
    arrays = {
        f"{index}/{name}": values
        for index, columns in enumerate(roles.values())
        for name, values in columns.items()
    }
    checksums = {
        role: {name: _checksum(values) for name, values in columns.items()}
        for role, columns in roles.items()
    }
    header = json.dumps({"format_version": FORMAT_VERSION, "roles": checksums})
    with replacing(run / FILE) as partial:
        try:
            safetensors.numpy.save_file(arrays, partial, {"podrace": header})
        except safetensors.SafetensorError as error:
            raise PodraceError(f"{run / FILE} could not be written to: {error}") from None


@contextmanager
def opened(run: Path) -> Iterator[dict[str, dict[str, Column]]]:
    """Yield each role's columns. A file that is absent or damaged has no roles."""
    path = run / FILE
    roles = {}
    with ExitStack() as stack:
        try:
            if path.exists():
                roles = _verified_columns(
                    stack.enter_context(safetensors.safe_open(path, "numpy")), path
                )
        except (safetensors.SafetensorError, OSError, KeyError, json.JSONDecodeError) as error:
            warnings.warn(f"{path} is damaged ({error}). The replay starts empty.", stacklevel=2)
        yield roles


def _verified_columns(file: Any, path: Path) -> dict[str, dict[str, Column]]:
    header = json.loads((file.metadata() or {})["podrace"])
    check_version(header, path)
    roles: dict[str, dict[str, Column]] = {}
    for index, (role, checksums) in enumerate(header["roles"].items()):
        roles[role] = {name: _StoredColumn(file, f"{index}/{name}") for name in checksums}
        if checksums != {name: _checksum(column) for name, column in roles[role].items()}:
            raise OSError("its contents do not match their checksum")
    return roles
