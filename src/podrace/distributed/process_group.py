"""The lines between a run's learner hosts, for all but gradients. Host 0 leads, and has all."""

import contextlib
import ipaddress
import pickle
import queue
import socket
import threading
import time
from collections.abc import Callable
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from typing import Any

from podrace.core.errors import HostLost, InputError
from podrace.distributed.launchers import SECRET, Post, own_secret

_BEAT_S = 1.0
_LEAST_SILENCE_S = 15.0


class Dismissed(Exception):
    """The leader has ended the run, and nothing went wrong."""


class SocketProcessGroup:
    """Every host makes the same calls of `gather`, in the same order."""

    def __init__(
        self, rank: int, lines: dict[int, Connection], address: str, silence_s: float
    ) -> None:
        self.rank, self.address = rank, address
        """The `address` is this host's own, as the others reach it."""
        self.silence_s = silence_s
        self._lines, self._sending = lines, {other: threading.Lock() for other in lines}
        self._inboxes: dict[int, queue.SimpleQueue[Any]] = {it: queue.SimpleQueue() for it in lines}
        self._ending: BaseException | None = None
        self._told: list[Callable[[BaseException], None]] = []
        self._listeners = [self._spawn(self._listen, other) for other in lines]
        for other in lines:
            self._spawn(self._beat, other)

    def gather(self, own: Any) -> list[Any]:
        """Return what each host gave, in their order."""
        if self.rank:
            self._send(0, "value", own)
            return self.hear()
        values = [own, *map(self._receive, sorted(self._lines))]
        self.tell(values)
        return values

    def tell(self, value: Any) -> None:
        for other in self._lines:
            self._send(other, "value", value)

    def hear(self) -> Any:
        return self._receive(0)

    def check(self) -> None:
        """Raise if a host has left."""
        if self._ending is not None:
            raise self._ending

    def on_ending(self, call: Callable[[BaseException], None]) -> None:
        self._told.append(call)
        if self._ending is not None:
            call(self._ending)

    def leave(self, error: BaseException | None, wait_s: float) -> None:
        """Say why, and wait for the others' processes to end."""
        if isinstance(error, KeyboardInterrupt | Dismissed):
            error = None
        for other in self._lines:
            self._spawn(
                self._send, other, "end", error and (isinstance(error, InputError), str(error))
            )
        deadline = time.monotonic() + wait_s
        for listener in self._listeners:
            listener.join(max(0.0, deadline - time.monotonic()))

    def _receive(self, other: int) -> Any:
        while True:
            try:
                return self._inboxes[other].get(timeout=0.1)
            except queue.Empty:
                self.check()

    def _send(self, other: int, kind: str, value: Any = None) -> bool:
        """A broken line is for its listener to report."""
        with self._sending[other], contextlib.suppress(OSError):
            self._lines[other].send_bytes(pickle.dumps((kind, value), protocol=5))
            return True
        return False

    def _beat(self, other: int) -> None:
        while self._send(other, "beat"):
            time.sleep(_BEAT_S)

    def _listen(self, other: int) -> None:
        line, quiet_s, who = self._lines[other], 0.0, f"Learner host {other}"
        with contextlib.suppress(EOFError, OSError):
            while quiet_s < (limit_s := max(self.silence_s, _LEAST_SILENCE_S)):
                if not line.poll(_BEAT_S):
                    quiet_s += _BEAT_S
                    continue
                (kind, value), quiet_s = pickle.loads(line.recv_bytes()), 0.0
                if kind == "value":
                    self._inboxes[other].put(value)
                elif kind == "end" and value is None:
                    self._end(Dismissed() if self.rank else HostLost(f"{who} was interrupted."))
                elif kind == "end":
                    refused = value[0] and self.rank
                    self._end((InputError if refused else HostLost)(f"{who} failed: {value[1]}"))
            self._end(HostLost(f"{who} has been silent for {limit_s:g} s (layout.step_timeout_s)."))
        self._end(HostLost(f"{who} was lost: its process ended, or its connection broke."))
        # This frees any thread that is stuck in sending to it.
        with contextlib.suppress(OSError), socket.socket(fileno=socket.dup(line.fileno())) as same:
            same.shutdown(socket.SHUT_RDWR)

    def _end(self, ending: BaseException) -> None:
        if self._ending is None:
            self._ending = ending
            for call in self._told:
                call(ending)

    @staticmethod
    def _spawn(work: Callable[..., Any], *arguments: Any) -> threading.Thread:
        thread = threading.Thread(target=work, args=arguments, name="peer", daemon=True)
        thread.start()
        return thread


def listen(post: Post) -> socket.socket:
    host, port = post.leader
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        _need_secret(str(address[0]), post)
        return socket.create_server(address, family=family)
    except OSError as error:
        raise InputError(f"host 0 cannot listen on {host}:{port}: {error.strerror}.") from None


def admit(
    server: socket.socket, post: Post, hosts: int, wait_s: float, silence_s: float
) -> SocketProcessGroup:
    """Wait for every follower. Nothing is unpickled from one that lacks the secret."""
    lines: dict[int, Connection] = {}

    def greet(link: socket.socket) -> None:
        with contextlib.suppress(AuthenticationError, EOFError, OSError, ValueError):
            line = _as_line(link)  # On macOS this fails if the caller has hung up.
            deliver_challenge(line, _key(post))
            answer_challenge(line, _key(post))
            if 0 < (rank := int(line.recv_bytes(16))) < hosts:
                lines.setdefault(rank, line)

    server.settimeout(0.05)
    deadline = time.monotonic() + wait_s
    while missing := [str(rank) for rank in range(1, hosts) if rank not in lines]:
        if time.monotonic() > deadline:
            raise InputError(
                f"host {', '.join(missing)} did not join in {wait_s:g} s. If it is only slow, "
                "raise layout.start_timeout_s."
            )
        with contextlib.suppress(ConnectionError, TimeoutError):
            SocketProcessGroup._spawn(greet, server.accept()[0])
    return SocketProcessGroup(0, lines, server.getsockname()[0], silence_s)


def join(post: Post, wait_s: float) -> SocketProcessGroup:
    deadline, leader = time.monotonic() + wait_s, "{}:{}".format(*post.leader)
    while True:
        try:
            link = socket.create_connection(post.leader, timeout=5.0)
            break
        except OSError as error:
            if time.monotonic() > deadline:
                raise InputError(
                    f"Learner host 0 did not answer at {leader} in {wait_s:g} s: {error}."
                ) from None
            time.sleep(0.2)
    address = link.getsockname()[0]
    _need_secret(address, post)
    line = _as_line(link)
    try:
        if not line.poll(max(5.0, deadline - time.monotonic())):
            raise EOFError
        answer_challenge(line, _key(post))
        deliver_challenge(line, _key(post))
        line.send_bytes(b"%d" % post.rank)
    except (AssertionError, AuthenticationError, EOFError, OSError):
        raise InputError(f"What listens at {leader} is not a host with this {SECRET}.") from None
    return SocketProcessGroup(post.rank, {0: line}, address, wait_s)


def _as_line(link: socket.socket) -> Connection:
    link.setblocking(True)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return Connection(link.detach())


def _key(post: Post) -> bytes:
    return b"podrace " + (post.secret or own_secret())


def _need_secret(address: str, post: Post) -> None:
    if not (post.secret or ipaddress.ip_address(address).is_loopback):
        raise InputError(
            f"Hosts run the code that they send each other, so give them all one random {SECRET}."
        )
