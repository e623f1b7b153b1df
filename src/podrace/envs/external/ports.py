"""Finds a port on loopback for a simulator to connect to."""

import errno
import socket
import sys
from typing import NamedTuple

_LOOPBACKS = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}


class Address(NamedTuple):
    """Where to listen. A simulator dials `localhost`, which may resolve to either host."""

    port: int
    hosts: list[str]
    """The IPv4 loopback address, and then the IPv6 one if this machine has it."""


def free_address(port: int | None) -> Address:
    """Return `port`, or else any port, if it is free on both hosts. Otherwise raise OSError."""
    port = port or 0
    hosts = []
    for family, host in _LOOPBACKS.items():
        try:
            with socket.socket(family) as trial:
                if sys.platform != "win32":  # A port that was closed a moment ago counts as free.
                    trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                trial.bind((host, port))
                port = trial.getsockname()[1]
        except OSError as error:
            if family == socket.AF_INET or error.errno == errno.EADDRINUSE:
                raise
        else:
            hosts.append(host)
    return Address(port, hosts)
