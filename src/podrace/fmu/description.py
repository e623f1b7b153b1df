"""What an FMU says of itself, and the refusal of one that cannot run here."""

import math
import re
import zipfile
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import fmpy
from lxml import etree

from podrace.core.errors import InputError
from podrace.fmu.archive import Archive

_DESCRIPTION = PurePosixPath("modelDescription.xml")
_EXPORT = "Export it again as a standalone FMI 2 or 3 co-simulation FMU."


class Variable(NamedTuple):
    name: str
    reference: int
    type: str
    causality: str
    size: int
    """Its elements. Only FMI 3 has arrays."""
    settable: bool
    """Whether it takes a start value."""
    start: str | None
    low: float
    high: float
    choices: tuple[float, ...]
    """Of a Boolean or an enumeration."""
    remark: str

    @property
    def numeric(self) -> bool:
        return self.type not in ("String", "Binary", "Clock")

    @property
    def real(self) -> bool:
        return self.type in ("Real", "Float32", "Float64")

    @property
    def limits(self) -> tuple[float, float]:
        """Its own, within those of an integer type, past which a value would wrap around."""
        low, high = self.low, self.high
        if match := re.fullmatch(r"(U?)Int(\d+|eger)", self.type):
            count = 2 ** (32 if match[2] == "eger" else int(match[2]))
            least = 0 if match[1] else -count // 2
            low, high = max(low, least), min(high, least + count - 1)
        return low, high

    @property
    def bounded(self) -> bool:
        """Some tools write a type's own limits where there are none."""
        return 0 < self.high - self.low < (1e30 if self.real else 2**31 - 1)


class Description(NamedTuple):
    fmi: int
    identifier: str
    token: str
    variables: dict[str, Variable]
    once_per_process: bool
    any_step: bool
    """Whether it may be asked for steps other than its solver's."""
    solver_step: float | None
    start_time: float
    stop_time: float | None
    tolerance: float | None

    def having(self, causality: str) -> list[Variable]:
        return [it for it in self.variables.values() if it.causality == causality and it.numeric]


def describe(archive: Archive) -> Description:
    path = archive.path
    if _DESCRIPTION not in archive.files:
        nested = any(file.name == _DESCRIPTION.name for file in archive.files)
        hint = " Zip the contents of the FMU's folder, not the folder." * nested
        raise InputError(f"{path} is not an FMU: it has no {_DESCRIPTION} at its top.{hint}")
    try:
        with zipfile.ZipFile(archive.open()) as files, files.open(str(_DESCRIPTION)) as file:
            root = etree.parse(file, etree.XMLParser(resolve_entities=False)).getroot()
        if root.get("fmiVersion") == "1.0":
            raise InputError(f"{path} is for FMI 1. {_EXPORT}")
        # Exporters often stray from the schema in ways that do no harm.
        model = fmpy.read_model_description(archive.open(), validate=False)
        _add_unsigned_limits(model, root)
        description = _read(model) if model.coSimulation else None
    except InputError:
        raise
    except Exception as error:  # FMPy raises plain Exceptions, and whatever a gap leads to.
        raise InputError(f"{path}: its {_DESCRIPTION} cannot be read ({error}).") from None
    if description is None:
        kind = "model exchange" if model.modelExchange else "scheduled execution"
        raise InputError(f"{path} is for {kind} only, so it has no solver. {_EXPORT}")
    if model.coSimulation.needsExecutionTool:
        raise InputError(
            f"{path} is a tool-coupling FMU, which needs the program that made it. {_EXPORT}"
        )
    _refuse_other_platforms(archive, description)
    return description


def _refuse_other_platforms(archive: Archive, description: Description) -> None:
    ours = fmpy.platform if description.fmi == 2 else fmpy.platform_tuple
    library = PurePosixPath("binaries", ours, description.identifier + fmpy.sharedLibraryExtension)
    if library in archive.files:
        return
    nested = [file.parts for file in archive.files if len(file.parts) > 1]
    theirs = sorted({parts[1] for parts in nested if parts[0] == "binaries" and parts[2:]})
    if ours in theirs:
        raise InputError(f"{archive.path} lacks its library, {library}. Export it again.")
    source = any(parts[0] == "sources" for parts in nested)
    fix = "Build its source code here: fmpy compile FILE" if source else f"Export it for {ours}."
    raise InputError(
        f"{archive.path} has binaries for {', '.join(theirs) or 'no platform'}, and this machine "
        f"is {ours}. {fix}"
    )


def _add_unsigned_limits(model: Any, root: Any) -> None:
    """FMPy reads the limits of every number but these."""
    elements = {it.get("name"): it for it in root.iterfind("ModelVariables/*")}
    for variable in model.modelVariables:
        if variable.type.startswith("UInt"):
            variable.min, variable.max = map(elements[variable.name].get, ("min", "max"))


def _read(model: Any) -> Description:
    interface, experiment = model.coSimulation, model.defaultExperiment
    start, stop, step, tolerance = (
        _finite(getattr(experiment, name, None))
        for name in ("startTime", "stopTime", "stepSize", "tolerance")
    )
    step = _finite(interface.fixedInternalStepSize) or step
    return Description(
        int(model.fmiVersion[0]),
        str(interface.modelIdentifier),
        model.guid or "",
        {it.name: _variable(it) for it in model.modelVariables},
        bool(interface.canBeInstantiatedOnlyOncePerProcess),
        bool(interface.canHandleVariableCommunicationStepSize),
        step if step and step > 0 else None,
        start or 0.0,
        stop if stop is not None and stop > (start or 0.0) else None,
        tolerance,
    )


def _variable(it: Any) -> Variable:
    low, high, unit = (
        getattr(it, name) or getattr(it.declaredType, name, None) for name in ("min", "max", "unit")
    )
    items = [float(item.value) for item in getattr(it.declaredType, "items", ())]
    has_start = it.causality == "input" or it.initial in ("exact", "approx")
    return Variable(
        it.name,
        it.valueReference,
        it.type,
        it.causality,
        math.prod(it.shape or ()),
        has_start and it.variability != "constant" and it.causality != "structuralParameter",
        it.start,
        float(low or (0 if it.type.startswith("UInt") else "-inf")),
        float(high or "inf"),
        (0.0, 1.0) if it.type == "Boolean" else tuple(items),
        " ".join(f"{f'[{unit}]' if unit else ''} {it.description or ''}".split()),
    )


def _finite(text: Any) -> float | None:
    return float(text) if text not in (None, "") and math.isfinite(float(text)) else None
