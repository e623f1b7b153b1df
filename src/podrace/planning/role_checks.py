"""Checks the settings of roles, teams and self-play against the env, before a run starts.

A warning is a pair of a kind and a message.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from podrace.config.algorithms import traits_of
from podrace.config.layers import merge
from podrace.config.league import EVERY_TEAM, SelfPlayConfig
from podrace.config.resolve import ResolvedConfig
from podrace.config.schema import Config
from podrace.core.errors import InputError, suggest
from podrace.core.spaces import RoleSpec
from podrace.core.steps import Teams


def drop_absent_roles(
    resolved: ResolvedConfig, specs: Mapping[str, RoleSpec], teams: Teams
) -> ResolvedConfig:
    """Drop the roles that only saved weights name, if the env is known to lack them."""
    config = resolved.config
    if not config.only_listed_roles and not teams:  # Such an env may still bring any role.
        return resolved
    own_settings = merge([layer for layer in resolved.layers if not layer.inherited])
    wanted = set(map(str, own_settings.get("roles", {})))
    if not config.only_listed_roles:
        wanted.update(specs)
    roles = {name: settings for name, settings in config.roles.items() if name in wanted}
    return replace(resolved, config=config.model_copy(update={"roles": roles}))


def check_roles(
    resolved: ResolvedConfig, seen_roles: Collection[str], teams: Teams, *, roles_may_appear: bool
) -> None:
    """Refuse the settings of roles, teams and self-play that do not fit the env.

    `roles_may_appear` is for an env that holds many matches, and may later bring any role.
    """
    config = resolved.config
    roles = list(dict.fromkeys([*seen_roles, *_roles_in(teams)]))
    _check_role_sections(resolved, roles, teams, roles_may_appear=roles_may_appear)
    refuse_unlisted_roles(config, roles)
    if roles_may_appear:
        roles += [name for name in config.roles if name not in roles]
    elif config.has_ghosts:
        raise resolved.error("ghosts", "ghosts are for Unity. For other envs, use self_play.")
    if config.only_listed_roles or not roles_may_appear:
        _check_lessons(resolved, roles)
    learning = [role for role in roles if not config.role(role).fixed]
    if roles and not learning:
        raise resolved.error("roles", "every role is fixed, so there is nothing to train.")
    if config.teams and list(config.teams) != list(teams):
        raise resolved.error("teams", "this env's agents have no names to form teams from.")
    _check_learning_roles(resolved, learning)
    _check_self_play(resolved, teams, learning, roles_may_appear=roles_may_appear)


def refuse_unlisted_roles(config: Config, roles: Collection[str]) -> None:
    unlisted = [role for role in roles if role not in config.roles]
    if config.only_listed_roles and unlisted:
        raise InputError(
            f"The settings have nothing for {unlisted[0]!r}.{suggest(unlisted[0], config.roles)} "
            f"The env has {', '.join(roles)}, and the settings have {', '.join(config.roles)}. "
            "Add it, or for Unity give default_settings."
        )


def refuse_other_teams(
    resolved: ResolvedConfig, saved_league: Mapping[str, Any] | None, teams: Teams
) -> None:
    """Refuse to resume on an env whose teams are not those of the checkpoint's league."""
    before = saved_league["teams"] if saved_league else []
    now = list(teams) if len(teams) > 1 else []
    if now != before:
        raise resolved.error(
            "env", "a run keeps its teams, and this env has others. Use --init-from."
        )


def role_warnings(
    config: Config, specs: Mapping[str, RoleSpec], teams: Teams, *, roles_may_appear: bool
) -> list[tuple[str, str]]:
    if roles_may_appear:
        return misspelt_role_warnings(config, specs)
    return no_teammates_warnings(config, specs, teams)


def no_teammates_warnings(
    config: Config, seen_roles: Collection[str], teams: Teams
) -> list[tuple[str, str]]:
    """Warn of each role whose critic is meant to read a team, but which is alone in its team."""
    advice = " If the roles cooperate, set teams to {all: '*'}." if teams else ""
    warnings = []
    for role in _roles_in(teams) or seen_roles:
        algorithm = config.algorithm_of(role)
        traits = traits_of(algorithm)
        if not traits.team or traits.max_teammates or config.role(role).fixed:
            continue
        if all(sum(members.values()) == 1 for members in teams.values() if role in members):
            problem = f"Role {role!r} has no teammates, so {algorithm.name} does no more than ppo."
            warnings.append(("no_teammates", problem + advice))
    return warnings


def misspelt_role_warnings(config: Config, specs: Mapping[str, RoleSpec]) -> list[tuple[str, str]]:
    """Warn of each role that has not appeared yet, if its name is close to one that has."""
    return [
        ("unseen_role", f"No agent of {role!r} has appeared yet.{hint}")
        for role in config.roles
        if role not in specs and (hint := suggest(role, specs))
    ]


def describe_teams(teams: Teams, config: Config) -> str:
    def describe_role(role: str, agents: int) -> str:
        fixed = config.role(role).fixed
        player = f"played by {fixed.label}" if fixed else config.algorithm_of(role).name
        return f"{agents} {role}, {player}"

    descriptions = []
    for name, members in teams.items():
        roles = "; ".join(describe_role(role, agents) for role, agents in members.items())
        descriptions.append(f"{name} ({roles})")
    return f"Teams: {', '.join(descriptions)}."


def _roles_in(teams: Teams) -> list[str]:
    return list(dict.fromkeys(role for members in teams.values() for role in members))


def _check_role_sections(
    resolved: ResolvedConfig, roles: Collection[str], teams: Teams, *, roles_may_appear: bool
) -> None:
    own_layers = [layer for layer in resolved.layers if not layer.inherited]
    for name, settings in resolved.config.roles.items():
        named_by_user = any(name in layer.data.get("roles", ()) for layer in own_layers)
        may_appear = roles_may_appear or (settings.agents and len(teams) < 2)
        if named_by_user and name not in roles and not may_appear:
            problem = "no agent is in role" if settings.agents else "the env has no role"
            raise resolved.error(f"roles.{name}", _unknown_name(problem, name, roles))
        if settings.fixed and settings.stop:
            raise resolved.error(
                f"roles.{name}.stop", "a fixed role does not learn, so cannot stop."
            )


def _check_lessons(resolved: ResolvedConfig, roles: Collection[str]) -> None:
    for name, parameter in resolved.config.parameters.items():
        for lesson in parameter.lessons[:-1]:
            if lesson.role and lesson.role not in roles:
                problem = _unknown_name("a lesson waits for", lesson.role, roles, "The roles are")
                raise resolved.error(f"parameters.{name}", problem)


def _check_learning_roles(resolved: ResolvedConfig, learning: list[str]) -> None:
    config = resolved.config
    if len(learning) > 1 and config.stop.mean_return is not None:
        raise resolved.error(
            "stop.mean_return",
            f"the roles {', '.join(learning)} each have a mean return. Say whose, as in "
            f'--set "stop.when=roles/{learning[0]}/mean_return >= {config.stop.mean_return:g}".',
        )
    for role in learning:
        if traits_of(config.algorithm_of(role)).team and config.network_of(role).shared_critic:
            raise resolved.error(
                "network.shared_critic",
                "a critic that reads a team cannot share the actor's layers.",
            )


def _check_self_play(
    resolved: ResolvedConfig, teams: Teams, learning: list[str], *, roles_may_appear: bool
) -> None:
    self_play = resolved.config.self_play
    if len(teams) < 2 and self_play != SelfPlayConfig():
        problem = "self_play needs two teams, and the env has one."
        if teams:
            problem += " Divide its agents under teams."
        elif roles_may_appear:
            problem += " For Unity, use ghosts."
        raise resolved.error("self_play", problem)
    if not (turn_steps := self_play.turn_steps):
        return
    setting = "self_play.turn_steps"
    for name in turn_steps:
        if name not in teams and name != EVERY_TEAM:
            problem = _unknown_name("the env has no team", name, teams)
            raise resolved.error(f"{setting}.{name}", problem)
    for name, members in teams.items():
        if members.keys() & learning and name not in turn_steps and EVERY_TEAM not in turn_steps:
            raise resolved.error(setting, f"{setting} has no length for team {name!r}.")


def _unknown_name(problem: str, name: str, known: Collection[str], intro: str = "It has") -> str:
    return f"{problem} {name!r}.{suggest(name, known)} {intro}: {', '.join(known)}."
