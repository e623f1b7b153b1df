"""Puts a run's interface into an ONNX model's metadata."""

import json
import warnings
from pathlib import Path

from podrace.core.errors import InputError
from podrace.export.graph import onnx
from podrace.runs import checkpoints
from podrace.runs.interface import read_interface


def metadata_of(checkpoint_file: Path) -> bytes:
    """Return bytes to append to a model. Protobuf merges messages that follow each other."""
    folder = checkpoint_file.resolve().parent
    try:
        interface = read_interface(folder.parent) if folder.name == checkpoints.FOLDER else {}
    except InputError as error:
        warnings.warn(f"The model gets no names or units. {error}", stacklevel=2)
        return b""
    model = onnx.ModelProto()
    for key, value in interface.items():
        is_plain_text = isinstance(value, str) and value.isprintable()
        model.metadata_props.add(key=key, value=value if is_plain_text else json.dumps(value))
    return model.SerializeToString()
