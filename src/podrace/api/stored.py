"""Opens stored runs, and checks that their weights fit the env and settings at hand."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from podrace.config.layers import Layer, file_layer, merge
from podrace.config.resolve import Resolved
from podrace.config.schema import NetworkConfig
from podrace.config.yaml_writer import NOT_STORED, find_not_stored
from podrace.core.errors import InputError
from podrace.core.references import reference_to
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
    """Another env does not inherit the stored one's arguments, but keeps its wrappers and limit."""
    stored = file_layer(run.path / CONFIG)
    env = stored.data.get("env", {})
    given = merge(changes).get("env", {}).get("id", env.get("id"))
    name = reference_to(given) or given
    if env.get("kwargs") and env.get("id") not in (name, NOT_STORED):
        warnings.warn(
            f"The stored env's arguments, {env['kwargs']}, are not passed to {name}.", stacklevel=2
        )
        stored = replace(stored, data=stored.data | {"env": env | {"kwargs": {}}})
    return [stored, *changes]


def check_fit(resolved: Resolved, checkpoint: Checkpoint, roles: Mapping[str, RoleSpec]) -> None:
    saved = NetworkConfig.model_validate(checkpoint.network)
    for name, value in resolved.config.network:
        # A custom network may have moved, so it is held only to the shapes of its weights.
        if name not in ("initial_std", "sequence_length", "custom") and value != getattr(
            saved, name
        ):
            raise resolved.error(
                f"network.{name}",
                f"the saved weights need network.{name} to be {checkpoint.network[name]}.",
            )
    if setting := find_not_stored(resolved.config.network.model_dump(), "network"):
        raise InputError(f"This run's {setting} could not be stored. Give network.custom again.")
    if roles and not roles.keys() & checkpoint.roles.keys():
        raise InputError(
            f"The env's roles are {', '.join(roles)}, but the saved weights are for "
            f"{', '.join(checkpoint.roles)}."
        )
    for role in roles.keys() & checkpoint.roles.keys():
        if difference := roles[role].difference(checkpoint.roles[role].spec):
            raise InputError(f"The env does not fit the saved weights: {difference}.")
