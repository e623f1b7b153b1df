"""Holds the settings of roles, teams and self-play against the env, before a run starts."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from podrace.config.layers import merge
from podrace.config.league import EVERY_TEAM, SelfPlayConfig
from podrace.config.resolve import ResolvedConfig
from podrace.config.schema import Config, NetworkConfig
from podrace.core.errors import InputError, suggest
from podrace.core.spaces import RoleSpec
from podrace.core.steps import Teams


def without_strays(
    resolved: ResolvedConfig, specs: Mapping[str, RoleSpec], teams: Teams
) -> ResolvedConfig:
    """Drop the roles that only saved weights name, if the env is known to lack them."""
    given = merge([layer for layer in resolved.layers if not layer.inherited]).get("roles", {})
    wanted = {*specs, *map(str, given)}
    if resolved.config.only_listed_roles:
        wanted = {*map(str, given)}
    elif not teams:
        return resolved
    roles = {name: it for name, it in resolved.config.roles.items() if name in wanted}
    return replace(resolved, config=resolved.config.model_copy(update={"roles": roles}))


def lonely_roles(config: Config, specs: Collection[str], teams: Teams) -> list[tuple[str, str]]:
    """Warn of a critic that was to read a team, and has only its own agent."""
    roles = dict.fromkeys(role for cast in teams.values() for role in cast) or specs
    advice = " If the roles cooperate, set teams to {all: '*'}." * bool(teams)
    return [
        (
            "no_teammates",
            f"Role {role!r} has no teammates, so {algorithm.name} does no more than ppo.{advice}",
        )
        for role in roles
        if (algorithm := config.algorithm_of(role)).TEAM
        and not (config.role(role).fixed or getattr(algorithm, "max_teammates", None))
        and all(sum(cast.values()) == 1 for cast in teams.values() if role in cast)
    ]


def idle_settings(config: Config, specs: Mapping[str, RoleSpec]) -> list[tuple[str, str]]:
    """Warn of network settings that change nothing. ML-Agents' defaults include some."""
    messages = []
    for role, spec in specs.items():
        network, usual = config.network_of(role), NetworkConfig()
        if network.style == "mlagents" or config.role(role).fixed:
            continue
        whose = f"Role {role!r}: " * (len(specs) > 1)
        messages += [
            f"{whose}network.{name} does nothing unless network.memory is gru or lstm."
            for name in ("memory_size", "sequence_length")
            if not network.memory and getattr(network, name) != getattr(usual, name)
        ]
        if network.hypernetwork and not any(leaf.goal for leaf in spec.observation):
            messages.append(f"{whose}network.hypernetwork does nothing with no goal observation.")
    return [("idle_setting", message) for message in messages]


def unseen_roles(config: Config, specs: Mapping[str, RoleSpec]) -> list[tuple[str, str]]:
    """Warn of a role that may only be late, and has a name like that of one that is here."""
    absent = [role for role in config.roles if role not in specs]
    return [
        ("unseen_role", f"No agent of {role!r} has appeared yet.{hint}")
        for role in absent
        if (hint := suggest(role, specs))
    ]


def unsquashed_roles(config: Config, specs: Mapping[str, RoleSpec]) -> list[str]:
    """Return those whose algorithm would by itself squash their continuous actions."""
    wanting = (role for role in specs if config.algorithm_of(role).NETWORK.get("squash"))
    return [it for it in wanting if specs[it].continuous and not config.network_of(it).squash]


def check_roles(
    resolved: ResolvedConfig, specs: Collection[str], teams: Teams, crowded: bool
) -> None:
    """A `crowded` env may yet bring any role."""
    config = resolved.config
    roles = [*dict.fromkeys([*specs, *(role for cast in teams.values() for role in cast)])]
    for name, settings in config.roles.items():
        named = any(name in it.data.get("roles", ()) for it in resolved.layers if not it.inherited)
        may_come = crowded or (settings.agents and len(teams) < 2)
        if named and name not in roles and not may_come:
            problem = "no agent is in" if settings.agents else "the env has no"
            raise resolved.error(f"roles.{name}", _unknown(f"{problem} role", name, roles))
        if settings.fixed and settings.stop:
            raise resolved.error(
                f"roles.{name}.stop", "a fixed role does not learn, so cannot stop."
            )
    refuse_unlisted(config, roles)
    roles += [name for name in config.roles if name not in roles and crowded]
    learning = [role for role in roles if not config.role(role).fixed]
    if config.has_ghosts and not crowded:
        raise resolved.error("ghosts", "ghosts are for Unity. For other envs, use self_play.")
    if config.only_listed_roles or not crowded:
        _check_lessons(resolved, roles)
    if roles and not learning:
        raise resolved.error("roles", "every role is fixed, so there is nothing to train.")
    if config.teams and list(config.teams) != list(teams):
        raise resolved.error("teams", "this env's agents have no names to form teams from.")
    if len(learning) > 1 and config.stop.mean_return is not None:
        raise resolved.error(
            "stop.mean_return",
            f"the roles {', '.join(learning)} each have a mean return. Say whose, as in "
            f'--set "stop.when=roles/{learning[0]}/mean_return >= {config.stop.mean_return:g}".',
        )
    for role in learning:
        if config.algorithm_of(role).TEAM and config.network_of(role).shared_critic:
            raise resolved.error(
                "network.shared_critic",
                "a critic that reads a team cannot share the actor's layers.",
            )
    if len(teams) < 2 and config.self_play != SelfPlayConfig():
        hint = " Divide its agents under teams." if teams else " For Unity, use ghosts." * crowded
        raise resolved.error("self_play", f"self_play needs two teams, and the env has one.{hint}")
    if steps := config.self_play.turn_steps:
        setting = "self_play.turn_steps"
        for name in steps.keys() - {*teams, EVERY_TEAM}:
            raise resolved.error(f"{setting}.{name}", _unknown("the env has no team", name, teams))
        for name, cast in teams.items():
            if cast.keys() & learning and not steps.keys() & {name, EVERY_TEAM}:
                raise resolved.error(setting, f"{setting} has no length for team {name!r}.")


def refuse_unlisted(config: Config, roles: Collection[str]) -> None:
    unlisted = [role for role in roles if role not in config.roles]
    if config.only_listed_roles and unlisted:
        raise InputError(
            f"The settings have nothing for {unlisted[0]!r}.{suggest(unlisted[0], config.roles)} "
            f"The env has {', '.join(roles)}, and the settings have {', '.join(config.roles)}. "
            "Add it, or for Unity give default_settings."
        )


def _check_lessons(resolved: ResolvedConfig, roles: Collection[str]) -> None:
    for name, parameter in resolved.config.parameters.items():
        for lesson in parameter.lessons[:-1]:
            if lesson.role and lesson.role not in roles:
                problem = _unknown("a lesson waits for", lesson.role, roles)
                raise resolved.error(
                    f"parameters.{name}", problem.replace("It has", "The roles are")
                )


def _unknown(problem: str, name: str, known: Collection[str]) -> str:
    return f"{problem} {name!r}.{suggest(name, known)} It has: {', '.join(known)}."


def describe_teams(teams: Teams, config: Config) -> str:
    def member(role: str, agents: int) -> str:
        fixed = config.role(role).fixed
        how = f"played by {fixed.label}" if fixed else config.algorithm_of(role).name
        return f"{agents} {role}, {how}"

    casts = {name: "; ".join(member(*it) for it in cast.items()) for name, cast in teams.items()}
    return f"Teams: {', '.join(f'{name} ({cast})' for name, cast in casts.items())}."
