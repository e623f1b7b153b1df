"""Where in the user's code a process is, kept where another can read it after a crash or hang."""

from enum import IntEnum
from typing import Any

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


class Heartbeat:
    def __init__(self, memory: Any = None, resting: Phase = Phase.IDLE) -> None:
        """`resting` is the phase to return to after a call into an env."""
        self._use(bytearray(8 * CELLS) if memory is None else memory)
        self.resting = resting

    def unshare(self) -> None:
        """Go on with a copy, which frees the shared memory for another process."""
        self._use(bytearray(self.cells) + self._note)

    def _use(self, memory: Any) -> None:
        raw = memoryview(memory).cast("B")
        self.cells, self._note = raw[: 8 * _NUMBERS].cast("q"), raw[8 * _NUMBERS :]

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
