"""Fault injection: the player crashes, hangs or sends a damaged message on purpose."""

import math
import os
import signal
import struct
import time
from pathlib import Path
from typing import Any

from standin.errors import Stop
from standin.journal import Journal
from standin.messages import CLOSING, Message
from standin.options import Options
from standin.side_channels import STATS

_HANG_S = 3600
_UNKNOWN_CHANNEL = bytes(range(16))


class FaultInjector:
    """Triggers the `fault` option once.

    A `silent` fault happens before connecting. Any other replaces message number `fault_at`.
    """

    def __init__(self, options: Options, journal: Journal) -> None:
        self._options = options
        self._journal = journal

    def before_connecting(self) -> None:
        if self._options.fault == "silent" and self._try_trigger():
            _hang()

    def apply(self, request: bytes, step: int) -> bytes:
        """Return the bytes to send for this step. Some faults end or hang the process instead."""
        kind = self._options.fault
        if kind in (None, "silent") or step != self._options.fault_at or not self._try_trigger():
            return request
        match kind:
            case "crash":
                os.kill(os.getpid(), signal.SIGKILL)
            case "exit":
                raise Stop("fault: exit", 1)
            case "hang":
                _hang()
            case "quit":
                return Message(header={"status": CLOSING}).SerializeToString()
            case "garbage":
                return b"\xff" * 64
        message = Message.FromString(request)
        self._damage(message.output.step)
        return message.SerializeToString()

    def _try_trigger(self) -> bool:
        """Record the fault and return True, unless the `fault_once` file already exists."""
        if self._options.fault_once is not None:
            try:
                Path(self._options.fault_once).touch(exist_ok=False)
            except FileExistsError:
                return False
        self._journal.write("fault", fault=self._options.fault)
        return True

    def _damage(self, step: Any) -> None:
        match self._options.fault:
            case "oversized":
                size = self._options.fault_bytes
                step.side_channel += _UNKNOWN_CHANNEL + struct.pack("<i", size) + bytes(size)
            case "truncated_side_channel":
                step.side_channel += STATS + struct.pack("<i", 100) + bytes(10)
            case "nan":
                self._find_observation(step, png=False).float_data.data[0] = math.nan
            case "wrong_size":
                observation = self._find_observation(step, png=False)
                data = observation.float_data.data
                data.extend([0.0] * (len(data) // observation.shape[0]))
                observation.shape[0] += 1
            case "corrupt_png":
                observation = self._find_observation(step, png=True)
                data = observation.compressed_data
                # Zero the pixel data. Keep the headers before it and the IEND chunk after it.
                observation.compressed_data = data[:41] + bytes(len(data) - 53) + data[-12:]

    def _find_observation(self, step: Any, png: bool) -> Any:
        """Return a PNG or a float observation, from the last record of a behavior that has one."""
        for entry in step.behaviors:
            for record in reversed(entry.value.records):
                for observation in record.observations:
                    if observation.compressed_data if png else observation.float_data.data:
                        return observation
        raise Stop(f"this game has no observation for the fault {self._options.fault}", 2)


def _hang() -> None:
    time.sleep(_HANG_S)
    raise Stop("fault: nobody stopped the hung player", 1)
