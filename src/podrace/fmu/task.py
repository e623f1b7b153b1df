"""Holds a config against an FMU's variables, and makes a task of the two."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from podrace.config.resolve import ResolvedConfig
from podrace.config.values import Range
from podrace.core.errors import InputError, suggest
from podrace.core.references import in_running_script, load_reference
from podrace.fmu.actions import Controls
from podrace.fmu.description import Description, Variable
from podrace.fmu.options import FmuOptions, InputConfig
from podrace.fmu.simulation import Wiring

_KWARGS = "env.kwargs"
_ROUNDING = 1e-6


class Task(NamedTuple):
    wiring: Wiring
    """Its `reads` begin with what is observed."""
    controls: Controls
    observed: int
    reward: Any
    """The weights of outputs by name, or code: a function, or a reference to one."""
    terminated: Any
    """The same, or None."""


def make_task(resolved: ResolvedConfig, options: FmuOptions, description: Description) -> Task:
    return _Binder(resolved, options, description).task()


class _Binder:
    def __init__(
        self, resolved: ResolvedConfig, options: FmuOptions, description: Description
    ) -> None:
        self._resolved, self._options, self._description = resolved, options, description

    def task(self) -> Task:
        options, model, config = self._options, self._description, self._resolved.config
        if options.reward is None:
            raise self._error(
                f"{_KWARGS}.reward",
                "an FMU has no reward of its own. For a config to start from, run: podrace check "
                f"{config.env.id}",
            )
        names = options.inputs or {it.name: InputConfig() for it in model.having("input")}
        controls = Controls([self._input(name, it) for name, it in names.items()])
        if not controls.variables:
            raise self._error(f"{_KWARGS}.inputs", "the FMU has no input for an agent to set.")
        rules = self._rule("reward"), self._rule("terminated")
        observed = [self._readable(f"{_KWARGS}.outputs", name) for name in options.outputs] or [
            it
            for it in model.having("output")
            if it.name not in (options.reward, options.terminated)
        ]
        if not observed:
            raise self._error(f"{_KWARGS}.outputs", "name the variables that the agent observes.")
        wanted = [name for rule in rules if isinstance(rule, dict) for name in rule]
        wanted += [key for key in config.metrics.info_keys if key in model.variables]
        if any(rule and not isinstance(rule, dict) for rule in rules):
            wanted += [it.name for it in model.having("output")]
        observed = list(dict.fromkeys(observed))
        reads = dict.fromkeys([*observed, *(self._readable("metrics", name) for name in wanted)])
        for name in config.parameters:
            if not self._settable(f"parameters.{name}", name).numeric:
                raise self._error(f"parameters.{name}", f"{name!r} is not a number.")
        start = {name: self._start(name, value) for name, value in options.start.items()}
        used = [
            *controls.variables,
            *reads,
            *(model.variables[it] for it in (*start, *config.parameters)),
        ]
        lean = model._replace(variables={it.name: it for it in [*used, *model.having("output")]})
        wiring = Wiring(lean, controls.variables, tuple(reads), start, *self._clock())
        return Task(wiring, controls, sum(it.size for it in observed), *rules)

    def _input(self, name: str, given: InputConfig) -> tuple[Variable, InputConfig]:
        setting = f"{_KWARGS}.inputs.{name}"
        variable = self._find(
            setting, name, lambda it: it.causality == "input" and it.numeric, "a numeric input"
        )
        if not (given.bounds or given.values):
            if not (variable.choices or variable.bounded):
                raise self._error(
                    setting,
                    f"the FMU gives {name!r} no bounds. Write [low, high], or {{values: [...]}}.",
                )
            bounds = None if variable.choices else (variable.low, variable.high)
            given = InputConfig.model_construct(bounds=bounds, values=variable.choices or None)
        if given.bounds and variable.choices:
            raise self._error(setting, f"{name!r} is a choice, so write {{values: [...]}}.")
        for value in given.bounds or given.values or ():
            self._number(setting, variable, value)
        return variable, given

    def _rule(self, key: str) -> Any:
        setting, rule = f"{_KWARGS}.{key}", getattr(self._options, key)
        if isinstance(rule, str) and ":" in rule and rule not in self._description.variables:
            if isinstance(code := in_running_script(rule), str):
                load_reference(code)
            return code
        weights = {rule: 1.0} if isinstance(rule, str) else rule
        for name in weights if isinstance(weights, dict) else ():
            if self._readable(setting, name).size != 1:
                raise self._error(setting, f"{name!r} is an array. Use a function: file.py:name.")
        return weights

    def _start(self, name: str, given: Any) -> list[Any]:
        setting = f"{_KWARGS}.start.{name}"
        variable = self._settable(setting, name)
        values = list(given) if isinstance(given, list | tuple) else [given] * variable.size
        if len(values) != variable.size:
            raise self._error(setting, f"{name!r} takes {variable.size} values, not {len(values)}.")
        if variable.type == "String":
            return [str(value) for value in values]
        return [self._number(setting, variable, value) for value in values]

    def _number(self, setting: str, variable: Variable, value: Any) -> float:
        allowed = Range(*variable.limits, whole=not variable.real)
        try:
            number = allowed.convert(int(value) if isinstance(value, bool) else value)
        except ValueError as error:
            raise self._error(setting, f"{variable.name!r} {error}, not {value!r}.") from None
        if variable.choices and number not in variable.choices:
            choices = ", ".join(f"{it:g}" for it in variable.choices)
            raise self._error(
                setting, f"{variable.name!r} must be one of {choices}, not {value!r}."
            )
        return number

    def _clock(self) -> tuple[float, int, int | None]:
        options, model, setting = self._options, self._description, f"{_KWARGS}.control_period"
        solver = options.solver_step or model.solver_step
        period = options.control_period or solver
        if period is None:
            raise self._error(
                setting, "the FMU names no step, so give the seconds between actions."
            )
        ratio = period / (solver or period)
        if round(ratio) < 1 or abs(ratio - round(ratio)) > _ROUNDING:
            near = dict.fromkeys(
                max(1, it(ratio)) * period / ratio for it in (math.floor, math.ceil)
            )
            raise self._error(
                setting,
                f"{period:.10g} is not a multiple of the solver's step, {solver:.10g}. Use "
                f"{' or '.join(f'{it:.10g}' for it in near)}, or correct {_KWARGS}.solver_step.",
            )
        steps, stop = self._resolved.config.env.max_episode_steps, options.stop_time
        if (stop := model.stop_time if stop is None and steps is None else stop) is not None:
            periods = math.floor((stop - model.start_time) / period + _ROUNDING)
            if periods < 1:
                raise self._error(
                    f"{_KWARGS}.stop_time", f"{stop:g} is before the first step ends."
                )
            steps = min(periods, steps or periods)
        substeps = 1 if model.any_step else round(ratio)
        return period if substeps == 1 else solver or period, substeps, steps

    def _readable(self, setting: str, name: str) -> Variable:
        return self._find(setting, name, lambda it: it.numeric, "a number")

    def _settable(self, setting: str, name: str) -> Variable:
        def takes_start(it: Variable) -> bool:
            return it.settable and (it.numeric or it.type == "String")

        return self._find(setting, name, takes_start, "a parameter, or have a start value")

    def _find(
        self, setting: str, name: str, fits: Callable[[Variable], bool], need: str
    ) -> Variable:
        variables = self._description.variables
        if name in variables and fits(variables[name]):
            return variables[name]
        fitting = [it.name for it in variables.values() if fits(it)]
        listed = f" It has: {', '.join(fitting[:12]) or 'none'}{', ...' * (len(fitting) > 12)}."
        if name not in variables:
            hint = suggest(name, fitting) or suggest(name, variables) or listed
            raise self._error(setting, f"the FMU has no variable {name!r}.{hint}")
        found = variables[name]
        raise self._error(
            setting,
            f"{name!r} must be {need}; its causality is {found.causality} and its type "
            f"{found.type}.{listed}",
        )

    def _error(self, setting: str, problem: str) -> InputError:
        return self._resolved.error(setting, f"{setting}: {problem}")
