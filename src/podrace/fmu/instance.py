"""One instance of an FMU in this process. It hides the differences between FMI 2 and 3."""

import contextlib
import ctypes
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import fmpy
from fmpy import fmi2, fmi3
from fmpy.fmi1 import FMICallException

from podrace.fmu.description import ModelDescription, Variable, with_offsets
from podrace.fmu.printing import log_message

DISCARD, ERROR, FATAL = 2, 3, 4

_load_lock = threading.Lock()
"""FMPy changes the whole process's working folder while it loads a library."""
_CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "Boolean": lambda value: value >= 0.5,
    "String": str.encode,
}


def _log(message: bytes | None) -> None:
    if message:
        log_message(message)


# FMPy's proxy fills in a message's arguments. It supports only one logger in a process.
_CALLBACKS = fmi2.fmi2CallbackFunctions(
    fmi2.fmi2CallbackLoggerTYPE(lambda _, name, status, category, text: _log(text)),
    ctypes.cast(fmpy.calloc, fmi2.fmi2CallbackAllocateMemoryTYPE),
    ctypes.cast(fmpy.free, fmi2.fmi2CallbackFreeMemoryTYPE),
)
with contextlib.suppress(OSError):  # The proxy is not built for every platform.
    from fmpy.logging import addLoggerProxy

    addLoggerProxy(ctypes.byref(_CALLBACKS))


class SolverFailure(FMICallException):  # type: ignore[misc]
    """The solver of a model-exchange FMU failed. It counts as an error of the FMU."""

    def __init__(self, problem: str) -> None:
        Exception.__init__(self, problem)
        self.status = ERROR


class FmuInstance:
    """A loaded FMU. Its calls raise FMICallException for any status worse than a warning."""

    def __init__(self, description: ModelDescription, folder: Path) -> None:
        self.fmi_version = description.fmi_version
        self._description = description
        fmu_class = fmi2.FMU2Slave if self.fmi_version == 2 else fmi3.FMU3Slave
        if description.exchange:
            fmu_class = fmi2.FMU2Model if self.fmi_version == 2 else fmi3.FMU3Model
        # FMPy does not restore the working folder if loading fails.
        with _load_lock, contextlib.chdir("."):
            self.fmu = fmu_class(
                guid=description.guid,
                modelIdentifier=description.identifier,
                unzipDirectory=str(folder),
            )
        self._stop_requested = ctypes.c_bool()
        self._step_results = (  # What fmi3DoStep writes to.
            ctypes.byref(ctypes.c_bool()),  # eventHandlingNeeded
            ctypes.byref(self._stop_requested),  # terminateSimulation
            ctypes.byref(ctypes.c_bool()),  # earlyReturn
            ctypes.byref(ctypes.c_double()),  # lastSuccessfulTime
        )

    def instantiate(self) -> None:
        if self.fmi_version == 2:
            self.fmu.instantiate(callbacks=_CALLBACKS)
        else:
            self.fmu.instantiate(logMessage=lambda _, status, category, text: _log(text))
        if categories := self._description.log_categories:  # Without this, many give no reason.
            with contextlib.suppress(FMICallException):
                self.fmu.setDebugLogging(True, categories)

    def enter_initialization(self, stop_time: float | None) -> None:
        self._stop_requested.value = False  # A discarded step does not have to write it.
        tolerance = self._description.tolerance
        start_time = self._description.start_time
        if self.fmi_version == 2:
            self.fmu.setupExperiment(tolerance, start_time, stop_time)
            self.fmu.enterInitializationMode()
        else:
            self.fmu.enterInitializationMode(tolerance, start_time, stop_time)

    def exit_initialization(self) -> None:
        self.fmu.exitInitializationMode()

    def set_inputs(self, accessor: "VariableAccessor", values: Sequence[float]) -> None:
        accessor.write(values)

    def do_step(self, time: float, step_size: float) -> bool:
        """Advance the model, and return whether it asks to stop."""
        fmu = self.fmu
        try:
            if self.fmi_version == 2:
                fmu.fmi2DoStep(fmu.component, time, step_size, 1)
                return False
            fmu.fmi3DoStep(fmu.component, time, step_size, True, *self._step_results)
            return self._stop_requested.value
        except FMICallException as failure:
            if failure.status == DISCARD and self._asks_to_stop():
                return True
            raise

    def free(self) -> None:
        """Free the instance, but keep the library loaded. FMPy's own call would unload it."""
        if self.fmu.component:
            getattr(self.fmu, f"fmi{self.fmi_version}FreeInstance")(self.fmu.component)
        self.fmu.component = None

    def _asks_to_stop(self) -> bool:
        if self.fmi_version == 3:
            return self._stop_requested.value
        with contextlib.suppress(FMICallException):
            return self.fmu.getBooleanStatus(fmi2.fmi2Terminated)
        return False


class _TypedCall:
    """One prepared call that gets or sets several variables of the same type."""

    def __init__(
        self, instance: FmuInstance, members: Sequence[tuple[int, Variable]], verb: str
    ) -> None:
        """`members` are the variables, each with its offset in the flat list of values."""
        version = instance.fmi_version
        variables = [variable for _, variable in members]
        type_name = variables[0].type
        self.convert = float if variables[0].real else _CONVERSIONS.get(type_name, round)
        if type_name == "Enumeration":
            type_name = "Integer" if version == 2 else "Int64"
        self.indices = [
            offset + element for offset, variable in members for element in range(variable.size)
        ]
        # FMI moves only whole arrays, so each one is in the buffer once, whatever is used of it.
        offsets: dict[int, int] = {}
        length = 0
        self.positions: list[int] = []
        """For each of `indices`, its place in the buffer."""
        for variable in variables:
            if variable.value_reference not in offsets:
                offsets[variable.value_reference] = length
                length += variable.array_size
            first = offsets[variable.value_reference] + (variable.element or 0)
            self.positions += range(first, first + variable.size)
        self.in_order = self.positions == list(range(length))
        self.has_gaps = len(set(self.positions)) < length
        c_type = getattr(fmi2 if version == 2 else fmi3, f"fmi{version}{type_name}")
        self.buffer = (c_type * length)()
        self.function = getattr(instance.fmu, f"fmi{version}{verb}{type_name}")
        self.get = getattr(instance.fmu, f"fmi{version}Get{type_name}")
        references = (ctypes.c_uint * len(offsets))(*offsets)
        self.arguments: tuple[Any, ...] = (references, len(offsets), self.buffer)
        if version == 3:
            self.arguments += (length,)


class VariableAccessor:
    """Reads or writes some variables as one flat list, with one FMI call for each type."""

    def __init__(
        self, instance: FmuInstance, variables: Sequence[Variable], verb: Literal["Get", "Set"]
    ) -> None:
        self._fmu = instance.fmu
        self._size = sum(variable.size for variable in variables)
        by_type: dict[str, list[tuple[int, Variable]]] = {}
        for offset, variable in with_offsets(variables):
            by_type.setdefault(variable.type, []).append((offset, variable))
        self._calls = [_TypedCall(instance, members, verb) for members in by_type.values()]
        self._calls_with_gaps = [call for call in self._calls if call.has_gaps]

    def read(self) -> list[float]:
        values = [0.0] * self._size
        for call in self._calls:
            call.function(self._fmu.component, *call.arguments)
            if call.in_order and len(call.indices) == self._size:
                return call.buffer[:]
            for index, position in zip(call.indices, call.positions, strict=True):
                values[index] = call.buffer[position]
        return values

    def write(self, values: Sequence[Any]) -> None:
        """Set the variables. An array's other elements keep the values that they have."""
        for call in self._calls_with_gaps:
            call.get(self._fmu.component, *call.arguments)
        for call in self._calls:
            convert = call.convert
            if call.in_order:
                call.buffer[:] = [convert(values[index]) for index in call.indices]
            else:
                for index, position in zip(call.indices, call.positions, strict=True):
                    call.buffer[position] = convert(values[index])
            call.function(self._fmu.component, *call.arguments)
