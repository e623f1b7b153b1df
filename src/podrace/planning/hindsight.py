"""Decides which roles use hindsight replay."""

from podrace.config.algorithms import traits_of
from podrace.config.resolve import ResolvedConfig
from podrace.config.schema import Config
from podrace.core.goals import ACHIEVED, DESIRED, has_goals
from podrace.core.spaces import RoleSpec
from podrace.envs.probe import Probe


def uses_hindsight(config: Config, probe: Probe, role: str, spec: RoleSpec) -> bool:
    return bool(_setting(config, role)) and _find_problem(probe, spec) is None


def check_hindsight(resolved: ResolvedConfig, probe: Probe) -> list[tuple[str, str]]:
    """Refuse hindsight replay that cannot work. If it is `auto` and there are goals, only warn."""
    warnings = []
    for role, spec in probe.roles.items():
        setting = _setting(resolved.config, role)
        if not (setting and (problem := _find_problem(probe, spec))):
            continue
        if setting is True:
            section = f"roles.{role}." if resolved.config.role(role).algorithm else ""
            raise resolved.error(
                f"{section}algorithm.hindsight", f"hindsight replay cannot work, as {problem}."
            )
        if has_goals(spec):
            warnings.append(("no_hindsight", f"Hindsight replay is off, as {problem}."))
    return list(dict.fromkeys(warnings))


def _setting(config: Config, role: str) -> bool | str:
    return not config.role(role).fixed and traits_of(config.algorithm_of(role)).hindsight


def _find_problem(probe: Probe, spec: RoleSpec) -> str | None:
    if not has_goals(spec):
        return f"the observation is not a Dict with {ACHIEVED} and {DESIRED}"
    return probe.goal_problem
