"""Opens stored runs, and checks that their weights fit the env and settings at hand."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from podrace.config.layers import Layer, file_layer
from podrace.config.resolve import Resolved
from podrace.config.schema import NetworkConfig
from podrace.core.errors import InputError
from podrace.core.spaces import RoleSpec
from podrace.runs import checkpoints
from podrace.runs.checkpoints import Checkpoint, Shelf
from podrace.runs.folder import CONFIG, Run


def open_checkpoint(path: str | os.PathLike[str], which: str | int) -> tuple[Checkpoint, Path]:
    """Read a checkpoint file, or one of a run folder's."""
    path = Path(path).expanduser()
    if path.is_file():
        return checkpoints.read(path), path
    return Shelf(path if (path / checkpoints.FOLDER).is_dir() else Run(path).path).get(which)


def stored_layers(run: Run, changes: Sequence[Layer]) -> list[Layer]:
    """A new env does not inherit the stored one's arguments, but keeps its wrappers and limit."""
    stored = file_layer(run.path / CONFIG)
    env = stored.data.get("env", {})
    if any(
        layer.data.get("env", {}).get("id", env.get("id")) != env.get("id") for layer in changes
    ):
        stored = replace(stored, data=stored.data | {"env": env | {"kwargs": {}}})
    return [stored, *changes]


def check_fit(resolved: Resolved, checkpoint: Checkpoint, roles: Mapping[str, RoleSpec]) -> None:
    saved = NetworkConfig.model_validate(checkpoint.network)
    for name, value in resolved.config.network:
        if name != "initial_std" and value != getattr(saved, name):
            raise resolved.error(
                f"network.{name}",
                f"the saved weights need network.{name} to be {checkpoint.network[name]}.",
            )
    if roles and not roles.keys() & checkpoint.roles.keys():
        raise InputError(
            f"The env's roles are {', '.join(roles)}, but the saved weights are for "
            f"{', '.join(checkpoint.roles)}."
        )
    for role in roles.keys() & checkpoint.roles.keys():
        if difference := roles[role].difference(checkpoint.roles[role].spec):
            raise InputError(f"The env does not fit the saved weights: {difference}.")
