"""Tells a hang from slow work, by watching a heartbeat."""

import threading
from collections.abc import Callable

from podrace.config.schema import LayoutConfig
from podrace.core.heartbeat import PHASE, Heartbeat, Phase


class Watchdog:
    """A thread that calls `on_hang`, with a description, when a heartbeat stops for too long.

    It adds up its own sleeps and does not read the clock, so a suspended machine is not a hang.
    """

    def __init__(
        self,
        heartbeat: Heartbeat,
        layout: LayoutConfig,
        on_hang: Callable[[str], None],
        is_awaited: Callable[[], bool] = lambda: False,
    ) -> None:
        """`is_awaited` is called at every check. An idle process is stuck if someone awaits it."""
        self._heartbeat = heartbeat
        self._layout = layout
        self._on_hang = on_hang
        self._is_awaited = is_awaited
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="watchdog", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def _watch(self) -> None:
        interval_s = min(0.25, self._layout.step_timeout_s / 4)
        previous: list[int] = []
        stalled_s = 0.0
        while not self._stopped.wait(interval_s):
            awaited = self._is_awaited()
            cells = self._heartbeat.cells.tolist()
            should_progress = awaited or cells[PHASE] != Phase.IDLE
            stalled_s = stalled_s + interval_s if should_progress and cells == previous else 0.0
            previous = cells
            setting, timeout_s = self._timeout(Phase(cells[PHASE]))
            if stalled_s >= timeout_s:
                self._on_hang(
                    f"hung for {timeout_s:g} s {self._heartbeat.where()}. If it is only slow, "
                    f"raise layout.{setting}."
                )
                stalled_s = 0.0

    def _timeout(self, phase: Phase) -> tuple[str, float]:
        """Return the name and the value of the setting that limits this phase."""
        if phase in (Phase.STEP, Phase.CLOSE):
            return "step_timeout_s", self._layout.step_timeout_s
        return "start_timeout_s", self._layout.start_timeout_s
