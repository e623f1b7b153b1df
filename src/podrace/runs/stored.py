"""Opens stored runs, and checks that their weights fit the env and settings at hand."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from podrace.config.layers import Layer, file_layer, merge
from podrace.config.resolve import ResolvedConfig
from podrace.config.schema import NetworkConfig
from podrace.config.yaml_writer import NOT_STORED, find_not_stored
from podrace.core.errors import InputError
from podrace.core.references import reference_to
from podrace.core.spaces import RoleSpec
from podrace.core.steps import SOLE_ROLE
from podrace.runs import checkpoints
from podrace.runs.checkpoints import Checkpoint, CheckpointManager
from podrace.runs.folder import CONFIG, Run
from podrace.unity.mlagents.translation import translated

_NOT_SHAPE = ("initial_std", "sequence_length", "custom")
"""A custom network may have moved, so it is held only to the shapes of its weights."""


def open_checkpoint(path: str | os.PathLike[str], which: str | int) -> tuple[Checkpoint, Path]:
    """Read a checkpoint file, or one of a run folder's."""
    path = Path(path).expanduser()
    theirs = not (path / checkpoints.FOLDER).is_dir() and any(path.glob("*/checkpoint.pt"))
    if theirs or path.suffix.lower() in (".pt", ".pth", ".onnx", ".nn"):
        raise InputError(
            f"{path} is from another trainer, or is an exported model. podrace starts only from "
            "its own runs and .safetensors checkpoints, as loading a .pt file can run code. Train "
            "once with podrace, and start from that."
        )
    if path.is_file():
        return checkpoints.read(path), path
    return CheckpointManager(path if (path / checkpoints.FOLDER).is_dir() else Run(path).path).get(
        which
    )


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


def network_layer(checkpoint: Checkpoint, file: Path, given: Sequence[Layer]) -> Layer:
    """Return the settings that its weights need, but for any code: only a user may name that.

    A role's would beat an ML-Agents file that is `given`, so what that sets is left out.
    """
    theirs = (read := translated(given)) is not given and merge(read).get("network")
    left_out = {"custom", *(theirs if isinstance(theirs, dict) else ())}
    networks = {
        role: {key: value for key, value in saved.network.items() if key not in left_out}
        for role, saved in checkpoint.roles.items()
        if role not in checkpoint.progress.get("fixed", ())
    }
    if list(networks) == [SOLE_ROLE]:
        return Layer(str(file), {"network": networks[SOLE_ROLE]}, inherited=True)
    roles = {
        role: {"network": {key: value for key, value in it.items() if key not in _NOT_SHAPE}}
        for role, it in networks.items()
    }
    return Layer(str(file), {"roles": roles}, inherited=True)


def check_fit(
    resolved: ResolvedConfig, checkpoint: Checkpoint, roles: Mapping[str, RoleSpec]
) -> None:
    config = resolved.config
    played = {
        role: saved
        for role, saved in checkpoint.roles.items()
        if not config.role(role).fixed and (role in roles or role in config.roles)
    }
    for role, saved in played.items():
        section = f"roles.{role}.network" if config.role(role).network else "network"
        needed = NetworkConfig.model_validate(saved.network)
        for name, value in config.network_of(role):
            if name not in _NOT_SHAPE and value != getattr(needed, name):
                raise resolved.error(
                    f"{section}.{name}",
                    f"the saved weights need {section}.{name} to be {saved.network[name]}.",
                )
        if setting := find_not_stored(config.network_of(role).model_dump(), section):
            raise InputError(
                f"This run's {setting} could not be stored. Give {section}.custom again."
            )
    if roles and not roles.keys() & checkpoint.roles.keys():
        raise InputError(
            f"The env's roles are {', '.join(roles)}, but the saved weights are for "
            f"{', '.join(checkpoint.roles)}."
        )
    for role in roles.keys() & played.keys():
        if difference := roles[role].difference(checkpoint.roles[role].spec):
            whose = f" of {role!r}" if len(roles) > 1 else ""
            raise InputError(f"The env does not fit the saved weights{whose}: {difference}.")
