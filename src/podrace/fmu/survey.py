"""Lists an FMU's variables, and writes a config to start from."""

import json
import math
import re
from pathlib import Path
from typing import Any

from podrace.config.resolve import ResolvedConfig
from podrace.config.values import Plain, untyped
from podrace.core.errors import InputError
from podrace.envs.check import CheckReport
from podrace.fmu.description import Description, Variable
from podrace.fmu.factory import read_fmu
from podrace.fmu.options import FMU, is_fmu

_MOST_STEPS, _USUAL_STEPS, _USUAL_PERIOD = 1000, 200, 0.01
_MOST_LOCALS = 50
_ORDER = "input", "output", "parameter"
_GUESS = "  # A guess."


def survey_report(resolved: ResolvedConfig) -> CheckReport | None:
    """Return what `podrace check` shows for an FMU that has no settings yet, or else None."""
    if resolved.config.env.kwargs.keys() - {"max_unpacked_mb"}:
        return None
    variables, text = survey(resolved)
    return CheckReport(variables=variables, starting_config=text)


def survey(resolved: ResolvedConfig) -> tuple[list[dict[str, Any]], str]:
    """Return the variables, and YAML which lists them in comments above its settings."""
    options, archive, model = read_fmu(resolved)
    for causality in ("input", "output"):
        if not model.having(causality):
            raise InputError(
                f"{archive.path} has no numeric {causality}. In Simulink, each root-level "
                f"{causality.removesuffix('put').capitalize()}port block becomes one."
            )
    path = archive.path
    path = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    lines = [f"# {line}".rstrip() for line in _table(model)]
    lines += [
        "env:",
        f"  id: {_text(str(path) if is_fmu(str(path)) else f'{FMU}{path}')}",
        "  kwargs:",
    ]
    lines += [f"    {line}" for line in _settings(model)]
    lines += [f"    max_unpacked_mb: {options.max_unpacked_mb}"] * bool(options.model_fields_set)
    if tunable := [it for it in model.having("parameter") if it.real and it.settable]:
        lines += ["# parameters:  # Drawn again for each episode."]
        lines += [f"#   {_text(tunable[0].name)}: {{uniform: [LOW, HIGH]}}"]
    fields = "name", "causality", "type", "size", "start", "settable"
    variables = [{key: getattr(it, key) for key in fields} for it in model.variables.values()]
    return variables, "\n".join(lines)


def _table(model: Description) -> list[str]:
    main = [it for kind in _ORDER for it in model.variables.values() if it.causality == kind]
    others = [it for it in model.variables.values() if it.causality not in _ORDER]
    rows: list[tuple[str, ...]] = [("name", "causality", "type", "start", "range", "")]
    for it in main + others[:_MOST_LOCALS]:
        kind = f"{it.type}[{it.size}]" if it.size > 1 else it.type
        bounds = f"{it.low:g} to {it.high:g}" if it.bounded else ""
        cells = it.name, it.causality, kind, (it.start or "")[:20], bounds, it.remark
        rows.append(tuple("".join(c if c.isprintable() else " " for c in it) for it in cells))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        f"FMI {model.fmi} co-simulation{', one instance in a process' * model.once_per_process}.",
        "",
    ]
    lines += ["  ".join(map(str.ljust, row, widths)) for row in rows]
    if more := len(others[_MOST_LOCALS:]):
        lines.append(f"And {more:,} more, which --json lists.")
    return [*lines, "", "Save this as a .yaml file, edit it, and check that."]


def _settings(model: Description) -> list[str]:
    outputs = model.having("output")
    reward, ending = (
        next(
            (it.name for it in outputs if it.size == 1 and re.search(words, it.name.lower())), None
        )
        for words in ("reward", r"^(is_?)?(done|terminated)$")
    )
    observed = [it for it in outputs if it.name not in (reward, ending)] or outputs
    lines = ["inputs:  # [low, high], or {values: [...]} for a choice."]
    lines += [f"  {_text(it.name)}: {_range(it)}" for it in model.having("input")]
    lines.append(f"outputs: [{', '.join(_text(it.name) for it in observed)}]")
    if reward is None:
        scalars = (
            it for it in [*outputs, *model.variables.values()] if it.size == 1 and it.numeric
        )
        guess = _text(next(scalars, outputs[0]).name)
        lines.append(f"reward: {guess}{_GUESS} An output, {{output: weight}} or file.py:function.")
    else:
        lines.append(f"reward: {_text(reward)}")
    lines.append(
        f"terminated: {_text(ending)}" if ending else "# terminated: an output, or a function"
    )
    step, start = model.solver_step or _USUAL_PERIOD, model.start_time
    span = max(step, model.stop_time - start) if model.stop_time else _USUAL_STEPS * step
    period = step * math.ceil(span / step / _MOST_STEPS - 1e-9)
    remark = f"  # A multiple of {step:.12g}." if model.solver_step else _GUESS
    lines.append(f"control_period: {period:.15g}{remark}")
    return [*lines, f"stop_time: {start + span:.15g}{_GUESS * (not model.stop_time)}"]


def _range(it: Variable) -> str:
    if it.choices or (it.bounded and not it.real and it.high - it.low < 16):
        values = it.choices or range(int(it.low), int(it.high) + 1)
        return f"{{values: {[int(value) for value in values]}}}"
    if it.bounded:
        return f"[{it.low!r}, {it.high!r}]"
    low = max(it.low, min(-1.0, it.high - 2))
    return f"[{low!r}, {low + 2!r}]{_GUESS}"


def _text(name: str) -> str:
    plain = re.fullmatch(r"[A-Za-z_/][\w./-]*", name, re.ASCII) and name.lower() != "null"
    return name if plain and untyped(Plain(name)) == name else json.dumps(name, ensure_ascii=False)
