"""FMPy's CVODE solver, made to report a model's failures and to stop exactly where it is told."""

import ctypes
from typing import Any

from fmpy.fmi1 import FMICallException
from fmpy.sundials import CVodeSolver, CVodeSVtolerances, SUNContext_PushErrHandler
from fmpy.sundials.libraries import sundials_core, sundials_cvode

from podrace.fmu.instance import DISCARD, SolverFailure

_MAX_STEPS = 100_000
_TRY_SHORTER_STEP, _GIVE_UP = 1, -1
_JUST_BELOW_ZERO = -1e-100

_set_stop_time = sundials_cvode["CVodeSetStopTime"]
_set_stop_time.argtypes = [ctypes.c_void_p, ctypes.c_double]
_clear_error_handlers = sundials_core["SUNContext_ClearErrHandlers"]
_clear_error_handlers.argtypes = [ctypes.c_void_p]


class _HeldInputs:
    """Inputs change only between the solver's calls."""

    def apply(self, time: float) -> None:
        pass


class Cvode(CVodeSolver):  # type: ignore[misc]
    """Integrates the continuous states of one FMU.

    An exception cannot pass through C. So a callback keeps it, and `advance` raises it.
    """

    def __init__(self, fmu: Any, sizes: tuple[int, int], time: float, tolerance: float) -> None:
        """`sizes` are the numbers of states and of event indicators."""
        self.sizes = sizes
        self._failure: BaseException | None = None
        is_fmi2 = hasattr(fmu, "getDerivatives")
        super().__init__(
            nx=sizes[0],
            nz=sizes[1],
            get_x=fmu.getContinuousStates,
            set_x=self._set_states,
            get_dx=fmu.getDerivatives if is_fmi2 else fmu.getContinuousStateDerivatives,
            get_z=fmu.getEventIndicators,
            get_nominals=fmu.getNominalsOfContinuousStates,
            set_time=fmu.setTime,
            input=_HeldInputs(),
            startTime=time,
            relativeTolerance=tolerance,
            maxNumSteps=_MAX_STEPS,
        )
        self._fmu = fmu
        _clear_error_handlers(self.sunctx)  # The default one prints what `advance` raises.
        SUNContext_PushErrHandler(self.sunctx, self.ehfun_, None)

    def restart(self, time: float) -> None:
        """Forget the past, and go on from the model's states, as is needed after an event."""
        self.reset(time)
        CVodeSVtolerances(self.cvode_mem, self.reltol, self.abstol)  # It keeps its own copy.

    def advance(self, time: float, end: float) -> tuple[float, bool]:
        """Integrate up to `end` or a state event. Return the time, and whether it is an event."""
        self._failure = None
        _set_stop_time(self.cvode_mem, end)
        try:
            _, roots, reached = self.step(time, end)
        except RuntimeError:
            reason = self.error_info[-1]
            raise self._failure or SolverFailure(f"CVODE failed: {reason}") from None
        return reached, bool(roots.any())

    def f(self, time: float, states: Any, derivatives: Any, _: Any) -> int:
        try:
            return super().f(time, states, derivatives, None)
        except BaseException as error:
            if isinstance(error, FMICallException) and error.status == DISCARD:
                return _TRY_SHORTER_STEP
            self._failure = error
            return _GIVE_UP

    def g(self, time: float, states: Any, indicators: Any, _: Any) -> int:
        try:
            super().g(time, states, indicators, None)
        except BaseException as error:
            self._failure = error
            return _GIVE_UP
        for index in range(self.nz):  # To FMI, a zero is on the negative side, and no event.
            indicators[index] = indicators[index] or _JUST_BELOW_ZERO
        return 0

    def _set_states(self, states: Any, count: int) -> None:
        if self._failure is None:  # FMPy sets them even after a failure, which FMI forbids.
            self._fmu.setContinuousStates(states, count)

    def __del__(self) -> None:
        if hasattr(self, "cvode_mem"):
            super().__del__()
