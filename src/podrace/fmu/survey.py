"""What `podrace check` shows for an FMU without settings: its variables, and a first config."""

import json
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from podrace.config.resolve import ResolvedConfig
from podrace.config.values import PlainScalar, infer_types
from podrace.core.errors import InputError
from podrace.envs.check import CheckReport
from podrace.fmu.anchoring import fmu_id
from podrace.fmu.description import ModelDescription, Variable
from podrace.fmu.factory import read_fmu
from podrace.fmu.options import FmuOptions

_MAX_EPISODE_STEPS = 1000
_DEFAULT_EPISODE_STEPS = 200
_DEFAULT_SOLVER_STEP = 0.01
_MAX_CHOICES = 16
_MAX_OTHER_VARIABLES = 50
_MAIN_CAUSALITIES = "input", "output", "parameter", "structuralParameter"
_GUESS = "  # A guess."


def survey_report(resolved: ResolvedConfig) -> CheckReport | None:
    """Return the variables and a config to start from, or None if the FMU already has settings."""
    if resolved.config.env.kwargs.keys() - {"max_unpacked_mb"}:
        return None
    options, archive, model = read_fmu(resolved)
    for causality, block, variables in (
        ("input", "Inport", _possible_actions(model)),
        ("output", "Outport", model.numeric_variables("output")),
    ):
        if not variables:
            raise InputError(
                f"{archive.path} has no numeric {causality}. In Simulink, each root-level "
                f"{block} block becomes one."
            )
    comments = [f"# {line}".rstrip() for line in _variable_table(model)]
    return CheckReport(
        variables=[_as_json(variable) for variable in model.variables.values()],
        starting_config="\n".join([*comments, *_config_lines(archive.path, options, model)]),
    )


def _possible_actions(model: ModelDescription) -> list[Variable]:
    """Return the inputs, or if there are none the tunable parameters."""
    parameters = model.numeric_variables("parameter")
    return model.numeric_variables("input") or [part for part in parameters if part.tunable]


def _as_json(variable: Variable) -> dict[str, Any]:
    return {
        "name": variable.name,
        "causality": variable.causality,
        "type": variable.type,
        "size": variable.size,
        "start": variable.start,
        "settable": variable.settable,
        "tunable": variable.tunable,
        "unit": variable.unit,
    }


def _variable_table(model: ModelDescription) -> list[str]:
    variables = model.variables.values()
    main = [
        variable
        for causality in _MAIN_CAUSALITIES
        for variable in variables
        if variable.causality == causality
    ]
    others = [variable for variable in variables if variable.causality not in _MAIN_CAUSALITIES]
    rows = [["name", "causality", "type", "start", "range", ""]]
    rows += map(_table_row, main + others[:_MAX_OTHER_VARIABLES])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    restriction = ", one instance in a process" if model.once_per_process else ""
    interface = "model exchange" if model.exchange else "co-simulation"
    lines = [f"FMI {model.fmi_version} {interface}{restriction}.", ""]
    lines += ["  ".join(map(str.ljust, row, widths)) for row in rows]
    if omitted := len(others[_MAX_OTHER_VARIABLES:]):
        lines.append(f"And {omitted:,} more, which --json lists.")
    return [*lines, "", "Save this as a .yaml file, edit it, and check that."]


def _table_row(variable: Variable) -> list[str]:
    shape = ",".join(map(str, variable.dimensions))
    cells = (
        variable.name,
        "tunable parameter" if variable.tunable else variable.causality,
        f"{variable.type}[{shape}]" if shape else variable.type,
        (variable.start or "")[:20],
        f"{variable.low:g} to {variable.high:g}" if variable.bounded else "",
        variable.comment,
    )
    return ["".join(char if char.isprintable() else " " for char in cell) for cell in cells]


def _config_lines(path: Path, options: FmuOptions, model: ModelDescription) -> list[str]:
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    kwargs = ["inputs:  # [low, high], or {values: [...]} for a choice."]
    for variable in _possible_actions(model):
        kwargs.append(f"  {_yaml_text(variable.name)}: {_input_range(variable)}")
    kwargs.append("# signals:  # Move here the inputs that the agent does not set.")
    kwargs.append("#   NAME: {step: {time: 1, before: 0, after: {uniform: [LOW, HIGH]}}}")
    kwargs += [*_output_lines(model), *_time_lines(model)]
    if options.model_fields_set:
        kwargs.append(f"max_unpacked_mb: {options.max_unpacked_mb}")
    lines = ["env:", f"  id: {_yaml_text(fmu_id(path))}", "  kwargs:"]
    lines += [f"    {line}" for line in kwargs]
    parameters = model.numeric_variables("parameter")
    if tunable := [variable for variable in parameters if variable.real and variable.settable]:
        lines.append("# parameters:  # Drawn again for each episode.")
        lines.append(f"#   {_yaml_text(tunable[0].name)}: {{uniform: [LOW, HIGH]}}")
    return lines


def _output_lines(model: ModelDescription) -> list[str]:
    """Guess the observation, the reward and the ending from the outputs' names."""
    outputs = model.numeric_variables("output")
    reward = _find_scalar(outputs, "reward")
    terminated = _find_scalar(outputs, r"^(is_?)?(done|terminated)$")
    observed = [output for output in outputs if output.name not in (reward, terminated)] or outputs
    lines = [f"outputs: [{', '.join(_yaml_text(output.name) for output in observed)}]"]
    if reward is None:
        candidates = [*outputs, *model.variables.values()]
        scalars = (variable for variable in candidates if variable.size == 1 and variable.numeric)
        guess = _yaml_text(next(scalars, outputs[0]).name)
        lines.append(f"reward: {guess}{_GUESS} An expression, such as -abs(error).")
    else:
        lines.append(f"reward: {_yaml_text(reward)}")
    if terminated is None:
        lines.append("# terminated: an output, or an expression such as level > 20")
    else:
        lines.append(f"terminated: {_yaml_text(terminated)}")
    return lines


def _find_scalar(variables: Sequence[Variable], pattern: str) -> str | None:
    names = (variable.name for variable in variables if variable.size == 1)
    return next((name for name in names if re.search(pattern, name.lower())), None)


def _time_lines(model: ModelDescription) -> list[str]:
    """Choose a control period that keeps an episode short enough to learn from."""
    step = model.solver_step or _DEFAULT_SOLVER_STEP
    if model.stop_time:
        duration = max(step, model.stop_time - model.start_time)
    else:
        duration = _DEFAULT_EPISODE_STEPS * step
    period = step * math.ceil(duration / step / _MAX_EPISODE_STEPS - 1e-9)
    period_comment = f"  # A multiple of {step:.12g}." if model.solver_step else _GUESS
    if model.solver_step and model.exchange:
        period_comment = ""
    stop_comment = "" if model.stop_time else _GUESS
    return [
        f"control_period: {period:.15g}{period_comment}",
        f"stop_time: {model.start_time + duration:.15g}{stop_comment}",
    ]


def _input_range(variable: Variable) -> str:
    low, high = variable.low, variable.high
    if variable.choices or (variable.bounded and not variable.real and high - low < _MAX_CHOICES):
        values = variable.choices or range(int(low), int(high) + 1)
        return f"{{values: {[int(value) for value in values]}}}"
    if variable.bounded:
        return f"[{low!r}, {high!r}]"
    guessed_low = max(low, min(-1.0, high - 2))
    return f"[{guessed_low!r}, {guessed_low + 2!r}]{_GUESS}"


def _yaml_text(name: str) -> str:
    """Return the name as YAML, in quotes if it would otherwise be read as something else."""
    is_plain = re.fullmatch(r"[A-Za-z_/][\w./-]*", name, re.ASCII) and name.lower() != "null"
    if is_plain and infer_types(PlainScalar(name)) == name:
        return name
    return json.dumps(name, ensure_ascii=False)
