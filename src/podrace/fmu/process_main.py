"""The inside of an FMU's own process. It answers pickled requests on its standard streams."""

import ctypes
import os
import pickle
import signal
import sys
from time import process_time
from typing import Any, BinaryIO

from podrace.fmu.simulation import FmuError

FORK = "--fork"
"""Has a copy of this process do the work, so that a new process costs no imports."""
RENEW, _AGAIN = "renew", 75


def main(forks: bool) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # The trainer alone answers these.
        signal.signal(number, signal.SIG_IGN)
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # What the model prints must not get among the replies.
    if sys.platform != "win32" and forks:
        while child := os.fork():
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            if status != _AGAIN:
                os._exit(status if status >= 0 else 128 - status)
    renewing = _serve(requests, replies)
    if forks:
        ctypes.CDLL(None).fflush(None)
        os._exit(_AGAIN if renewing else 0)


def _serve(requests: BinaryIO, replies: BinaryIO) -> bool:
    """A request names a method of the hosted object, or is a class to host, or a function."""
    hosted: Any = None
    while True:
        try:
            verb, args = pickle.load(requests)
        except (EOFError, pickle.UnpicklingError):
            return False
        value, problem, began = None, None, process_time()
        try:
            if isinstance(verb, type):
                hosted = verb(*args)
            elif callable(verb):
                value = verb(*args)
            elif hosted is not None:
                value = getattr(hosted, "close" if verb == RENEW else verb)(*args)
        except FmuError as error:
            problem = str(error)
        try:
            replies.write(pickle.dumps((value, problem, process_time() - began)))
            replies.flush()
        except OSError:
            return False
        if verb in (RENEW, "close"):
            return verb == RENEW


if __name__ == "__main__":
    main(FORK in sys.argv)
