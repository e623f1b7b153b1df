"""Opens stored runs, and checks that their weights fit the env and settings at hand."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from podrace.config.layers import Layer, file_layer, merge
from podrace.config.resolve import ResolvedConfig, translate_formats
from podrace.config.schema import NetworkConfig
from podrace.config.stored import stored_env
from podrace.config.yaml_writer import find_not_stored, section_data
from podrace.core.errors import InputError, shell_quote
from podrace.core.spaces import RoleSpec
from podrace.core.steps import SOLE_ROLE
from podrace.core.working_folder import absolute_path
from podrace.runs import checkpoints
from podrace.runs.checkpoints import Checkpoint, CheckpointManager, SavedRole
from podrace.runs.folder import CONFIG, SUMMARY, Run

_MAY_DIFFER = ("initial_std", "sequence_length", "custom")
"""The network settings that may differ from a checkpoint's.

A custom network's code may have moved, so only the shapes of its weights must match.
"""
_FOREIGN_SUFFIXES = (".pt", ".pth", ".onnx", ".nn")


def open_checkpoint(path: str | os.PathLike[str], which: str | int) -> tuple[Checkpoint, Path]:
    """Read a checkpoint file, or the checkpoint `which` of a run folder. Also return its path."""
    path = Path(path).expanduser()
    has_checkpoints = (path / checkpoints.FOLDER).is_dir()
    is_foreign_run = not has_checkpoints and any(path.glob("*/checkpoint.pt"))
    if is_foreign_run or path.suffix.lower() in _FOREIGN_SUFFIXES:
        raise InputError(
            f"{path} is from another trainer, or is an exported model. podrace starts only from "
            "its own runs and .safetensors checkpoints, as loading a .pt file can run code. Train "
            "once with podrace, and start from that."
        )
    if path.is_file():
        return checkpoints.read(path), path.absolute()
    # Run refuses what is not a run.
    run_folder = absolute_path(path) if has_checkpoints else Run(path).path
    return CheckpointManager(run_folder).get(which)


def first_weights(run: Run) -> str | None:
    """For a run that has no checkpoint, return the file that its first weights came from, if any.

    Raises InputError unless the run can start again with nothing lost.
    """
    again = (
        f"Train with its settings in a new folder: podrace train {shell_quote(run.path / CONFIG)}"
    )
    if not (run.path / SUMMARY).exists():
        raise InputError(
            f"{run.path} was stopped before training began. {again} (with its --init-from, if any)"
        )
    summary = run.summary
    if summary["env_steps"] and summary["status"] != "running":
        raise InputError(
            f"{run.path} trained for {summary['env_steps']:,} steps, but has no checkpoint. {again}"
        )
    init_from = summary["init_from"]
    if init_from and not Path(init_from).is_file():
        raise InputError(
            f"{run.path} has no checkpoint, and its first weights, {init_from}, are gone. {again} "
            "--init-from RUN"
        )
    return init_from


def stored_layers(run: Run, changes: Sequence[Layer]) -> list[Layer]:
    """Return a run's stored config, followed by `changes`.

    If they name another env, it keeps the stored wrappers and time limit, but not the arguments,
    unless `stored_env` finds that they apply to it too.
    """
    stored = file_layer(run.path / CONFIG)
    env = stored.data.get("env", {})
    env_id = merge(changes).get("env", {}).get("id", env.get("id"))
    if env:
        stored = replace(stored, data=stored.data | {"env": stored_env(env, env_id)})
    return [stored, *changes]


def network_layer(checkpoint: Checkpoint, file: Path, user_layers: Sequence[Layer]) -> Layer:
    """Return the network settings that a checkpoint's weights need.

    `custom` is left out, because only a user may name code to run. So is whatever another trainer's
    config in `user_layers` sets, because a role's settings here would override it.
    """
    left_out = {"custom", *_translated_network_keys(user_layers)}
    networks = {
        role: {key: value for key, value in _needed_network(saved).items() if key not in left_out}
        for role, saved in checkpoint.roles.items()
        if role not in checkpoint.progress.get("fixed", ())
    }
    if list(networks) == [SOLE_ROLE]:
        return Layer(str(file), {"network": networks[SOLE_ROLE]}, inherited=True)
    roles = {
        role: {"network": {key: value for key, value in network.items() if key not in _MAY_DIFFER}}
        for role, network in networks.items()
    }
    return Layer(str(file), {"roles": roles}, inherited=True)


def _needed_network(saved: SavedRole) -> dict[str, Any]:
    """Return the saved network settings, with defaults for any that are newer than the checkpoint.

    A critic that has no atoms need not stay that way, because a new run can start a new critic.
    """
    network = section_data(NetworkConfig()) | dict(saved.network)
    if network["atoms"] is None and not network["q_values"]:
        del network["atoms"]
    return network


def _translated_network_keys(layers: Sequence[Layer]) -> set[str]:
    """Return the network settings in `layers`, if they include another trainer's config."""
    translated = translate_formats(layers)
    if translated is layers:
        return set()
    network = merge(translated).get("network")
    return set(network) if isinstance(network, dict) else set()


def check_fit(
    resolved: ResolvedConfig, checkpoint: Checkpoint, roles: Mapping[str, RoleSpec]
) -> None:
    """Raise InputError unless a checkpoint's weights fit the config and the env's `roles`."""
    config = resolved.config
    restored = {
        role: saved
        for role, saved in checkpoint.roles.items()
        if not config.role(role).fixed and (role in roles or role in config.roles)
    }
    for role, saved in restored.items():
        _check_network(resolved, role, saved)
    if roles and not roles.keys() & checkpoint.roles.keys():
        raise InputError(
            f"The env's roles are {', '.join(roles)}, but the saved weights are for "
            f"{', '.join(checkpoint.roles)}."
        )
    for role in roles.keys() & restored.keys():
        if difference := roles[role].difference(checkpoint.roles[role].spec):
            of_role = f" of {role!r}" if len(roles) > 1 else ""
            raise InputError(f"The env does not fit the saved weights{of_role}: {difference}.")


def _check_network(resolved: ResolvedConfig, role: str, saved: SavedRole) -> None:
    section = f"roles.{role}.network" if resolved.config.role(role).network else "network"
    network = resolved.config.network_of(role)
    needed = _needed_network(saved)
    validated = dict(NetworkConfig.model_validate(needed))
    for name, value in network:
        if name in needed and name not in _MAY_DIFFER and value != validated[name]:
            raise resolved.error(
                f"{section}.{name}",
                f"the saved weights need {section}.{name} to be {needed[name]}.",
            )
    if setting := find_not_stored(network.model_dump(), section):
        raise InputError(f"This run's {setting} could not be stored. Give {section}.custom again.")
