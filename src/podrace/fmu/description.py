"""Reads an FMU's modelDescription.xml, and refuses an FMU that cannot run on this machine."""

import math
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import fmpy
from lxml import etree

from podrace.core.errors import InputError
from podrace.fmu.archive import Archive

_DESCRIPTION = PurePosixPath("modelDescription.xml")
_EXPORT_AGAIN = "Export it again as a standalone FMI 2 or 3 FMU."
_ELEMENT = re.compile(r"(.+)\[(\d{1,9}(?:, ?\d{1,9})*)\]", re.ASCII)
_FAILURE_CATEGORIES = "logStatusWarning", "logStatusDiscard", "logStatusError", "logStatusFatal"


class Variable(NamedTuple):
    """One of an FMU's variables, or one element of an array."""

    name: str
    value_reference: int
    type: str
    causality: str
    shape: tuple[int, ...]
    """That of the whole array. Only FMI 3 has arrays."""
    dimensions: tuple[int | str, ...]
    """For each axis, its length or the name of the structural parameter that gives it."""
    settable: bool
    """Whether it takes a start value."""
    start: str | None
    low: float
    high: float
    choices: tuple[float, ...]
    """The values of a Boolean or an enumeration."""
    unit: str
    comment: str
    """Its unit and its description."""
    tunable: bool
    """Whether it is a parameter that may change during an episode."""
    clocked: bool
    """Whether it has a value only when a clock ticks."""
    element: int | None = None
    """If it is one element, its index in the flattened array."""

    @property
    def array_size(self) -> int:
        return math.prod(self.shape)

    @property
    def size(self) -> int:
        """The number of its values."""
        return self.array_size if self.element is None else 1

    def element_name(self, index: int) -> str:
        """Name an element as FMI 2 and Modelica do, counting from 1: `x[1]`, or `x[2,3]`."""
        if not self.shape or self.element is not None:
            return self.name
        positions = []
        for length in reversed(self.shape):
            index, position = divmod(index, length)
            positions.append(str(position + 1))
        return f"{self.name}[{','.join(reversed(positions))}]"

    def element_names(self) -> list[str]:
        return list(map(self.element_name, range(self.size)))

    def element_at(self, index: int) -> "Variable":
        return self._replace(name=self.element_name(index), element=index)

    def overlaps(self, other: "Variable") -> bool:
        """Return whether the two share a value, as an array and its element do."""
        if (self.type, self.value_reference) != (other.type, other.value_reference):
            return False
        return None in (self.element, other.element) or self.element == other.element

    @property
    def numeric(self) -> bool:
        return self.type not in ("String", "Binary", "Clock")

    @property
    def real(self) -> bool:
        return self.type in ("Real", "Float32", "Float64")

    @property
    def limits(self) -> tuple[float, float]:
        """`low` and `high`, narrowed to what an integer type holds without wrapping around."""
        match = re.fullmatch(r"(U?)Int(\d+|eger)", self.type)
        if match is None:
            return self.low, self.high
        unsigned, bits = match.groups()
        count = 2 ** (32 if bits == "eger" else int(bits))
        lowest = 0 if unsigned else -count // 2
        return max(self.low, lowest), min(self.high, lowest + count - 1)

    @property
    def bounded(self) -> bool:
        """Whether it has real bounds. Some tools write the type's limits where there are none."""
        return 0 < self.high - self.low < (1e30 if self.real else 2**31 - 1)


def with_offsets(variables: Iterable[Variable]) -> Iterator[tuple[int, Variable]]:
    """Yield each variable with the index of its first element in one flat list of them all."""
    offset = 0
    for variable in variables:
        yield offset, variable
        offset += variable.size


class ModelDescription(NamedTuple):
    """The parts of modelDescription.xml that podrace uses."""

    fmi_version: int
    identifier: str
    guid: str
    variables: dict[str, Variable]
    once_per_process: bool
    variable_step: bool
    """Whether it may be asked for steps other than its solver's."""
    solver_step: float | None
    start_time: float
    stop_time: float | None
    tolerance: float | None
    exchange: bool
    """Whether it is used for model exchange, and not for co-simulation."""
    states: int
    event_indicators: int
    log_categories: tuple[str, ...]
    """Those in which it logs its warnings and failures."""

    def find(self, name: str) -> Variable | None:
        """Return the variable, or the element of an array, that has this name."""
        if name in self.variables:
            return self.variables[name]
        match = _ELEMENT.fullmatch(name)
        array = self.variables.get(match[1]) if match else None
        if match is None or array is None or len(array.shape) != match[2].count(",") + 1:
            return None
        index = 0
        for position, length in zip(map(int, match[2].split(",")), array.shape, strict=True):
            if not 1 <= position <= length:
                return None
            index = index * length + position - 1
        return array._replace(name=name, element=index)

    @property
    def dimension_names(self) -> set[str]:
        """The names of the variables that give the sizes of arrays."""
        axes = (axis for variable in self.variables.values() for axis in variable.dimensions)
        return {axis for axis in axes if isinstance(axis, str)}

    def resized(self, sizes: Mapping[str, int]) -> "ModelDescription":
        """Return a copy whose arrays follow these values of the structural parameters."""

        def resize(variable: Variable) -> Variable:
            axes = zip(variable.dimensions, variable.shape, strict=True)
            shape = tuple(sizes.get(str(dimension), length) for dimension, length in axes)
            return variable._replace(shape=shape)

        variables = self.variables
        return self._replace(variables={name: resize(variables[name]) for name in variables})

    def numeric_variables(self, causality: str) -> list[Variable]:
        return [
            variable
            for variable in self.variables.values()
            if variable.causality == causality and variable.numeric
        ]


def read_description(archive: Archive, interface: str = "auto") -> ModelDescription:
    """Return the description, or raise InputError if the FMU cannot run on this machine.

    `interface` is the setting of that name.
    """
    path = archive.path
    if _DESCRIPTION not in archive.files:
        is_nested = any(file.name == _DESCRIPTION.name for file in archive.files)
        hint = " Zip the contents of the FMU's folder, not the folder." if is_nested else ""
        raise InputError(f"{path} is not an FMU: it has no {_DESCRIPTION} at its top.{hint}")
    try:
        model = _parse(archive)
        description = _convert_model(model, _choose_interface(archive, model, interface))
    except InputError:
        raise
    except Exception as error:  # FMPy raises plain Exceptions, and missing parts cause any other.
        if "XML_PARSE_HUGE" in str(error):  # That option would lift libxml2's limits.
            raise InputError(
                f"{path}: its {_DESCRIPTION} is nested more than 256 deep, or has a text or an "
                "attribute of more than 10 MB."
            ) from None
        raise InputError(f"{path}: its {_DESCRIPTION} cannot be read ({error}).") from None
    _check_platform(archive, description)
    return description


def _choose_interface(archive: Archive, model: Any, wanted: str) -> Any:
    """Return the description's CoSimulation or ModelExchange element."""
    offered = {"co_simulation": model.coSimulation, "model_exchange": model.modelExchange}
    names = [name for name, interface in offered.items() if interface]
    if not names:
        raise InputError(
            f"{archive.path} is for neither co-simulation nor model exchange. {_EXPORT_AGAIN}"
        )
    if wanted not in ("auto", *names):
        raise InputError(
            f"{archive.path} was not exported for {wanted}. Set env.kwargs.interface to {names[0]}."
        )
    for name in names:
        if wanted in ("auto", name) and not offered[name].needsExecutionTool:
            return offered[name]
    raise InputError(
        f"{archive.path} is a tool-coupling FMU, which needs the program that made it. "
        f"{_EXPORT_AGAIN}"
    )


def _parse(archive: Archive) -> Any:
    """Return FMPy's model description, with the limits of unsigned numbers, which FMPy omits."""
    with zipfile.ZipFile(archive.open()) as files, files.open(str(_DESCRIPTION)) as file:
        root = etree.parse(file, etree.XMLParser(resolve_entities=False)).getroot()
    if root.get("fmiVersion") == "1.0":
        raise InputError(f"{archive.path} is for FMI 1. {_EXPORT_AGAIN}")
    # Exporters often depart from the schema in ways that do no harm.
    model = fmpy.read_model_description(archive.open(), validate=False)
    elements = {element.get("name"): element for element in root.iterfind("ModelVariables/*")}
    for variable in model.modelVariables:
        if variable.type.startswith("UInt"):
            variable.min = elements[variable.name].get("min")
            variable.max = elements[variable.name].get("max")
    return model


def _check_platform(archive: Archive, description: ModelDescription) -> None:
    platform = fmpy.platform if description.fmi_version == 2 else fmpy.platform_tuple
    library_name = description.identifier + fmpy.sharedLibraryExtension
    library = PurePosixPath("binaries", platform, library_name)
    if library in archive.files:
        return
    paths = [file.parts for file in archive.files]
    platforms = sorted({parts[1] for parts in paths if len(parts) > 2 and parts[0] == "binaries"})
    if platform in platforms:
        raise InputError(f"{archive.path} lacks its library, {library}. Export it again.")
    if any(len(parts) > 1 and parts[0] == "sources" for parts in paths):
        fix = "Build its source code here: fmpy compile FILE"
    else:
        fix = f"Export it for {platform}."
    raise InputError(
        f"{archive.path} has binaries for {', '.join(platforms) or 'no platform'}, and this "
        f"machine is {platform}. {fix}"
    )


def _convert_model(model: Any, interface: Any) -> ModelDescription:
    def experiment(name: str) -> float | None:
        return _finite(getattr(model.defaultExperiment, name, None))

    exchange = interface is model.modelExchange
    start_time = experiment("startTime") or 0.0
    stop_time = experiment("stopTime")
    preferred_step = experiment("stepSize")
    step = (None if exchange else _finite(interface.fixedInternalStepSize)) or preferred_step
    categories = [category.name for category in model.logCategories]
    return ModelDescription(
        fmi_version=int(model.fmiVersion[0]),
        identifier=str(interface.modelIdentifier),
        guid=model.guid or "",
        variables={variable.name: _convert_variable(variable) for variable in model.modelVariables},
        once_per_process=bool(interface.canBeInstantiatedOnlyOncePerProcess),
        variable_step=not exchange and bool(interface.canHandleVariableCommunicationStepSize),
        solver_step=step if step and step > 0 else None,
        start_time=start_time,
        stop_time=stop_time if stop_time is not None and stop_time > start_time else None,
        tolerance=experiment("tolerance"),
        exchange=exchange,
        states=model.numberOfContinuousStates,
        event_indicators=model.numberOfEventIndicators,
        log_categories=tuple(name for name in categories if name in _FAILURE_CATEGORIES),
    )


def _convert_variable(variable: Any) -> Variable:
    def own_or_declared(name: str) -> Any:
        return getattr(variable, name) or getattr(variable.declaredType, name, None)

    items = tuple(float(item.value) for item in getattr(variable.declaredType, "items", ()))
    has_start = variable.causality == "input" or variable.initial in ("exact", "approx")
    unit = own_or_declared("unit") or ""
    unit_in_brackets = f"[{unit}]" if unit else ""
    return Variable(
        name=variable.name,
        value_reference=variable.valueReference,
        type=variable.type,
        causality=variable.causality,
        shape=tuple(variable.shape or ()),
        dimensions=tuple(
            axis.variable.name if axis.variable else int(axis.start) for axis in variable.dimensions
        ),
        settable=has_start and variable.variability != "constant",
        start=variable.start,
        low=float(own_or_declared("min") or (0 if variable.type.startswith("UInt") else "-inf")),
        high=float(own_or_declared("max") or "inf"),
        choices=(0.0, 1.0) if variable.type == "Boolean" else items,
        unit=unit,
        comment=" ".join(f"{unit_in_brackets} {variable.description or ''}".split()),
        tunable=(variable.causality, variable.variability) == ("parameter", "tunable"),
        clocked=bool(variable.clocks),
    )


def _finite(text: Any) -> float | None:
    return float(text) if text not in (None, "") and math.isfinite(float(text)) else None
