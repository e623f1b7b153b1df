"""Records where in the user's code a process is, so that it can be read after a crash or a hang."""

from enum import IntEnum
from typing import Any

BEAT, PHASE, ENV, WIDTH, TICK, CANCELLED, _FAILURE_LENGTH = range(7)
"""Indices into `Heartbeat.cells`. WIDTH envs, from number ENV on, are in their step number TICK."""
_CELL_BYTES = 8 * 7
_FAILURE_BYTES = 4096
HEARTBEAT_BYTES = _CELL_BYTES + _FAILURE_BYTES


class Phase(IntEnum):
    """What a process is doing, which decides how long it may take."""

    IDLE = 0
    """Waiting for work, which may take any time."""
    BUSY = 1
    """In podrace's own code: importing, compiling or running inference."""
    CONSTRUCTION = 2
    RESET = 3
    STEP = 4
    CLOSE = 5


class Heartbeat:
    """A few integers that the thread that steps envs writes, and that a watchdog reads.

    Code on the per-step path may write to `cells` directly.
    """

    def __init__(self, memory: Any = None, outside_env: Phase = Phase.IDLE) -> None:
        """`memory` is a shared buffer of HEARTBEAT_BYTES, if another process is to read it.

        `outside_env` is the phase to return to after a call into an env.
        """
        self._attach(bytearray(HEARTBEAT_BYTES) if memory is None else memory)
        self._outside_env = outside_env

    def enter(self, phase: Phase, env: int = 0, width: int = 1, tick: int = 0) -> None:
        """Record that `width` envs, from number `env` on, are beginning a phase."""
        cells = self.cells
        cells[BEAT] += 1
        cells[PHASE] = phase
        cells[ENV] = env
        cells[WIDTH] = width
        cells[TICK] = tick

    def rest(self) -> None:
        """Record that a call into an env has returned."""
        self.cells[PHASE] = self._outside_env

    def beat(self) -> None:
        """Show the watchdog that work goes on, without changing the phase."""
        self.cells[BEAT] += 1

    def cancel(self) -> None:
        """Make the envs refuse their next step."""
        self.cells[CANCELLED] = 1

    def leave_note(self, text: str) -> None:
        """Keep the first traceback of a request, in case the process dies before it replies."""
        if not self.cells[_FAILURE_LENGTH]:
            data = text.encode(errors="backslashreplace")[-_FAILURE_BYTES:]
            self._failure[: len(data)] = data
            self.cells[_FAILURE_LENGTH] = len(data)

    def recorded_failure(self) -> str:
        """Return the traceback that was kept, or an empty string."""
        return bytes(self._failure[: self.cells[_FAILURE_LENGTH]]).decode(errors="ignore")

    def clear_failure(self) -> None:
        self.cells[_FAILURE_LENGTH] = 0

    def where(self) -> str:
        """Describe the current place, for example "in step 12 of env 3"."""
        phase = Phase(self.cells[PHASE])
        if phase in (Phase.IDLE, Phase.BUSY):
            return "outside the env's code"
        call = f"step {self.cells[TICK]}" if phase is Phase.STEP else f"the {phase.name.lower()}"
        first = self.cells[ENV]
        last = first + self.cells[WIDTH] - 1
        envs = f"env {first}" if first == last else f"envs {first} to {last}"
        return f"in {call} of {envs}"

    def release_shared_memory(self) -> None:
        """Go on with a private copy, so that another process can reuse the shared memory."""
        self._attach(bytearray(self.cells) + self._failure)

    def _attach(self, memory: Any) -> None:
        raw = memoryview(memory).cast("B")
        self.cells = raw[:_CELL_BYTES].cast("q")
        self._failure = raw[_CELL_BYTES:]
