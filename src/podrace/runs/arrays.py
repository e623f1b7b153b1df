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


class Damaged(InputError):
    """A file is cut short or altered."""


def _checksum(header: str, arrays: Arrays) -> str:
    return hashlib.sha256((header + digest({"": arrays})).encode()).hexdigest()


def write_arrays(path: Path, header: dict[str, Any], arrays: Arrays) -> None:
    arrays = {name: np.asarray(values, order="C") for name, values in arrays.items()}
    text = json.dumps({"format_version": FORMAT_VERSION, **header})
    metadata = {"podrace": text, "sha256": _checksum(text, arrays)}
    write_atomically(path, safetensors.numpy.save(arrays, metadata))


def read_arrays(path: Path, kind: str) -> tuple[dict[str, Any], Arrays]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        header = json.loads(metadata["podrace"])
    except (safetensors.SafetensorError, OSError, KeyError, ValueError, TypeError) as error:
        raise Damaged(f"{path} is not a whole podrace {kind} ({error}).") from None
    check_version(header, path)
    if metadata.get("sha256") != _checksum(metadata["podrace"], arrays):
        raise Damaged(f"{path} is damaged: its contents do not match its checksum.")
    if (found := header.get("kind", "checkpoint")) != kind:
        raise InputError(f"{path} is a {found}, not a {kind}.")
    return header, arrays


def under(prefix: str, arrays: Arrays) -> Arrays:
    return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}
