"""Checks a config against an FMU's variables, and combines the two into a task."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from podrace.config.resolve import ResolvedConfig
from podrace.fmu.actions import ActionMapping
from podrace.fmu.description import ModelDescription, Variable
from podrace.fmu.expressions import Expression, ExpressionError, UnknownName, parse_expression
from podrace.fmu.options import FmuOptions, Function
from podrace.fmu.signals import Signal
from podrace.fmu.simulation import SimulationSpec
from podrace.fmu.variable_finder import VariableFinder
from podrace.fmu.wiring import KWARGS, Wiring, checked_code, with_structure

TIME = "time"
_ROUNDING = 1e-6
_REFERENCE = re.compile(r"(.+\.py|[\w.]+):[\w.]*")

Formula = dict[str, float] | Expression | Function | str
"""Computes a number from the variables. A dict has their weights, and text names a function."""


class Task(NamedTuple):
    """The learning problem that a config defines on an FMU."""

    simulation: SimulationSpec
    actions: ActionMapping
    signals: tuple[Signal, ...]
    observed: tuple[Variable | Expression, ...]
    """The variables among these are the first of the simulation's outputs, in the same order."""
    reward: Formula
    terminated: Formula | None

    def in_one_step(self) -> "Task":
        """Return a copy that takes one FMI step in each env step."""
        return self._replace(simulation=self.simulation.in_one_step())

    @property
    def observation_size(self) -> int:
        return sum(part.size if isinstance(part, Variable) else 1 for part in self.observed)

    @property
    def observation_names(self) -> list[str]:
        parts = (
            part.element_names() if isinstance(part, Variable) else [part.text]
            for part in self.observed
        )
        return [name for names in parts for name in names]

    def unit_of(self, name: str) -> str:
        """Return the unit of a variable or of an element, or nothing if it has none."""
        variable = self.simulation.description.find(name)
        return variable.unit if variable else "s" if name == TIME else ""


def make_task(resolved: ResolvedConfig, options: FmuOptions, model: ModelDescription) -> Task:
    """Return the task, or raise an InputError that names the wrong setting."""
    if options.reward is None:
        raise VariableFinder(resolved, model).error(
            f"{KWARGS}.reward",
            "an FMU has no reward of its own. For a config to start from, run: podrace check "
            f"{resolved.config.env.id}",
        )
    model = with_structure(resolved, options, model)
    model = model._replace(tolerance=options.tolerance or model.tolerance)
    return _TaskBuilder(resolved, options, model).build(options.reward)


class _TaskBuilder:
    def __init__(
        self, resolved: ResolvedConfig, options: FmuOptions, model: ModelDescription
    ) -> None:
        self._config = resolved.config
        self._options = options
        self._model = model
        self._finder = VariableFinder(resolved, model)
        self._error = self._finder.error
        for output in model.numeric_variables("output"):  # The start-up trial reads them all.
            self._finder.check_size("env.id", output)
        self._wiring = Wiring(resolved, options, model)
        self._own_names = {*options.signals}
        """The names whose values podrace has, and does not read from the FMU."""
        if TIME not in model.variables or model.variables[TIME].causality == "independent":
            self._own_names.add(TIME)

    def build(self, reward_setting: Formula) -> Task:
        options, wiring = self._options, self._wiring
        reward = self._formula("reward", reward_setting)
        terminated = None
        if options.terminated is not None:
            terminated = self._formula("terminated", options.terminated)
        observed = self._observed()
        expressions = [part for part in observed if isinstance(part, Expression)]
        names = self._names_read([*expressions, reward, terminated])
        self._refuse_idle_signals(names)
        outputs = [
            *(part for part in observed if isinstance(part, Variable)),
            *(
                self._finder.numeric("metrics", name)
                for name in names
                if name not in self._own_names
            ),
            *wiring.actions.incremented,
        ]
        return Task(
            simulation=self._simulation_spec(tuple(dict.fromkeys(outputs))),
            actions=wiring.actions,
            signals=wiring.signals,
            observed=tuple(observed),
            reward=reward,
            terminated=terminated,
        )

    def _simulation_spec(self, outputs: tuple[Variable, ...]) -> SimulationSpec:
        model, wiring = self._model, self._wiring
        inputs = (*wiring.actions.variables, *wiring.driven)
        # The spec is sent to other processes, so it keeps only the variables that they need.
        started = filter(None, map(model.find, wiring.start_values))
        needed = [*inputs, *outputs, *started, *wiring.drawn, *model.numeric_variables("output")]
        # CVODE chooses its own steps, so the step that such an FMU declares is only a default.
        solver_step = self._options.solver_step or (None if model.exchange else model.solver_step)
        period = self._control_period(solver_step)
        solver_step = solver_step or period
        substeps = round(period / solver_step)
        return SimulationSpec(
            description=model._replace(variables={variable.name: variable for variable in needed}),
            inputs=inputs,
            outputs=outputs,
            start_values=wiring.start_values,
            control_period=period,
            step_size=period if substeps == 1 else solver_step,
            substeps=substeps,
            max_steps=self._max_steps(period),
        )

    def _formula(self, key: str, formula: Formula) -> Formula:
        """Check a formula. A variable's name becomes a weight of 1 for that variable."""
        setting = f"{KWARGS}.{key}"
        if isinstance(formula, str):
            if _REFERENCE.fullmatch(formula) and formula not in self._model.variables:
                return checked_code(formula)
            expression = self._expression(setting, formula)
            return {formula: 1.0} if expression.names == (formula,) else expression
        if isinstance(formula, dict):
            for name in formula.keys() - self._own_names:
                if self._finder.numeric(setting, name).size != 1:
                    raise self._error(
                        setting, f"{name!r} is an array. Name an element, or write an expression."
                    )
        return formula

    def _expression(self, setting: str, text: str) -> Expression:
        def elements_of(name: str) -> list[str] | None:
            if name in self._own_names:
                return [name]
            if self._model.find(name) is None:
                return None
            variable = self._finder.numeric(setting, name)
            return [name] if variable.size == 1 else variable.element_names()

        try:
            return parse_expression(text, elements_of)
        except UnknownName as error:
            raise self._finder.unknown(setting, str(error), others=self._options.signals) from None
        except ExpressionError as error:
            raise self._error(setting, str(error)) from None

    def _observed(self) -> list[Variable | Expression]:
        options = self._options
        setting = f"{KWARGS}.outputs"
        observed = [
            self._finder.numeric(setting, text)
            if self._model.find(text) and text not in self._own_names
            else self._expression(setting, text)
            for text in dict.fromkeys(options.outputs)
        ]
        if not observed:
            outputs = self._model.numeric_variables("output")
            rules = options.reward, options.terminated
            observed += [variable for variable in outputs if variable.name not in rules]
            observed += self._wiring.actions.incremented
        if not observed:
            raise self._error(setting, "name the variables that the agent observes.")
        return observed

    def _names_read(self, formulas: Sequence[Formula | None]) -> list[str]:
        """Return what the formulas and the metrics need. A function is given every output."""
        model = self._model
        names: list[str] = []
        has_function = False
        for formula in filter(None, formulas):
            if isinstance(formula, Expression):
                names += formula.names
            elif isinstance(formula, dict):
                names += formula
            else:
                has_function = True
        info_keys = self._config.metrics.info_keys
        names += [key for key in info_keys if model.find(key) or key in self._own_names]
        if has_function:
            names += [variable.name for variable in model.numeric_variables("output")]
            names += self._options.signals
        return names

    def _refuse_idle_signals(self, names_read: Sequence[str]) -> None:
        """A signal that neither sets a variable nor is read must be misspelt."""
        for signal in self._wiring.signals:
            if signal.variable is None and signal.name not in names_read:
                self._finder.changeable(f"{KWARGS}.signals.{signal.name}", signal.name)

    def _control_period(self, solver_step: float | None) -> float:
        """Return the seconds between actions, which must be a multiple of the solver's step."""
        setting = f"{KWARGS}.control_period"
        period = self._options.control_period or solver_step or self._model.solver_step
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
                f"{nearest}, or correct {KWARGS}.solver_step.",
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
                f"{KWARGS}.stop_time", f"{stop_time:g} is before the first step ends."
            )
        return min(steps, step_limit or steps)
