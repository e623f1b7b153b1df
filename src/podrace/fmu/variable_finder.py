"""Finds the variables that the settings name, and says what is wrong with a name or a value."""

from collections.abc import Callable, Iterable
from typing import Any

from podrace.config.resolve import ResolvedConfig
from podrace.config.values import Range
from podrace.core.errors import InputError, suggest
from podrace.fmu.description import ModelDescription, Variable

_MAX_LISTED = 12
_MAX_ELEMENTS = 10_000_000

Test = Callable[[Variable], bool]


class VariableFinder:
    """Each method takes the setting that its error blames."""

    def __init__(self, resolved: ResolvedConfig, model: ModelDescription) -> None:
        self._resolved = resolved
        self._model = model

    def numeric(self, setting: str, name: str) -> Variable:
        return self._find(setting, name, _is_numeric, "a number")

    def settable(self, setting: str, name: str) -> Variable:
        return self._find(setting, name, _takes_start_value, "a parameter, or have a start value")

    def changeable(self, setting: str, name: str) -> Variable:
        """Return a variable that may be set during an episode."""
        return self._find(setting, name, _is_changeable, "a numeric input or a tunable parameter")

    def checked_number(self, setting: str, variable: Variable, value: Any) -> float:
        low, high = variable.limits
        allowed = Range(low, high, whole=not variable.real)
        try:
            number = allowed.convert(int(value) if isinstance(value, bool) else value)
        except ValueError as error:
            raise self.error(setting, f"{variable.name!r} {error}, not {value!r}.") from None
        if variable.choices and number not in variable.choices:
            choices = ", ".join(f"{choice:g}" for choice in variable.choices)
            raise self.error(setting, f"{variable.name!r} must be one of {choices}, not {value!r}.")
        return number

    def check_size(self, setting: str, variable: Variable) -> None:
        if variable.array_size > _MAX_ELEMENTS:
            raise self.error(
                setting,
                f"{variable.name!r} has {variable.array_size:,} elements, past the limit of "
                f"{_MAX_ELEMENTS:,}. Export the model with a smaller array.",
            )

    def unknown(
        self, setting: str, name: str, is_suitable: Test | None = None, others: Iterable[str] = ()
    ) -> InputError:
        """Return the error for a name that no variable has. `others` may be suggested too."""
        variables = self._model.variables
        array = variables.get(name.rpartition("[")[0])
        if array is not None and array.shape and array.size:
            first, last = array.element_name(0), array.element_name(array.size - 1)
            hint = f" The elements of {array.name!r} go from {first} to {last}."
        else:
            suitable = [*others, *self._names(is_suitable or _is_numeric)]
            hint = suggest(name, suitable) or suggest(name, variables) or _listing(suitable)
        return self.error(setting, f"the FMU has no variable {name!r}.{hint}")

    def error(self, setting: str, problem: str) -> InputError:
        return self._resolved.error(setting, f"{setting}: {problem}")

    def _find(self, setting: str, name: str, is_suitable: Test, requirement: str) -> Variable:
        variable = self._model.find(name)
        if variable is None:
            raise self.unknown(setting, name, is_suitable)
        if not is_suitable(variable):
            raise self.error(
                setting,
                f"{name!r} must be {requirement}; its causality is {variable.causality} and its "
                f"type {variable.type}.{_listing(self._names(is_suitable))}",
            )
        self.check_size(setting, variable)
        return variable

    def _names(self, is_suitable: Test) -> list[str]:
        return [name for name, other in self._model.variables.items() if is_suitable(other)]


def _listing(names: list[str]) -> str:
    ellipsis = ", ..." if len(names) > _MAX_LISTED else ""
    return f" It has: {', '.join(names[:_MAX_LISTED]) or 'none'}{ellipsis}."


def _is_numeric(variable: Variable) -> bool:
    return variable.numeric


def _is_changeable(variable: Variable) -> bool:
    return variable.numeric and (variable.causality == "input" or variable.tunable)


def _takes_start_value(variable: Variable) -> bool:
    return variable.settable and (variable.numeric or variable.type == "String")
