"""Checks an env before any time is spent training on it."""

from collections.abc import Sequence
from contextlib import closing

from podrace.config.layers import Layer
from podrace.config.resolve import resolve
from podrace.core.errors import EnvError, InputError, import_extra
from podrace.envs.check import CheckReport, check_env
from podrace.envs.source import EnvSource
from podrace.fmu.options import is_fmu
from podrace.planning.role_checks import check_roles
from podrace.workers.containment import contained
from podrace.workers.in_process import InProcess
from podrace.workers.subprocess_call import run_in_subprocess


def check_layers(layers: Sequence[Layer], steps: int) -> CheckReport:
    if not isinstance(steps, int) or steps < 1:
        raise InputError(f"steps must be a whole number of 1 or more; it is {steps!r}.")
    with contained() as (_, reaper):
        resolved = resolve(layers)
        if is_fmu(resolved.config.env.id) and {*resolved.config.env.kwargs} <= {"max_unpacked_mb"}:
            variables, text = import_extra("podrace.fmu.survey", "fmu").survey(resolved)
            return CheckReport(variables=variables, starting_config=text)
        config, source = resolved.config, EnvSource.find(resolved)
        try:
            if config.layout.workers == 0 or source.factory.outside:
                with closing(InProcess(config.layout, reaper)) as host, host.running():
                    report = check_env(host.new_heartbeat(), source, steps, config.seed)
            else:
                work = check_env, source.pack(), steps, config.seed
                with run_in_subprocess("the env's process", config.layout, reaper, *work) as result:
                    report = result()
        except EnvError as error:
            return CheckReport(problems=[str(error)])
        finally:
            source.factory.close()
    report.notes += [message for _, message in source.factory.warnings]
    try:
        if report.roles and not report.problems:
            check_roles(resolved, report.roles, report.teams, source.factory.crowded)
    except InputError as error:
        report.problems.append(str(error))
    absent = (role for role in config.roles if report.roles and role not in report.roles)
    report.notes += [f"No agent of {role!r} appeared." for role in absent]
    return report
