"""Writes a run's policies as ONNX files."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from podrace.core.errors import InputError
from podrace.core.working_folder import working_folder_restored
from podrace.export.graph import is_model
from podrace.export.metadata import metadata_of
from podrace.export.model import to_onnx
from podrace.nets.devices import start_jax
from podrace.runs.checkpoints import Checkpoint
from podrace.runs.files import write_atomically
from podrace.runs.loading import open_checkpoint

_DEFAULT_NAME = "policy.onnx"
_MAX_LABEL_LENGTH = 48
"""In characters. Even at four bytes each, that many fit in a file's name."""
_MAX_PROTOBUF_BYTES = 2**31


def export_onnx(
    path: str | os.PathLike[str],
    out: str | os.PathLike[str] | None,
    *,
    unity: bool,
    godot: bool,
    checkpoint: str | int,
    role: str | None,
    network: Any,
) -> dict[str, Path]:
    """Do the work of `podrace.export_onnx`. If any role is refused, no file is written."""
    if unity and godot:
        raise InputError("A model is either for Unity or for Godot. Export one at a time.")
    source = Path(path).expanduser()
    saved, checkpoint_file = open_checkpoint(source, checkpoint)
    metadata = metadata_of(checkpoint_file)
    roles = list(saved.roles) if role is None else [saved.role(role)]
    target, named_by_user = _target_file(source, out)
    files = dict.fromkeys(roles, target)
    if len(roles if named_by_user else saved.roles) > 1:
        labels = _labels(saved.roles)
        for name in roles:
            files[name] = target.with_name(f"{target.stem}-{labels[name]}{target.suffix}")
    for file in files.values():
        _check_replaceable(file)

    if any(saved.roles[name].network["custom"] for name in roles):
        start_jax()
    destinations = {name: file.absolute() for name, file in files.items()}
    folder = target.absolute().parent
    with working_folder_restored():
        models = {
            name: _role_to_onnx(saved, name, unity=unity, godot=godot, network=network)
            for name in roles
        }
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{target} cannot be written to: {error.strerror}.") from None
    for name, file in destinations.items():
        write_atomically(file, models[name] + metadata)
    return files


def _target_file(source: Path, out: str | os.PathLike[str] | None) -> tuple[Path, bool]:
    """Return the file to write, before any role is added to its name, and whether `out` is it."""
    default = source.with_suffix(".onnx") if source.is_file() else source / _DEFAULT_NAME
    if out is None:
        return default, False
    target = Path(out).expanduser()
    if os.path.isdir(target):  # noqa: PTH112 (unlike Path.is_dir, this never raises)
        return target / default.name, False
    return target, True


def _role_to_onnx(saved: Checkpoint, role: str, *, unity: bool, godot: bool, network: Any) -> bytes:
    try:
        return to_onnx(saved.roles[role], unity=unity, godot=godot, network=network)
    except InputError as error:
        if len(saved.roles) == 1:
            raise
        raise InputError(f"The role {role!r} cannot be exported. {error}") from None


def _labels(roles: Iterable[str]) -> dict[str, str]:
    """Return a label for each role that is safe in a file's name, and unique whatever its case."""
    labels: dict[str, str] = {}
    for role in roles:
        label = re.sub(r"[^\w-]", "_", role)[:_MAX_LABEL_LENGTH]
        while label.casefold() in map(str.casefold, labels.values()):
            label += "_"
        labels[role] = label
    return labels


def _check_replaceable(file: Path) -> None:
    try:
        if file.exists() and not (file.is_file() and _is_empty_or_model(file)):
            raise InputError(f"{file} exists, and is not an ONNX model. Name another file.")
    except OSError as error:
        raise InputError(f"{file} cannot be written to: {error.strerror}.") from None


def _is_empty_or_model(file: Path) -> bool:
    size = file.stat().st_size
    return not size or (size < _MAX_PROTOBUF_BYTES and is_model(file.read_bytes()))
