"""Shows signs of life while a slow round is under way."""

import threading
from collections.abc import Callable
from time import monotonic

from podrace.training.display import format_duration

_FIRST_NOTE_S = 10.0
_LONGEST_GAP_S = 60.0


class RoundTicker:
    """A thread that makes a note whenever a round has gone on for some time."""

    def __init__(self, note: Callable[[str], None], expected_s: float) -> None:
        """`expected_s` is the predicted time of a round, until one has been timed."""
        self._note = note
        self._expected_s = expected_s
        self._round = 0
        self._started_at = monotonic()
        self._closed = threading.Event()

    def begin_round(self, number: int) -> None:
        now = monotonic()
        if self._round:
            self._expected_s = now - self._started_at
        else:
            threading.Thread(target=self._tick, name="ticker", daemon=True).start()
        self._round, self._started_at = number, now

    def close(self) -> None:
        self._closed.set()

    def _tick(self) -> None:
        noted_round, due_s = 0, _FIRST_NOTE_S
        while not self._closed.wait(_FIRST_NOTE_S / 10):
            number, gone_s = self._round, monotonic() - self._started_at
            if number != noted_round:
                noted_round, due_s = number, _FIRST_NOTE_S
            if gone_s >= due_s:
                due_s = gone_s + min(_LONGEST_GAP_S, max(_FIRST_NOTE_S, gone_s / 2))
                of = f" of about {format_duration(self._expected_s)}" * (self._expected_s > gone_s)
                self._note(f"Round {number:,} is under way: {format_duration(gone_s)} gone{of}.")
