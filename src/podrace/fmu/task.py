"""Checks a config against an FMU's variables, and combines the two into a task."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from podrace.config.resolve import ResolvedConfig
from podrace.config.values import Range
from podrace.core.errors import InputError, suggest
from podrace.core.references import in_running_script, load_reference
from podrace.fmu.actions import ActionMapping
from podrace.fmu.description import ModelDescription, Variable
from podrace.fmu.options import FmuOptions, Function, InputConfig
from podrace.fmu.simulation import SimulationSpec

_KWARGS = "env.kwargs"
_ROUNDING = 1e-6
_MAX_LISTED = 12
_MAX_ELEMENTS = 10_000_000

Formula = dict[str, float] | Function | str
"""Computes a number from the variables: their weights by name, a function, or its reference."""


class Task(NamedTuple):
    """The learning problem that a config defines on an FMU."""

    simulation: SimulationSpec
    actions: ActionMapping
    observation_size: int
    """The observation is this many values from the start of the simulation's outputs."""
    reward: Formula
    terminated: Formula | None

    def in_one_step(self) -> "Task":
        """Return a copy that takes one FMI step in each env step."""
        return self._replace(simulation=self.simulation.in_one_step())


def make_task(resolved: ResolvedConfig, options: FmuOptions, model: ModelDescription) -> Task:
    """Return the task, or raise an InputError that names the wrong setting."""
    return _TaskBuilder(resolved, options, model).build()


class _TaskBuilder:
    def __init__(
        self, resolved: ResolvedConfig, options: FmuOptions, model: ModelDescription
    ) -> None:
        self._resolved = resolved
        self._config = resolved.config
        self._options = options
        self._model = model

    def build(self) -> Task:
        options = self._options
        if options.reward is None:
            raise self._error(
                f"{_KWARGS}.reward",
                "an FMU has no reward of its own. For a config to start from, run: podrace check "
                f"{self._config.env.id}",
            )
        for output in self._model.numeric_variables("output"):  # The start-up trial reads them all.
            self._check_size("env.id", output)
        actions = self._actions()
        reward = self._formula("reward", options.reward)
        terminated = None
        if options.terminated is not None:
            terminated = self._formula("terminated", options.terminated)
        observed = self._observed_variables()
        unobserved = self._other_variables_to_read([reward, terminated])
        outputs = tuple(dict.fromkeys([*observed, *unobserved]))
        return Task(
            simulation=self._simulation_spec(actions.variables, outputs),
            actions=actions,
            observation_size=sum(variable.size for variable in observed),
            reward=reward,
            terminated=terminated,
        )

    def _simulation_spec(
        self, inputs: tuple[Variable, ...], outputs: tuple[Variable, ...]
    ) -> SimulationSpec:
        model = self._model
        for name in self._config.parameters:
            if not self._find_settable(f"parameters.{name}", name).numeric:
                raise self._error(f"parameters.{name}", f"{name!r} is not a number.")
        start_values = {
            name: self._start_values(name, value) for name, value in self._options.start.items()
        }
        # The spec is sent to other processes, so it keeps only the variables that they need.
        settable = [model.variables[name] for name in (*start_values, *self._config.parameters)]
        needed = [*inputs, *outputs, *settable, *model.numeric_variables("output")]
        solver_step = self._options.solver_step or model.solver_step
        period = self._control_period(solver_step)
        solver_step = solver_step or period
        substeps = round(period / solver_step)
        return SimulationSpec(
            description=model._replace(variables={variable.name: variable for variable in needed}),
            inputs=inputs,
            outputs=outputs,
            start_values=start_values,
            control_period=period,
            step_size=period if substeps == 1 else solver_step,
            substeps=substeps,
            max_steps=self._max_steps(period),
        )

    def _actions(self) -> ActionMapping:
        inputs = self._options.inputs or {
            variable.name: InputConfig() for variable in self._model.numeric_variables("input")
        }
        if not inputs:
            raise self._error(f"{_KWARGS}.inputs", "the FMU has no input for an agent to set.")
        return ActionMapping([self._input(name, config) for name, config in inputs.items()])

    def _input(self, name: str, config: InputConfig) -> tuple[Variable, InputConfig]:
        """Return an input with its range, which is the FMU's own if the config gives none."""
        setting = f"{_KWARGS}.inputs.{name}"
        variable = self._find(setting, name, _is_numeric_input, "a numeric input")
        if not (config.bounds or config.values):
            if not (variable.choices or variable.bounded):
                raise self._error(
                    setting,
                    f"the FMU gives {name!r} no bounds. Write [low, high], or {{values: [...]}}.",
                )
            bounds = None if variable.choices else (variable.low, variable.high)
            config = InputConfig.model_construct(bounds=bounds, values=variable.choices or None)
        if config.bounds and variable.choices:
            raise self._error(setting, f"{name!r} is a choice, so write {{values: [...]}}.")
        for value in config.bounds or config.values or ():
            self._checked_number(setting, variable, value)
        return variable, config

    def _formula(self, key: str, formula: Formula) -> Formula:
        """Check a formula. A variable's name becomes a weight of 1 for that variable."""
        if isinstance(formula, str):
            if ":" in formula and formula not in self._model.variables:
                if isinstance(code := in_running_script(formula), str):
                    load_reference(code)
                return code
            formula = {formula: 1.0}
        if isinstance(formula, dict):
            setting = f"{_KWARGS}.{key}"
            for name in formula:
                if self._find_numeric(setting, name).size != 1:
                    raise self._error(
                        setting, f"{name!r} is an array. Use a function: file.py:name."
                    )
        return formula

    def _observed_variables(self) -> list[Variable]:
        options = self._options
        setting = f"{_KWARGS}.outputs"
        observed = [self._find_numeric(setting, name) for name in options.outputs] or [
            variable
            for variable in self._model.numeric_variables("output")
            if variable.name not in (options.reward, options.terminated)
        ]
        if not observed:
            raise self._error(setting, "name the variables that the agent observes.")
        return list(dict.fromkeys(observed))

    def _other_variables_to_read(self, formulas: Sequence[Formula | None]) -> list[Variable]:
        """Return what the formulas and the metrics need. A function is given every output."""
        model = self._model
        names = [name for formula in formulas if isinstance(formula, dict) for name in formula]
        names += [key for key in self._config.metrics.info_keys if key in model.variables]
        if any(formula and not isinstance(formula, dict) for formula in formulas):
            names += [variable.name for variable in model.numeric_variables("output")]
        return [self._find_numeric("metrics", name) for name in names]

    def _start_values(self, name: str, start: Any) -> list[Any]:
        setting = f"{_KWARGS}.start.{name}"
        variable = self._find_settable(setting, name)
        values = list(start) if isinstance(start, list | tuple) else [start] * variable.size
        if len(values) != variable.size:
            raise self._error(setting, f"{name!r} takes {variable.size} values, not {len(values)}.")
        if variable.type == "String":
            return [str(value) for value in values]
        return [self._checked_number(setting, variable, value) for value in values]

    def _checked_number(self, setting: str, variable: Variable, value: Any) -> float:
        low, high = variable.limits
        allowed = Range(low, high, whole=not variable.real)
        try:
            number = allowed.convert(int(value) if isinstance(value, bool) else value)
        except ValueError as error:
            raise self._error(setting, f"{variable.name!r} {error}, not {value!r}.") from None
        if variable.choices and number not in variable.choices:
            choices = ", ".join(f"{choice:g}" for choice in variable.choices)
            raise self._error(
                setting, f"{variable.name!r} must be one of {choices}, not {value!r}."
            )
        return number

    def _control_period(self, solver_step: float | None) -> float:
        """Return the seconds between actions, which must be a multiple of the solver's step."""
        setting = f"{_KWARGS}.control_period"
        period = self._options.control_period or solver_step
        if period is None:
            raise self._error(
                setting, "the FMU names no step, so give the seconds between actions."
            )
        ratio = period / (solver_step or period)
        if round(ratio) < 1 or abs(ratio - round(ratio)) > _ROUNDING:
            multiples = sorted({max(1, math.floor(ratio)), max(1, math.ceil(ratio))})
            nearest = " or ".join(f"{multiple * period / ratio:.10g}" for multiple in multiples)
            raise self._error(
                setting,
                f"{period:.10g} is not a multiple of the solver's step, {solver_step:.10g}. Use "
                f"{nearest}, or correct {_KWARGS}.solver_step.",
            )
        return period

    def _max_steps(self, period: float) -> int | None:
        """Return an episode's length. The FMU's stop time applies only if the user sets none."""
        step_limit = self._config.env.max_episode_steps
        stop_time = self._options.stop_time
        if stop_time is None and step_limit is None:
            stop_time = self._model.stop_time
        if stop_time is None:
            return step_limit
        steps = math.floor((stop_time - self._model.start_time) / period + _ROUNDING)
        if steps < 1:
            raise self._error(
                f"{_KWARGS}.stop_time", f"{stop_time:g} is before the first step ends."
            )
        return min(steps, step_limit or steps)

    def _find_numeric(self, setting: str, name: str) -> Variable:
        return self._find(setting, name, lambda variable: variable.numeric, "a number")

    def _find_settable(self, setting: str, name: str) -> Variable:
        return self._find(setting, name, _takes_start_value, "a parameter, or have a start value")

    def _find(
        self, setting: str, name: str, is_suitable: Callable[[Variable], bool], requirement: str
    ) -> Variable:
        """Return the variable, or raise an error that suggests suitable ones."""
        variables = self._model.variables
        variable = variables.get(name)
        if variable is not None and is_suitable(variable):
            self._check_size(setting, variable)
            return variable
        suitable = [other.name for other in variables.values() if is_suitable(other)]
        ellipsis = ", ..." if len(suitable) > _MAX_LISTED else ""
        listing = f" It has: {', '.join(suitable[:_MAX_LISTED]) or 'none'}{ellipsis}."
        if variable is None:
            hint = suggest(name, suitable) or suggest(name, variables) or listing
            raise self._error(setting, f"the FMU has no variable {name!r}.{hint}")
        raise self._error(
            setting,
            f"{name!r} must be {requirement}; its causality is {variable.causality} and its type "
            f"{variable.type}.{listing}",
        )

    def _check_size(self, setting: str, variable: Variable) -> None:
        if variable.size > _MAX_ELEMENTS:
            raise self._error(
                setting,
                f"{variable.name!r} has {variable.size:,} elements, past the limit of "
                f"{_MAX_ELEMENTS:,}. Export the model with a smaller array.",
            )

    def _error(self, setting: str, problem: str) -> InputError:
        return self._resolved.error(setting, f"{setting}: {problem}")


def _is_numeric_input(variable: Variable) -> bool:
    return variable.causality == "input" and variable.numeric


def _takes_start_value(variable: Variable) -> bool:
    return variable.settable and (variable.numeric or variable.type == "String")
