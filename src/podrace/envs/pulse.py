"""Where in the user's code a process is, kept where another can read it after a crash or hang."""

import ctypes
import threading
from collections.abc import Callable
from enum import IntEnum
from typing import Any

from podrace.config.schema import LayoutConfig

BEAT, PHASE, ENV, WIDTH, TICK, CANCELLED, NOTED = range(7)
_NUMBERS, _NOTE_BYTES = 7, 4096
CELLS = _NUMBERS + _NOTE_BYTES // 8


class Phase(IntEnum):
    IDLE = 0
    """Waiting for work, which may take any time."""
    BUSY = 1
    """In podrace's own code: importing, compiling or running inference."""
    CONSTRUCTION = 2
    RESET = 3
    STEP = 4
    CLOSE = 5


class Pulse:
    def __init__(self, memory: Any = None, resting: Phase = Phase.IDLE) -> None:
        """`resting` is the phase to return to after a call into an env."""
        memory = (ctypes.c_int64 * CELLS)() if memory is None else memory
        raw = memoryview(memory).cast("B")
        self.cells, self._note = raw[: 8 * _NUMBERS].cast("q"), raw[8 * _NUMBERS :]
        self.resting = resting

    def enter(self, phase: Phase, env: int = 0, width: int = 1, tick: int = 0) -> None:
        cells = self.cells
        cells[BEAT] += 1
        cells[PHASE], cells[ENV], cells[WIDTH], cells[TICK] = phase, env, width, tick

    def rest(self) -> None:
        self.cells[PHASE] = self.resting

    def leave_note(self, text: str) -> None:
        """Keep a request's first traceback, in case the process dies before it replies."""
        if not self.cells[NOTED]:
            data = text.encode(errors="backslashreplace")[-_NOTE_BYTES:]
            self._note[: len(data)], self.cells[NOTED] = data, len(data)

    def note(self) -> str:
        return bytes(self._note[: self.cells[NOTED]]).decode(errors="ignore")

    def where(self) -> str:
        """Say, for example, "in step 12 of env 3"."""
        phase, env, width = Phase(self.cells[PHASE]), self.cells[ENV], self.cells[WIDTH]
        if phase in (Phase.IDLE, Phase.BUSY):
            return "outside the env's code"
        what = f"step {self.cells[TICK]}" if phase is Phase.STEP else f"the {phase.name.lower()}"
        return f"in {what} of " + (
            f"env {env}" if width == 1 else f"envs {env} to {env + width - 1}"
        )


class Watchdog:
    """Calls `on_hang` with a description once a pulse has stood still past its deadline.

    It counts its own naps, not the clock, so a suspended machine does not look like a hang.
    """

    def __init__(
        self,
        pulse: Pulse,
        layout: LayoutConfig,
        on_hang: Callable[[str], None],
        is_awaited: Callable[[], bool] = lambda: False,
    ) -> None:
        """`is_awaited` is asked at every look. An idle process that someone awaits is stuck."""
        self._pulse, self._layout = pulse, layout
        self._on_hang, self._is_awaited = on_hang, is_awaited
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="watchdog", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def _watch(self) -> None:
        nap_s = min(0.25, self._layout.step_timeout_s / 4)
        last: list[int] = []
        still_s = 0.0
        while not self._stopped.wait(nap_s):
            awaited = self._is_awaited()
            now = self._pulse.cells.tolist()
            due = awaited or now[PHASE] != Phase.IDLE
            still_s = still_s + nap_s if due and now == last else 0.0
            last = now
            stepping = now[PHASE] in (Phase.STEP, Phase.CLOSE)
            setting = "step_timeout_s" if stepping else "start_timeout_s"
            if still_s >= (limit_s := getattr(self._layout, setting)):
                self._on_hang(
                    f"hung for {limit_s:g} s {self._pulse.where()}. If it is only slow, raise "
                    f"layout.{setting}."
                )
                still_s = 0.0
