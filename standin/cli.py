"""The player's entry point: its arguments, Unity's log file and the exit status."""

import os
import signal
import sys
import traceback
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from standin.errors import ProtocolError, Stop
from standin.journal import Journal
from standin.options import parse


def main(argv: Sequence[str], presets: dict[str, Any]) -> int:
    """Play until the trainer stops, and return the exit status. `argv` overrides `presets`."""
    _log_to_file(argv)
    try:
        options = parse(argv, presets)
    except ValueError as error:
        print(f"Bad option: {error}", file=sys.stderr)
        return 2
    journal = Journal(options.journal, options.mlagents_port)
    journal.write("start", argv=list(argv))
    print(f"Stand-in player: {options.game} on port {options.mlagents_port}", flush=True)

    # NumPy and gRPC read these when they are first imported.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    os.environ["GRPC_DNS_RESOLVER"] = "native"
    from standin.player import Player

    player = Player(options, journal)
    signal.signal(signal.SIGTERM, _stop)
    signal.signal(signal.SIGINT, _stop)
    try:
        player.play()
    except Stop as stop:
        reason, status = stop.reason, stop.status
    except ProtocolError as error:
        reason, status = f"protocol error: {error}", 3
    except Exception as error:
        traceback.print_exc()
        reason, status = f"error: {error!r}", 1
    journal.write("end", reason=reason, status=status, **player.counts)
    print(f"Stand-in player stopped: {reason}", file=sys.stderr if status else sys.stdout)
    return status


def _stop(number: int, _frame: object) -> None:
    raise Stop(signal.Signals(number).name, 128 + number)


def _log_to_file(argv: Sequence[str]) -> None:
    for flag, value in pairwise(argv):
        if flag.lower() == "-logfile" and not value.startswith("-"):
            Path(value).parent.mkdir(parents=True, exist_ok=True)
            with Path(value).open("wb") as log:
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
