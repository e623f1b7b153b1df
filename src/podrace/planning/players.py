"""Turns the settings that name fixed roles and opponents into players."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from podrace.config.league import RANDOM, PlayerConfig
from podrace.config.resolve import ResolvedConfig
from podrace.config.schema import NetworkConfig
from podrace.config.yaml_writer import NOT_STORED, section_data
from podrace.core.errors import InputError, suggest
from podrace.core.matchups import Contestant, FrozenPolicy, Player, ScriptedPlayer
from podrace.core.references import in_running_script, is_loaded, load_reference
from podrace.core.spaces import RoleSpec
from podrace.core.steps import Teams
from podrace.runs.checkpoints import Checkpoint, SavedRole
from podrace.runs.stored import check_fit, open_checkpoint


class Opponent(NamedTuple):
    label: str
    players: Contestant
    seats: list[int]
    """The teams that we can play while it plays the rest."""


def fixed_players(
    resolved: ResolvedConfig, specs: Mapping[str, RoleSpec], own: Checkpoint | None
) -> dict[str, Player]:
    """A run's `own` checkpoint has a copy of any saved player, so the source may change or go."""
    players: dict[str, Player] = {}
    copied = own.progress.get("fixed", {}) if own else {}
    for role, settings in resolved.config.roles.items():
        if (choice := settings.fixed) is None:
            continue
        try:
            if own and role in own.roles and copied.get(role) == section_data(choice):
                players[role] = _saved(resolved, choice, role, own.roles[role], specs)
                continue
            players |= _find(resolved, choice, [role], specs)
            if role not in players:
                raise InputError(f"{choice.label} has no role {role!r}. Choose one with `role`.")
        except InputError as error:
            raise resolved.error(f"roles.{role}.fixed", str(error)) from None
    return players


def starting_weights(
    resolved: ResolvedConfig, specs: Mapping[str, RoleSpec]
) -> dict[str, SavedRole]:
    starts = {}
    for role, settings in resolved.config.roles.items():
        if (choice := settings.init_from) is None:
            continue
        try:
            checkpoint, _ = open_checkpoint(str(choice.id), choice.checkpoint)
            source = checkpoint.role(choice.role or (role if role in checkpoint.roles else None))
            starts[role] = checkpoint.roles[source]
            alone = Checkpoint(0, {role: starts[role]}, {})
            check_fit(resolved, alone, {role: specs[role]} if role in specs else {})
        except InputError as error:
            raise resolved.error(f"roles.{role}.init_from", str(error)) from None
    return starts


def find_opponents(
    resolved: ResolvedConfig, specs: Mapping[str, RoleSpec], teams: Teams, ours: Collection[str]
) -> list[Opponent]:
    """`ours` are the roles that we have weights for."""
    config, opponents = resolved.config, []
    fixed = {role for role in specs if config.role(role).fixed}
    casts = [set(roles) for roles in teams.values()]
    playable = [i for i, cast in enumerate(casts) if cast - fixed and cast - fixed <= set(ours)]
    rivals = {i: {r for j, cast in enumerate(casts) if j != i for r in cast} for i in playable}
    for choice in config.eval.against:
        try:
            if len(teams) < 2:
                raise InputError("an opponent needs an env with two teams or more.")
            players = _find(resolved, choice, sorted(set().union(*rivals.values())), specs)
            seats = [
                seat
                for seat, roles in rivals.items()
                if roles <= fixed | players.keys() and roles & players.keys()
            ]
            if not seats:
                raise InputError(
                    f"{choice.label} has no weights for the teams that oppose {', '.join(ours)}."
                )
        except InputError as error:
            raise resolved.error("eval.against", str(error)) from None
        opponents.append(Opponent(choice.label, players, seats))
    return opponents


def _find(
    resolved: ResolvedConfig, choice: PlayerConfig, roles: list[str], specs: Mapping[str, RoleSpec]
) -> dict[str, Player]:
    """Return a player for each of the `roles` that the choice can play."""
    name = choice.id
    if name == NOT_STORED:
        raise InputError("this was a function that no file can name. Give it again.")
    if name == RANDOM or not isinstance(name, str):
        return dict.fromkeys(roles, ScriptedPlayer(None if name == RANDOM else name))
    if not Path(name).exists():
        if ":" not in name.removeprefix(Path(name).drive):
            raise InputError(
                f"there is no run or file {name!r}.{suggest(name, [RANDOM])} A player is {RANDOM}, "
                "file.py:function, or the path of a run, checkpoint or snapshot."
            )
        if isinstance(in_running_script(name), str):
            load_reference(name)
        return dict.fromkeys(roles, ScriptedPlayer(name))
    saved, _ = open_checkpoint(name, choice.checkpoint)
    stands_in = choice.role or (len(saved.roles) == 1 and not saved.roles.keys() & specs.keys())
    sources = {role: saved.role(choice.role) if stands_in else role for role in roles}
    return {
        role: _saved(resolved, choice, role, saved.roles[source], specs)
        for role, source in sources.items()
        if source in saved.roles
    }


def _saved(
    resolved: ResolvedConfig,
    choice: PlayerConfig,
    role: str,
    saved: SavedRole,
    specs: Mapping[str, RoleSpec],
) -> FrozenPolicy:
    if role in specs and (difference := specs[role].difference(saved.spec)):
        raise InputError(f"{choice.label} cannot play role {role!r}: in this env, {difference}.")
    network = NetworkConfig.model_validate(saved.network)
    if network.custom is not None:
        # It is code, which only the user's own settings may name.
        custom = resolved.config.network_of(role).custom
        if custom is None and not is_loaded(str(network.custom.id)):
            raise InputError(
                f"{choice.label} uses the network {network.custom.label}, and loading runs no code "
                f"unasked. Name it in roles.{role}.network.custom."
            )
        network = network.model_copy(update={"custom": custom or network.custom})
    acting = {name: v for name, v in saved.state.weights.items() if name.startswith("acting.")}
    return FrozenPolicy(saved.spec, network, acting)
