"""One instance of an FMU in this process. It hides the differences between FMI 2 and 3."""

import contextlib
import ctypes
import itertools
import threading
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import fmpy
from fmpy import fmi2, fmi3
from fmpy.fmi1 import FMICallException

from podrace.fmu.description import Description, Variable

WARNING, DISCARD, ERROR, FATAL = 1, 2, 3, 4

complaints: deque[str] = deque(maxlen=3)
"""The last warnings and errors that FMUs have logged in this process."""
_loading = threading.Lock()
"""FMPy changes the whole process's working folder while it loads a library."""


def _log(status: int, message: bytes | None) -> None:
    if status >= WARNING and message:
        complaints.append(message.decode(errors="replace").strip())


# FMPy's proxy, which fills in a message's arguments, serves one logger in a process.
_CALLBACKS = fmi2.fmi2CallbackFunctions(
    fmi2.fmi2CallbackLoggerTYPE(lambda _, name, status, category, text: _log(status, text)),
    ctypes.cast(fmpy.calloc, fmi2.fmi2CallbackAllocateMemoryTYPE),
    ctypes.cast(fmpy.free, fmi2.fmi2CallbackFreeMemoryTYPE),
)
with contextlib.suppress(OSError):  # It is not built for every platform.
    from fmpy.logging import addLoggerProxy

    addLoggerProxy(ctypes.byref(_CALLBACKS))


class Instance:
    """Its calls raise FMICallException for any status worse than a warning."""

    def __init__(self, description: Description, folder: Path) -> None:
        self.fmi, self._description = description.fmi, description
        kind = fmi2.FMU2Slave if self.fmi == 2 else fmi3.FMU3Slave
        with _loading, contextlib.chdir("."):  # It does not go back after a failure.
            self.fmu = kind(
                guid=description.token,
                modelIdentifier=description.identifier,
                unzipDirectory=str(folder),
            )
        self._flags = [ctypes.c_bool() for _ in range(3)]
        self._results = [*map(ctypes.byref, self._flags), ctypes.byref(ctypes.c_double())]

    def instantiate(self) -> None:
        if self.fmi == 2:
            self.fmu.instantiate(callbacks=_CALLBACKS)
        else:
            self.fmu.instantiate(logMessage=lambda _, status, category, text: _log(status, text))

    def enter_initialization(self, stop_time: float | None) -> None:
        self._flags[1].value = False  # A discarded step need not write it.
        times = self._description.tolerance, self._description.start_time, stop_time
        if self.fmi == 2:
            self.fmu.setupExperiment(*times)
        self.fmu.enterInitializationMode(*(times if self.fmi == 3 else ()))

    def advance(self, time: float, step: float) -> bool:
        """Return whether the model asks to stop."""
        fmu = self.fmu
        try:
            if self.fmi == 2:
                fmu.fmi2DoStep(fmu.component, time, step, 1)
                return False
            fmu.fmi3DoStep(fmu.component, time, step, True, *self._results)
            return self._flags[1].value
        except FMICallException as failure:
            if failure.status == DISCARD and self._asks_to_stop():
                return True
            raise

    def free(self) -> None:
        """FMPy's own would unload the library too."""
        if self.fmu.component:
            getattr(self.fmu, f"fmi{self.fmi}FreeInstance")(self.fmu.component)
        self.fmu.component = None

    def _asks_to_stop(self) -> bool:
        if self.fmi == 3:
            return self._flags[1].value
        with contextlib.suppress(FMICallException):
            return self.fmu.getBooleanStatus(fmi2.fmi2Terminated)
        return False


class Port:
    """Reads or writes some variables as one flat list, with one call for each of their types."""

    def __init__(self, instance: Instance, variables: Sequence[Variable], verb: str) -> None:
        self._fmu, fmi = instance.fmu, instance.fmi
        starts = [0, *itertools.accumulate(it.size for it in variables)]
        self._size = starts[-1]
        self._calls: list[tuple[Any, tuple[Any, ...], Any, list[int], Callable[[Any], Any]]] = []
        for kind in dict.fromkeys(it.type for it in variables):
            members = [
                (at, it) for at, it in zip(starts, variables, strict=False) if it.type == kind
            ]
            places = [at + cell for at, it in members for cell in range(it.size)]
            name = kind if kind != "Enumeration" else "Integer" if fmi == 2 else "Int64"
            buffer = (getattr(fmi2 if fmi == 2 else fmi3, f"fmi{fmi}{name}") * len(places))()
            references = (ctypes.c_uint * len(members))(*(it.reference for _, it in members))
            arguments = references, len(members), buffer, *[len(places)] * (fmi == 3)
            convert = float if members[0][1].real else _CONVERSIONS.get(kind, round)
            function = getattr(instance.fmu, f"fmi{fmi}{verb}{name}")
            self._calls.append((function, arguments, buffer, places, convert))

    def read(self) -> list[float]:
        values = [0.0] * self._size
        for function, arguments, buffer, places, _ in self._calls:
            function(self._fmu.component, *arguments)
            if len(places) == self._size:
                return buffer[:]
            for place, value in zip(places, buffer, strict=True):
                values[place] = value
        return values

    def write(self, values: Sequence[Any]) -> None:
        for function, arguments, buffer, places, convert in self._calls:
            buffer[:] = [convert(values[place]) for place in places]
            function(self._fmu.component, *arguments)


_CONVERSIONS: dict[str, Any] = {"Boolean": lambda value: value >= 0.5, "String": str.encode}
