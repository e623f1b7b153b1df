"""Loads what the settings name for fixed roles, starting weights and evaluation opponents."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from podrace.config.league import RANDOM, PlayerConfig
from podrace.config.resolve import ResolvedConfig
from podrace.config.schema import NetworkConfig
from podrace.config.yaml_writer import NOT_STORED, section_data
from podrace.core.errors import InputError, suggest
from podrace.core.matchups import FrozenPolicy, Player, PlayersByRole, ScriptedPlayer
from podrace.core.references import in_running_script, is_loaded, load_reference
from podrace.core.spaces import RoleSpec
from podrace.core.steps import Teams
from podrace.runs.checkpoints import Checkpoint, SavedRole
from podrace.runs.loading import check_fit, open_checkpoint


class Opponent(NamedTuple):
    """One entry of `eval.against`."""

    label: str
    players: PlayersByRole
    our_teams: list[int]
    """The teams that we can play, one at a time, while the opponent plays all the others."""


def find_fixed_players(
    resolved: ResolvedConfig, specs: Mapping[str, RoleSpec], checkpoint: Checkpoint | None
) -> dict[str, Player]:
    """Return the player of each fixed role.

    A run's own `checkpoint` has a copy of each player that came from a file. The copy is used if
    the setting is unchanged, since that file may since have changed or gone.
    """
    players: dict[str, Player] = {}
    copied_settings = checkpoint.progress.get("fixed", {}) if checkpoint else {}
    for role, settings in resolved.config.roles.items():
        if (choice := settings.fixed) is None:
            continue
        copy = checkpoint.roles.get(role) if checkpoint else None
        try:
            if copy and copied_settings.get(role) == section_data(choice):
                players[role] = _frozen_policy(resolved, choice, role, copy, specs)
            else:
                players |= _load_players(resolved, choice, [role], specs)
            if role not in players:
                raise InputError(f"{choice.label} has no role {role!r}. Choose one with `role`.")
        except InputError as error:
            raise resolved.error(f"roles.{role}.fixed", str(error)) from None
    return players


def find_starting_weights(
    resolved: ResolvedConfig, specs: Mapping[str, RoleSpec]
) -> dict[str, SavedRole]:
    """Return the weights of each role that has an `init_from` of its own."""
    weights = {}
    for role, settings in resolved.config.roles.items():
        if (choice := settings.init_from) is None:
            continue
        try:
            checkpoint, _ = open_checkpoint(str(choice.id), choice.checkpoint)
            same_name = role if role in checkpoint.roles else None
            weights[role] = checkpoint.roles[checkpoint.role(choice.role or same_name)]
            only_this_role = Checkpoint(0, {role: weights[role]}, {})
            check_fit(resolved, only_this_role, {role: specs[role]} if role in specs else {})
        except InputError as error:
            raise resolved.error(f"roles.{role}.init_from", str(error)) from None
    return weights


def find_opponents(
    resolved: ResolvedConfig,
    specs: Mapping[str, RoleSpec],
    teams: Teams,
    our_roles: Collection[str],
) -> list[Opponent]:
    """Return the opponents in `eval.against`. `our_roles` are those that we have weights for."""
    try:
        return [
            _load_opponent(resolved, choice, specs, teams, our_roles)
            for choice in resolved.config.eval.against
        ]
    except InputError as error:
        raise resolved.error("eval.against", str(error)) from None


def _load_opponent(
    resolved: ResolvedConfig,
    choice: PlayerConfig,
    specs: Mapping[str, RoleSpec],
    teams: Teams,
    our_roles: Collection[str],
) -> Opponent:
    if len(teams) < 2:
        raise InputError("an opponent needs an env with two teams or more.")
    fixed = {role for role in specs if resolved.config.role(role).fixed}
    team_roles = [set(roles) for roles in teams.values()]
    opposing_roles: dict[int, set[str]] = {}  # For each team that we can play.
    for team, roles in enumerate(team_roles):
        if (unfixed := roles - fixed) and unfixed.issubset(our_roles):
            opposing_roles[team] = set().union(*team_roles[:team], *team_roles[team + 1 :])
    players = _load_players(resolved, choice, sorted(set().union(*opposing_roles.values())), specs)
    our_teams = [
        team
        for team, roles in opposing_roles.items()
        if roles <= fixed | players.keys() and roles & players.keys()
    ]
    if not our_teams:
        raise InputError(
            f"{choice.label} has no weights for the teams that oppose {', '.join(our_roles)}."
        )
    return Opponent(choice.label, players, our_teams)


def _load_players(
    resolved: ResolvedConfig, choice: PlayerConfig, roles: list[str], specs: Mapping[str, RoleSpec]
) -> dict[str, Player]:
    """Return a player for each of the `roles` that the choice can play."""
    if (scripted := _scripted_player(choice)) is not None:
        return dict.fromkeys(roles, scripted)
    checkpoint, _ = open_checkpoint(str(choice.id), choice.checkpoint)
    # One saved role plays every role if the user named it, or if it is the only one and the env
    # has no role of its name.
    only_a_foreign_role = len(checkpoint.roles) == 1 and not checkpoint.roles.keys() & specs.keys()
    players: dict[str, Player] = {}
    for role in roles:
        source = checkpoint.role(choice.role) if choice.role or only_a_foreign_role else role
        if source in checkpoint.roles:
            players[role] = _frozen_policy(resolved, choice, role, checkpoint.roles[source], specs)
    return players


def _scripted_player(choice: PlayerConfig) -> ScriptedPlayer | None:
    """Return the random player or the user's function, or None for saved weights."""
    name = choice.id
    if name == NOT_STORED:
        raise InputError("this was a function that no file can name. Give it again.")
    if name == RANDOM:
        return ScriptedPlayer(None)
    if not isinstance(name, str):
        return ScriptedPlayer(name)
    if Path(name).exists():
        return None
    if ":" not in name.removeprefix(Path(name).drive):
        raise InputError(
            f"there is no run or file {name!r}.{suggest(name, [RANDOM])} A player is {RANDOM}, "
            "file.py:function, or the path of a run, checkpoint or snapshot."
        )
    if isinstance(in_running_script(name), str):
        load_reference(name)  # This raises if there is no such function.
    return ScriptedPlayer(name)


def _frozen_policy(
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
        # A custom network is code. Only the user's settings, never a file, may ask to import it.
        custom = resolved.config.network_of(role).custom
        if custom is None and not is_loaded(str(network.custom.id)):
            raise InputError(
                f"{choice.label} uses the network {network.custom.label}, and loading runs no code "
                f"unasked. Name it in roles.{role}.network.custom."
            )
        network = network.model_copy(update={"custom": custom or network.custom})
    actor_weights = {
        name: values for name, values in saved.state.weights.items() if name.startswith("acting.")
    }
    return FrozenPolicy(saved.spec, network, actor_weights)
