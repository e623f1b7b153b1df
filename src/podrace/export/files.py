"""Writes a run's policies as ONNX files."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from podrace.core.errors import InputError
from podrace.export.graph import is_model
from podrace.export.model import to_onnx
from podrace.nets.devices import start_jax
from podrace.runs.files import write_atomically
from podrace.runs.stored import open_checkpoint

_USUAL_NAME = "policy.onnx"
_LONGEST_LABEL = 48
"""In characters, which at four bytes each still fit in a file's name."""


def export_onnx(
    path: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    unity: bool = False,
    checkpoint: str | int = "latest",
    role: str | None = None,
    network: Any = None,
) -> dict[str, Path]:
    """Write the policy in a run folder or a checkpoint file as ONNX. Return each role's file.

    `out` is a file or a folder, and by default policy.onnx in the run's. Without a `role`, each of
    several gets a file that ends in its name. `unity` makes a model for Unity's ML-Agents package.
    `checkpoint` and `network` are as in `load`.
    """
    source = Path(path).expanduser()
    saved, _ = open_checkpoint(source, checkpoint)
    roles = list(saved.roles) if role is None else [saved.role(role)]
    usual = source.with_suffix(".onnx") if source.is_file() else source / _USUAL_NAME
    target = usual if out is None else Path(out).expanduser()
    named_file = out is not None and not os.path.isdir(target)  # noqa: PTH112 (it never raises)
    if out is not None and not named_file:
        target /= usual.name
    files = dict.fromkeys(roles, target)
    if len(roles if named_file else saved.roles) > 1:
        labels = _labels(saved.roles)
        files = {it: target.with_name(f"{target.stem}-{labels[it]}{target.suffix}") for it in roles}
    for file in files.values():
        _check_replaceable(file)

    if any(saved.roles[it].network["custom"] for it in roles):
        start_jax()
    models = {}
    for name in roles:
        try:
            models[name] = to_onnx(saved.roles[name], unity=unity, network=network)
        except InputError as error:
            if len(saved.roles) == 1:
                raise
            raise InputError(f"The role {name!r} cannot be exported. {error}") from None
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{target} cannot be written to: {error.strerror}.") from None
    for name, file in files.items():
        write_atomically(file, models[name])
    return files


def _labels(roles: Iterable[str]) -> dict[str, str]:
    """Make each role's name safe in a file's, and distinct even where case is ignored."""
    labels: dict[str, str] = {}
    for role in roles:
        label = re.sub(r"[^\w-]", "_", role)[:_LONGEST_LABEL]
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
    return not size or (size < 2**31 and is_model(file.read_bytes()))  # Protobuf's limit.
