"""Checks stop and save rules before a run starts, against its statistics and its checkpoint."""

from collections.abc import Mapping, Sequence
from typing import Any

from podrace.config.resolve import ResolvedConfig
from podrace.config.schema import Config
from podrace.config.values import Rule
from podrace.core.errors import suggest
from podrace.runs.checkpoints import Checkpoint

RUN_STATISTICS = (
    "env_steps",
    "round",
    "seconds",
    "steps_per_second",
    "transitions_per_second",
    "restarts",
)
ROLE_STATISTICS = ("episodes", "transitions", "max_return", "mean_return", "mean_length")
GAME_STATISTICS = (
    "decisions_per_step",
    "rating",
    "rating_error",
    "snapshots",
    "in_turn",
    "turn_env_steps",
)
GHOST_STATISTICS = ("elo", "ghost_steps", "snapshots", "in_turn")
EVAL_STATISTICS = ("episodes", "mean_return", "std_return", "mean_length", "unfinished")
DEPLOYED_RETURN = "deployed/mean_return"
DEPLOYED_STATISTICS = (DEPLOYED_RETURN, "deployed/episodes", "deployed/info/is_success")
CONTEST_STATISTICS = ("win_rate", "draw_rate", "loss_rate")
_OPEN_PREFIXES = ("user/", "time/", "queue/", "lag/", "env/")
"""The names under these are not known until the run has started."""


EVERY_ROLE = "every role's own stop rule"
"""The stop reason when all roles have finished learning."""


def best_statistic(config: Config) -> str:
    """Return the name of the statistic that the best checkpoint maximises."""
    if config.checkpoint.best != "auto":
        return config.checkpoint.best
    if config.eval.every_steps:
        return "eval/mean_return"
    return DEPLOYED_RETURN if config.auto and config.auto.evaluate else "mean_return"


def check_statistics(
    resolved: ResolvedConfig, learner_metrics: Mapping[str, Sequence[str]], *, roles_known: bool
) -> None:
    """Refuse a rule that could never hold because its statistic will not exist.

    `learner_metrics` has each role's metric names. Its first role is the one whose statistics have
    plain names, and the role "" stands for any that is not known yet.
    """
    config = resolved.config
    by_role = {
        role: _role_statistics(config, names, roles_known=roles_known)
        for role, names in learner_metrics.items()
    }
    roles = [role for role in by_role if role]
    evaluated = _evaluation_statistics(config, roles)
    known = [*RUN_STATISTICS, *(f"lesson/{name}" for name in config.parameters)]
    known += next(iter(by_role.values()))
    known += evaluated
    if config.auto and config.auto.evaluate:
        known += DEPLOYED_STATISTICS
    open_prefixes: tuple[str, ...] = _OPEN_PREFIXES
    if roles_known:
        known += [f"roles/{role}/{name}" for role in roles for name in by_role[role]]
    else:
        open_prefixes += ("roles/",)

    used = [("stop.when", Rule.parse(text).statistic) for text in config.stop.when]
    used += [("checkpoint.when", Rule.parse(text).statistic) for text in config.checkpoint.when]
    used.append(("checkpoint.best", best_statistic(config)))
    for setting, name in used:
        if name in evaluated:
            _require_evaluation(resolved, setting, name)
        elif not name.startswith(open_prefixes):
            _require_statistic(resolved, setting, name, known)
    for role, settings in config.roles.items():
        for rule in map(Rule.parse, settings.stop):
            _require_statistic(resolved, f"roles.{role}.stop", rule.statistic, by_role[role])


def still_finished_roles(config: Config, progress: Mapping[str, Any]) -> dict[str, str]:
    """Return the rule at which each role of a checkpoint finished, if the config still has it."""
    finished = progress.get("resting", {})
    return {role: rule for role, rule in finished.items() if rule in config.stop_rules_of(role)}


def rule_already_met(config: Config, checkpoint: Checkpoint) -> str | None:
    """Return a stop rule that would end a resumed run before its first round, if there is one."""
    progress = checkpoint.progress
    counters = {
        "env_steps": checkpoint.env_steps,
        "seconds": progress["seconds"],
        "episodes": next((stats["episodes"] for stats in progress["scores"].values()), 0),
    }
    for budget in config.stop.budgets:
        if budget.holds(counters):
            return str(budget)
    if progress["target_reached"] in map(str, config.stop.targets):
        return progress["target_reached"]
    if progress["all_stopped"] and still_finished_roles(config, progress) == progress["resting"]:
        return EVERY_ROLE
    return None


def _role_statistics(
    config: Config, learner_metrics: Sequence[str], *, roles_known: bool
) -> list[str]:
    names = list(ROLE_STATISTICS)
    if roles_known:
        names += GAME_STATISTICS
    if config.has_ghosts:
        names += GHOST_STATISTICS
    return names + _info_statistics(config) + [f"learn/{name}" for name in learner_metrics]


def _evaluation_statistics(config: Config, roles: Sequence[str]) -> list[str]:
    names = [*EVAL_STATISTICS, *CONTEST_STATISTICS, *_info_statistics(config)]
    if len(roles) > 1:
        names += [f"roles/{role}/mean_return" for role in roles]
    return [f"eval/{name}" for name in names]


def _info_statistics(config: Config) -> list[str]:
    return [f"info/{key}" for key in config.metrics.info_keys]


def _require_evaluation(resolved: ResolvedConfig, setting: str, name: str) -> None:
    settings = resolved.config.eval
    if not settings.every_steps:
        raise resolved.error(setting, f"{setting} uses {name}, so set eval.every_steps too.")
    if name.removeprefix("eval/") in CONTEST_STATISTICS and not settings.against:
        raise resolved.error(setting, f"{setting} uses {name}, so set eval.against too.")


def _require_statistic(
    resolved: ResolvedConfig, setting: str, name: str, known: Sequence[str]
) -> None:
    if name in known:
        return
    with_prefix = [option for option in known if option.partition("/")[2] == name]
    hint = suggest(with_prefix[0] if with_prefix else name, known)
    if "info/" in name:
        hint += " An info key must be listed in metrics.info_keys."
    hint = hint or f" The statistics are: {', '.join(known)}."
    raise resolved.error(setting, f"{setting} uses {name!r}, which is no statistic.{hint}")
