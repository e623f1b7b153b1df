"""`podrace check`: tests an env, and the settings of its roles, without training."""

from collections.abc import Sequence
from contextlib import closing

from podrace.config import targets
from podrace.config.layers import Layer
from podrace.config.resolve import ResolvedConfig, resolve, with_auto_by_default
from podrace.config.schema import Config
from podrace.core.errors import EnvError, InputError
from podrace.core.interrupts import Interrupts
from podrace.distributed.machines import Machines
from podrace.envs.check import CheckReport, check_env
from podrace.envs.source import EnvSource
from podrace.planning.description import describe_learner
from podrace.planning.plan import make_plan
from podrace.planning.role_checks import check_roles
from podrace.workers.containment import contain_side_effects
from podrace.workers.in_process import InProcessSupervisor
from podrace.workers.reaper import Reaper
from podrace.workers.subprocess_call import run_in_subprocess


def check_layers(layers: Sequence[Layer], steps: int) -> CheckReport:
    """Check the env that these layers of settings name, with up to `steps` random steps."""
    if not isinstance(steps, int) or steps < 1:
        raise InputError(f"steps must be a whole number of 1 or more; it is {steps!r}.")
    with contain_side_effects() as (interrupts, reaper):
        resolved = resolve(with_auto_by_default(layers))
        kind = targets.kind_of(resolved.config.env.id)
        if kind.survey and (survey := kind.survey.load()(resolved)):
            return survey
        source = EnvSource.find(resolved)
        try:
            report = _play_at_random(resolved.config, source, steps, reaper)
            # A simulator that is a program of its own would have to be started a second time.
            if resolved.awaits_choice and report.ok and not source.factory.outside:
                _add_plan(report, resolved, source, interrupts, reaper)
        except EnvError as error:
            return CheckReport(problems=[str(error)])
        finally:
            source.factory.close()
    report.notes += [message for _, message in source.factory.warnings]
    if report.roles:
        _add_role_findings(report, resolved, roles_may_appear=source.factory.many_matches)
    return report


def _add_plan(
    report: CheckReport,
    resolved: ResolvedConfig,
    source: EnvSource,
    interrupts: Interrupts,
    reaper: Reaper,
) -> None:
    try:
        plan = make_plan(resolved, source, None, interrupts, reaper, Machines())
    except InputError as error:
        report.notes.append(f"Training would be refused. {error}")
    else:
        report.plan = list(describe_learner(plan))


def _play_at_random(config: Config, source: EnvSource, steps: int, reaper: Reaper) -> CheckReport:
    if config.layout.workers == 0 or source.factory.outside or source.factory.only_instance:
        with (
            closing(InProcessSupervisor(config.layout, reaper)) as supervisor,
            supervisor.running(),
        ):
            return check_env(supervisor.new_heartbeat(), source, steps, config.seed)
    with run_in_subprocess(
        "the env's process", config.layout, reaper, check_env, source.pack(), steps, config.seed
    ) as wait_for_report:
        return wait_for_report()


def _add_role_findings(
    report: CheckReport, resolved: ResolvedConfig, *, roles_may_appear: bool
) -> None:
    if not report.problems:
        try:
            check_roles(resolved, report.roles, report.teams, roles_may_appear=roles_may_appear)
        except InputError as error:
            report.problems.append(str(error))
    absent = [role for role in resolved.config.roles if role not in report.roles]
    report.notes += [f"No agent of {role!r} appeared." for role in absent]
