"""Checks what sets an FMU's variables: the agent, the signals and the start values."""

from pathlib import Path
from typing import Any

from podrace.config.resolve import ResolvedConfig
from podrace.core.references import in_running_script, load_reference
from podrace.fmu.actions import ActionMapping
from podrace.fmu.description import ModelDescription, Variable
from podrace.fmu.options import FmuOptions, InputConfig
from podrace.fmu.signal_options import SignalConfig
from podrace.fmu.signals import Signal
from podrace.fmu.time_series import CsvError, read_time_series
from podrace.fmu.variable_finder import VariableFinder

KWARGS = "env.kwargs"


def with_structure(
    resolved: ResolvedConfig, options: FmuOptions, model: ModelDescription
) -> ModelDescription:
    """Return the model with the arrays' sizes that its structural parameters give."""
    finder = VariableFinder(resolved, model)
    dimensions = model.dimension_names
    for name in dimensions.intersection(resolved.config.parameters):
        raise finder.error(
            f"parameters.{name}",
            f"{name!r} is the size of an array, so it must be the same in every episode. Set it "
            f"under {KWARGS}.start.",
        )
    sizes = {}
    for name, value in options.start.items():
        if name in dimensions:
            setting = f"{KWARGS}.start.{name}"
            sizes[name] = int(finder.checked_number(setting, finder.settable(setting, name), value))
    return model.resized(sizes)


def checked_code(reference: str) -> Any:
    """Return a reference that is known to load, or its function if that is in this script."""
    if isinstance(code := in_running_script(reference), str):
        load_reference(code)
    return code


class Wiring:
    """The variables that are set, and by what."""

    def __init__(
        self, resolved: ResolvedConfig, options: FmuOptions, model: ModelDescription
    ) -> None:
        self._options = options
        self._model = model
        self._finder = VariableFinder(resolved, model)
        self.signals = tuple(self._signal(*item) for item in options.signals.items())
        self.driven = tuple(signal.variable for signal in self.signals if signal.variable)
        """The variables that the signals set."""
        self.actions = self._actions()
        self.drawn = tuple(map(self._drawn_parameter, resolved.config.parameters))
        self.start_values = {
            name: self._start_values(name, value) for name, value in options.start.items()
        }
        self._refuse_overlap()

    def _signal(self, name: str, config: SignalConfig) -> Signal:
        setting = f"{KWARGS}.signals.{name}"
        variable = self._finder.changeable(setting, name) if self._model.find(name) else None
        if variable and variable.size != 1:
            raise self._finder.error(
                setting, f"{name!r} is an array. Name an element, as in {variable.element_name(0)}."
            )
        if isinstance(config.function, str):
            config = config.model_copy(update={"function": checked_code(config.function)})
        series = None
        if csv := config.csv:
            try:
                series = read_time_series(Path(csv.file), csv.column or name, csv.time_column)
            except CsvError as error:
                raise self._finder.error(setting, str(error)) from None
        return Signal(name, config, variable, series)

    def _actions(self) -> ActionMapping:
        inputs = self._options.inputs or dict.fromkeys(self._free_inputs(), InputConfig())
        if not inputs:
            raise self._finder.error(
                f"{KWARGS}.inputs",
                "the FMU has no input left for an agent to set. Name a tunable parameter.",
            )
        return ActionMapping([self._input(name, config) for name, config in inputs.items()])

    def _free_inputs(self) -> list[str]:
        """Return the names of the inputs, or of their elements, that no signal sets."""
        names = []
        for variable in self._model.numeric_variables("input"):
            if any(map(variable.overlaps, self.driven)):
                elements = map(variable.element_at, range(variable.size))
                names += [
                    part.name for part in elements if not any(map(part.overlaps, self.driven))
                ]
            else:
                names.append(variable.name)
        return names

    def _input(self, name: str, config: InputConfig) -> tuple[Variable, InputConfig]:
        """Return an input with its range, which is the FMU's own if the config gives none."""
        setting = f"{KWARGS}.inputs.{name}"
        finder = self._finder
        variable = finder.changeable(setting, name)
        if variable.choices and (config.bounds or config.increases):
            raise finder.error(setting, f"{name!r} is a choice, so write {{values: [...]}}.")
        if not (config.bounds or config.values):
            if not (variable.choices or variable.bounded):
                fix = "Add bounds" if config.increases else "Write [low, high], or {values: [...]}"
                raise finder.error(setting, f"the FMU gives {name!r} no bounds. {fix}.")
            bounds = None if variable.choices else (variable.low, variable.high)
            config = config.model_copy(
                update={"bounds": bounds, "values": variable.choices or None}
            )
        for value in config.bounds or config.values or ():
            finder.checked_number(setting, variable, value)
        return variable, config

    def _drawn_parameter(self, name: str) -> Variable:
        variable = self._finder.settable(f"parameters.{name}", name)
        if not variable.numeric:
            raise self._finder.error(f"parameters.{name}", f"{name!r} is not a number.")
        return variable

    def _start_values(self, name: str, start: Any) -> list[Any]:
        setting = f"{KWARGS}.start.{name}"
        variable = self._finder.settable(setting, name)
        values = _flatten(start) if isinstance(start, list | tuple) else [start] * variable.size
        if len(values) != variable.size:
            raise self._finder.error(
                setting, f"{name!r} takes {variable.size} values, not {len(values)}."
            )
        if variable.type == "String":
            return [str(value) for value in values]
        return [self._finder.checked_number(setting, variable, value) for value in values]

    def _refuse_overlap(self) -> None:
        """Nothing may have two sources during an episode, and a signal gives its own start."""
        setters = [("inputs", variable) for variable in self.actions.variables]
        setters += [("signals", variable) for variable in self.driven]
        for index, (key, variable) in enumerate(setters):
            rivals = [(f"{KWARGS}.{other_key}", other) for other_key, other in setters[:index]]
            if key == "signals":
                rivals += [("parameters", other) for other in self.drawn]
            for section, other in rivals:
                if variable.overlaps(other):
                    raise self._finder.error(
                        f"{KWARGS}.{key}.{variable.name}",
                        f"{section}.{other.name} sets it too. Remove one of the two.",
                    )


def _flatten(value: Any) -> list[Any]:
    """A matrix is written as a list of its rows."""
    if isinstance(value, list | tuple):
        return [element for item in value for element in _flatten(item)]
    return [value]
