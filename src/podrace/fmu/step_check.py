"""Finds, at start-up, whether the outputs of an FMU depend on the length of its steps.

An FMU that declares a variable step need not divide a long one. OpenModelica's default export takes
one Euler step of any length, and a discrete model from FMI Kit takes one step of its own length.
"""

import math
from typing import NamedTuple

import numpy as np

from podrace.fmu.check_episodes import Outputs, record_outputs
from podrace.fmu.options import FmuOptions
from podrace.fmu.simulation import FmuError, SimulationSpec
from podrace.fmu.trial import Trial

_SHORTER_STEPS = 10
"""A step is compared with this many shorter ones."""
_TOLERANCE = 1e-3
"""A difference counts if it is more than this share of the range that the output covers."""
_SOLVER_NOISE = 1e-5
"""This share of an output's size is allowed too, for an output that hardly moves."""
_MANY_STEPS = 100
"""This many calls for each action are worth a warning, if one call seems to be enough."""
_SETTING = "env.kwargs.solver_step"


class StepFindings(NamedTuple):
    """What the comparison of long and short steps found."""

    divides_steps: bool = False
    """Whether the FMU divides a control period into solver steps itself, so one call is enough."""
    warning: str | None = None


def check_steps(trial: Trial, options: FmuOptions) -> StepFindings:
    """Compare the steps that the settings give with longer and with shorter ones."""
    spec = trial.spec
    if not spec.description.variable_step or not trial.is_repeatable():
        return StepFindings()
    outputs = _play(trial, spec)
    if options.solver_step:
        warning = _check_speed(trial, outputs) or _check_shorter_steps(trial, outputs, chosen=True)
        return StepFindings(warning=warning)
    if spec.substeps == 1:
        return StepFindings(warning=_check_shorter_steps(trial, outputs, chosen=False))
    in_one_step = _play(trial, spec.in_one_step())
    # Only the same arithmetic gives the same bits. Outputs that stand still prove nothing.
    if in_one_step.equals(outputs) and _changes(outputs):
        return StepFindings(divides_steps=True)
    warning = _check_shorter_steps(trial, outputs, chosen=False)
    return StepFindings(warning=warning or _check_long_step(trial, outputs, in_one_step))


def _check_long_step(trial: Trial, outputs: Outputs, in_one_step: Outputs) -> str | None:
    spec = trial.spec
    declared = f"podrace takes steps of {spec.step_size:g}, as the FMU declares"
    if difference := _difference(spec.in_one_step(), in_one_step, spec, outputs):
        return (
            f"{trial.name} does not divide a long step: {difference} {declared}. To confirm or "
            f"change that, set {_SETTING}."
        )
    if spec.substeps >= _MANY_STEPS and _changes(outputs):
        return (
            f"{declared}, which is {spec.substeps:,} calls for each action. In a short trial, "
            f"{trial.name} gave nearly the same outputs with one call. If its solver controls its "
            f"own error, set {_SETTING} to {spec.control_period:g}, which is faster."
        )
    return None


def _check_speed(trial: Trial, outputs: Outputs) -> str | None:
    """If a model ignores the length of a step, a step other than its own changes its speed."""
    spec = trial.spec
    declared = spec.description.solver_step
    if declared is None or math.isclose(spec.step_size, declared):
        return None
    if not _changes(outputs) or not _ignores_length(trial, outputs, declared):
        return None
    twice_as_many = _play(trial, spec._replace(step_size=declared, substeps=2 * spec.substeps))
    if twice_as_many.equals(outputs):  # It has no dynamics that a speed could apply to.
        return None
    return (
        f"{trial.name} advances by the same amount in every step, whatever length is asked. It "
        f"declares a step of {declared:g}, so with steps of {spec.step_size:g} it runs at "
        f"{declared / spec.step_size:g} times the stated speed. Set {_SETTING} to the model's "
        "sample time."
    )


def _check_shorter_steps(trial: Trial, outputs: Outputs, *, chosen: bool) -> str | None:
    """`chosen` says whether the user set the length of the steps that gave `outputs`."""
    spec = trial.spec
    shorter = spec._replace(
        step_size=spec.step_size / _SHORTER_STEPS, substeps=spec.substeps * _SHORTER_STEPS
    )
    shorter_outputs = _play(trial, shorter)
    if not _changes(shorter_outputs):  # A fixed-step solver may refuse such steps, or skip them.
        return None
    difference = _difference(spec, outputs, shorter, shorter_outputs)
    if difference is None:
        return None
    if not _ignores_length(trial, outputs, shorter.step_size):
        return (
            f"{trial.name} depends on the length of its steps: {difference} podrace takes steps of "
            f"{spec.step_size:g}. Set {_SETTING} to one that is short enough, or export the model "
            "with a solver that controls its error."
        )
    if not chosen and spec.description.solver_step is None:
        return (
            f"{trial.name} advances by the same amount in every step, whatever length is asked, "
            f"and declares no step. Unless its sample time is {spec.step_size:g}, it runs at the "
            f"wrong speed. Set {_SETTING} to its sample time."
        )
    return None


def _ignores_length(trial: Trial, outputs: Outputs, other_step_size: float) -> bool:
    """Return whether the same number of steps gives the same `outputs` at another length."""
    return _play(trial, trial.spec._replace(step_size=other_step_size)).equals(outputs)


def _play(trial: Trial, spec: SimulationSpec) -> Outputs:
    try:
        return trial.run(record_outputs, spec, trial.script)
    except FmuError:
        return Outputs([], failed=True)


def _changes(outputs: Outputs) -> bool:
    return any(row != outputs.rows[0] for row in outputs.rows)


def _difference(
    long_spec: SimulationSpec, long: Outputs, short_spec: SimulationSpec, short: Outputs
) -> str | None:
    """Describe the first difference that counts between plays with long and with short steps."""
    long_steps = f"with steps of {long_spec.step_size:g}"
    short_steps = f"with steps of {short_spec.step_size:g}"
    if count := min(len(long.rows), len(short.rows)):
        both = np.array([long.rows[:count], short.rows[:count]], float)
        allowed = _TOLERANCE * np.ptp(both, (0, 1)) + _SOLVER_NOISE * np.abs(both).max((0, 1))
        for step, column in np.argwhere(np.abs(both[0] - both[1]) > allowed)[:1]:
            long_value, short_value = both[:, step, column]
            return (
                f"at time {long_spec.time(step):g}, {long_spec.output_names[column]} is "
                f"{long_value:.6g} {long_steps}, and {short_value:.6g} {short_steps}."
            )
    if long.failed and len(short.rows) > count:
        return f"it fails by time {long_spec.time(count):g} {long_steps}, and not {short_steps}."
    return None
