"""The learners' replay buffers: one file for the run, which each regular save replaces.

It may be most of the machine's memory, so it is never copied whole on the way out or back.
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

from podrace.core.bulk import PIECE_BYTES
from podrace.core.errors import PodraceError
from podrace.core.learner import Column
from podrace.core.spaces import Array, Arrays
from podrace.runs.checkpoints import FOLDER
from podrace.runs.files import FORMAT_VERSION, check_version, replacing

FILE = f"{FOLDER}/replay.safetensors"


class _Stored:
    """It keeps no slice, which would keep the file mapped: Windows cannot replace such a file."""

    def __init__(self, file: Any, name: str) -> None:
        self._file, self._name = file, name
        self._shape = file.get_slice(name).get_shape()

    def __len__(self) -> int:
        return self._shape[0]

    def __getitem__(self, rows: slice) -> Array:
        whole = self._file.get_slice(self._name) if all(self._shape) else np.zeros(self._shape)
        return whole[rows]


def _checksum(column: Column) -> int:
    crc, piece = 0, max(1, PIECE_BYTES // max(1, column[0:1].nbytes))
    for start in range(0, len(column), piece):
        crc = zlib.crc32(column[start : min(start + piece, len(column))].tobytes(), crc)
    return crc


def write(run: Path, roles: Mapping[str, Arrays]) -> None:
    arrays = {f"{i}/{k}": v for i, own in enumerate(roles.values()) for k, v in own.items()}
    sums = {role: {k: _checksum(v) for k, v in own.items()} for role, own in roles.items()}
    header = json.dumps({"format_version": FORMAT_VERSION, "roles": sums})
    with replacing(run / FILE) as partial:
        try:
            safetensors.numpy.save_file(arrays, partial, {"podrace": header})
        except safetensors.SafetensorError as error:
            raise PodraceError(f"{run / FILE} could not be written to: {error}") from None


@contextmanager
def opened(run: Path) -> Iterator[dict[str, dict[str, Column]]]:
    """Yield each role's columns. A file that is absent or damaged has no roles."""
    path, roles = run / FILE, {}
    with ExitStack() as stack:
        try:
            if path.exists():
                roles = _columns(stack.enter_context(safetensors.safe_open(path, "numpy")), path)
        except (safetensors.SafetensorError, OSError, KeyError, json.JSONDecodeError) as error:
            warnings.warn(f"{path} is damaged ({error}). The replay starts empty.", stacklevel=2)
        yield roles


def _columns(file: Any, path: Path) -> dict[str, dict[str, Column]]:
    header = json.loads((file.metadata() or {})["podrace"])
    check_version(header, path)
    roles: dict[str, dict[str, Column]] = {}
    for index, (role, sums) in enumerate(header["roles"].items()):
        roles[role] = {name: _Stored(file, f"{index}/{name}") for name in sums}
        if sums != {name: _checksum(column) for name, column in roles[role].items()}:
            raise OSError("its contents do not match their checksum")
    return roles
