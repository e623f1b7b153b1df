"""Tells a hang from slow work, by watching a pulse."""

import threading
from collections.abc import Callable

from podrace.config.schema import LayoutConfig
from podrace.core.heartbeat import PHASE, Heartbeat, Phase


class Watchdog:
    """Calls `on_hang` with a description once a pulse has stood still past its deadline.

    It counts its own naps, not the clock, so a suspended machine does not look like a hang.
    """

    def __init__(
        self,
        heartbeat: Heartbeat,
        layout: LayoutConfig,
        on_hang: Callable[[str], None],
        is_awaited: Callable[[], bool] = lambda: False,
    ) -> None:
        """`is_awaited` is asked at every look. An idle process that someone awaits is stuck."""
        self._heartbeat, self._layout = heartbeat, layout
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
            now = self._heartbeat.cells.tolist()
            due = awaited or now[PHASE] != Phase.IDLE
            still_s = still_s + nap_s if due and now == last else 0.0
            last = now
            stepping = now[PHASE] in (Phase.STEP, Phase.CLOSE)
            setting = "step_timeout_s" if stepping else "start_timeout_s"
            if still_s >= (limit_s := getattr(self._layout, setting)):
                self._on_hang(
                    f"hung for {limit_s:g} s {self._heartbeat.where()}. If it is only slow, raise "
                    f"layout.{setting}."
                )
                still_s = 0.0
