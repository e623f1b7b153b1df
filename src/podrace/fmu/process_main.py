"""The main loop of an FMU's own process. It answers requests on its standard streams."""

import os
import signal
import sys
from time import process_time

from podrace.fmu.simulation import FmuError
from podrace.workers.rpc import CONNECTION_ERRORS, Dispatcher, PickleStream

FORK_FLAG = "--fork"
"""Makes a forked child do the work, so that a fresh process needs no imports."""
RENEW = "renew"
"""A request to close the model, and to go on in a new forked child."""
_RENEW_STATUS = 75


def main(forks: bool) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # Only the trainer handles these.
        signal.signal(number, signal.SIG_IGN)
    transport = _take_standard_streams()
    if sys.platform != "win32" and forks:
        while child := os.fork():  # Only the parent stays in this loop.
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            if status != _RENEW_STATUS:
                os._exit(status if status >= 0 else 128 - status)  # As a shell reports a signal.
    renew = _serve(transport)
    if forks:
        os._exit(_RENEW_STATUS if renew else 0)


def _take_standard_streams() -> PickleStream:
    """Move the pipes to other descriptors, so that what the model prints goes to stderr."""
    transport = PickleStream(reader=os.fdopen(os.dup(0), "rb"), writer=os.fdopen(os.dup(1), "wb"))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return transport


def _serve(transport: PickleStream) -> bool:
    """Answer requests until the last, and return whether that one asked for a fresh process.

    The times in each reply are this process's CPU time.
    """
    dispatcher = Dispatcher(expected_error=FmuError)
    while True:
        try:
            target, args = transport.receive()
        except CONNECTION_ERRORS:
            return False
        started_at = process_time()
        value, error = dispatcher.execute("close" if target == RENEW else target, args)
        try:
            transport.send((value, error, started_at, process_time()))
        except CONNECTION_ERRORS:
            return False
        if target in (RENEW, "close"):
            return target == RENEW


if __name__ == "__main__":
    main(forks=FORK_FLAG in sys.argv)
