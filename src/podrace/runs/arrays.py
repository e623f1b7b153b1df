"""Named arrays in a safetensors file, with JSON in its header and a checksum over both."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from podrace.core.errors import InputError
from podrace.core.learner import digest
from podrace.core.spaces import Arrays
from podrace.runs.files import FORMAT_VERSION, check_version, write_atomically


class DamagedFileError(InputError):
    """The error for a file that was cut short or altered."""


def _checksum(header: str, arrays: Arrays) -> str:
    return hashlib.sha256((header + digest({"": arrays})).encode()).hexdigest()


def write_arrays(path: Path, header: dict[str, Any], arrays: Arrays) -> None:
    """Write the file atomically. The format version is added to `header`."""
    arrays = {name: np.asarray(values, order="C") for name, values in arrays.items()}
    text = json.dumps({"format_version": FORMAT_VERSION, **header})
    metadata = {"podrace": text, "sha256": _checksum(text, arrays)}
    write_atomically(path, safetensors.numpy.save(arrays, metadata))


def read_arrays(path: Path, kind: str) -> tuple[dict[str, Any], Arrays]:
    """Return the header and arrays of a file, which must be of this `kind` and undamaged."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        header = json.loads(metadata["podrace"])
    except (safetensors.SafetensorError, OSError, KeyError, ValueError, TypeError) as error:
        raise DamagedFileError(f"{path} is not a whole podrace {kind} ({error}).") from None
    check_version(header, path)
    if metadata.get("sha256") != _checksum(metadata["podrace"], arrays):
        raise DamagedFileError(f"{path} is damaged: its contents do not match its checksum.")
    if (stored_kind := header.get("kind", "checkpoint")) != kind:
        raise InputError(f"{path} is a {stored_kind}, not a {kind}.")
    return header, arrays


def arrays_under(prefix: str, arrays: Arrays) -> Arrays:
    """Return the arrays whose names start with `prefix`, and remove it from their names."""
    return {
        name.removeprefix(prefix): values
        for name, values in arrays.items()
        if name.startswith(prefix)
    }
