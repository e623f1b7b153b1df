"""Reads an FMU's modelDescription.xml, and refuses an FMU that cannot run on this machine."""

import math
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import fmpy
from lxml import etree

from podrace.core.errors import InputError
from podrace.fmu.archive import Archive

_DESCRIPTION = PurePosixPath("modelDescription.xml")
_EXPORT_AGAIN = "Export it again as a standalone FMI 2 or 3 co-simulation FMU."


class Variable(NamedTuple):
    """One of an FMU's variables."""

    name: str
    value_reference: int
    type: str
    causality: str
    size: int
    """The number of its elements. Only FMI 3 has arrays."""
    settable: bool
    """Whether it takes a start value."""
    start: str | None
    low: float
    high: float
    choices: tuple[float, ...]
    """The values of a Boolean or an enumeration."""
    comment: str
    """Its unit and its description."""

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

    def numeric_variables(self, causality: str) -> list[Variable]:
        return [
            variable
            for variable in self.variables.values()
            if variable.causality == causality and variable.numeric
        ]


def read_description(archive: Archive) -> ModelDescription:
    """Return the description, or raise InputError if the FMU cannot run on this machine."""
    path = archive.path
    if _DESCRIPTION not in archive.files:
        is_nested = any(file.name == _DESCRIPTION.name for file in archive.files)
        hint = " Zip the contents of the FMU's folder, not the folder." if is_nested else ""
        raise InputError(f"{path} is not an FMU: it has no {_DESCRIPTION} at its top.{hint}")
    try:
        model = _parse(archive)
        description = _convert_model(model) if model.coSimulation else None
    except InputError:
        raise
    except Exception as error:  # FMPy raises plain Exceptions, and missing parts cause any other.
        if "XML_PARSE_HUGE" in str(error):  # That option would lift libxml2's limits.
            raise InputError(
                f"{path}: its {_DESCRIPTION} is nested more than 256 deep, or has a text or an "
                "attribute of more than 10 MB."
            ) from None
        raise InputError(f"{path}: its {_DESCRIPTION} cannot be read ({error}).") from None
    if description is None:
        kind = "model exchange" if model.modelExchange else "scheduled execution"
        raise InputError(f"{path} is for {kind} only, so it has no solver. {_EXPORT_AGAIN}")
    if model.coSimulation.needsExecutionTool:
        raise InputError(
            f"{path} is a tool-coupling FMU, which needs the program that made it. {_EXPORT_AGAIN}"
        )
    _check_platform(archive, description)
    return description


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


def _convert_model(model: Any) -> ModelDescription:
    def experiment(name: str) -> float | None:
        return _finite(getattr(model.defaultExperiment, name, None))

    interface = model.coSimulation
    start_time = experiment("startTime") or 0.0
    stop_time = experiment("stopTime")
    preferred_step = experiment("stepSize")
    step = _finite(interface.fixedInternalStepSize) or preferred_step
    return ModelDescription(
        fmi_version=int(model.fmiVersion[0]),
        identifier=str(interface.modelIdentifier),
        guid=model.guid or "",
        variables={variable.name: _convert_variable(variable) for variable in model.modelVariables},
        once_per_process=bool(interface.canBeInstantiatedOnlyOncePerProcess),
        variable_step=bool(interface.canHandleVariableCommunicationStepSize),
        solver_step=step if step and step > 0 else None,
        start_time=start_time,
        stop_time=stop_time if stop_time is not None and stop_time > start_time else None,
        tolerance=experiment("tolerance"),
    )


def _convert_variable(variable: Any) -> Variable:
    def own_or_declared(name: str) -> Any:
        return getattr(variable, name) or getattr(variable.declaredType, name, None)

    items = tuple(float(item.value) for item in getattr(variable.declaredType, "items", ()))
    has_start = variable.causality == "input" or variable.initial in ("exact", "approx")
    is_fixed = variable.variability == "constant" or variable.causality == "structuralParameter"
    unit = f"[{unit}]" if (unit := own_or_declared("unit")) else ""
    return Variable(
        name=variable.name,
        value_reference=variable.valueReference,
        type=variable.type,
        causality=variable.causality,
        size=math.prod(variable.shape or ()),
        settable=has_start and not is_fixed,
        start=variable.start,
        low=float(own_or_declared("min") or (0 if variable.type.startswith("UInt") else "-inf")),
        high=float(own_or_declared("max") or "inf"),
        choices=(0.0, 1.0) if variable.type == "Boolean" else items,
        comment=" ".join(f"{unit} {variable.description or ''}".split()),
    )


def _finite(text: Any) -> float | None:
    return float(text) if text not in (None, "") and math.isfinite(float(text)) else None
