"""What a resumed run may not change, and whether it has anything left to do."""

from collections.abc import Iterable

from podrace.config.resolve import ResolvedConfig
from podrace.config.schema import Config
from podrace.config.signals import signals_of
from podrace.runs.checkpoints import Checkpoint
from podrace.training.rules import EVERY_ROLE, still_resting

_TO_GO_ON = {
    "env_steps": "raise --steps",
    "mean_return": "raise --target-return",
    "every": "change those rules, or raise max_steps or algorithm.max_transitions",
}


def refuse_changes(resolved: ResolvedConfig, before: Config) -> None:
    def lasting(config: Config, roles: Iterable[str]) -> dict[str, object]:
        settings: dict[str, object] = {"algorithm.name": config.algorithm.name}
        for role in roles:
            settings[f"roles.{role}.algorithm.name"] = config.algorithm_of(role).name
            settings[f"roles.{role}.agents"] = config.role(role).agents
            settings[f"roles.{role}.fixed"] = config.role(role).fixed is None
        return settings | {"teams": list(config.teams.items())}

    roles = [*resolved.config.roles, *before.roles]
    for setting, value in lasting(resolved.config, roles).items():
        if value != lasting(before, roles)[setting]:
            kept = "algorithm" if setting.endswith(".name") else "teams, and who learns in them"
            raise resolved.error(setting, f"a run keeps its {kept}. Use --init-from.")
    for role in ("", *roles):
        now, then = (signals_of(it.algorithm_of(role)) for it in (resolved.config, before))
        for name in sorted(now.keys() | then.keys()):
            if name not in now or name not in then or now[name].shape != then[name].shape:
                raise resolved.error(
                    f"{f'roles.{role}.' * bool(role)}algorithm.{name}",
                    "a run keeps its reward signals and their networks. Set a strength to 0, or "
                    "use --init-from.",
                )


def already_met(resolved: ResolvedConfig, checkpoint: Checkpoint) -> str | None:
    stop, progress = resolved.config.stop, checkpoint.progress
    episodes = next((board["episodes"] for board in progress["scores"].values()), 0)
    counters = {
        "env_steps": checkpoint.env_steps,
        "seconds": progress["seconds"],
        "episodes": episodes,
    }
    met = [str(rule) for rule in stop.budgets if rule.holds(counters)]
    met += [str(rule) for rule in stop.targets if str(rule) == progress["target_reached"]]
    rules_stand = still_resting(resolved.config, progress) == progress["resting"]
    if progress["all_stopped"] and rules_stand:
        met.append(EVERY_ROLE)
    return met[0] if met else None


def how_to_go_on(rule: str) -> str:
    return _TO_GO_ON.get(rule.split()[0], "change that stop rule")
