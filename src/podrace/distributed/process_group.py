"""The connections between learner hosts, which carry everything except gradients.

Host 0 is the leader, and each follower is connected only to it. podrace does not use JAX's own
connections for this, because JAX aborts a process whose peer is lost. Messages are pickles, framed
by `multiprocessing.connection`. Nothing is unpickled until both ends have proved, with that
module's challenge, that they know the run's secret.
"""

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
from typing import Any, Literal

from podrace.core.errors import HostLost, InputError, PodraceError
from podrace.distributed.launchers import SECRET, LaunchInfo, local_secret
from podrace.workers.rpc import CONNECTION_ERRORS, with_prefix

_HEARTBEAT_S = 1.0
_MIN_SILENCE_S = 15.0

_MessageKind = Literal["value", "heartbeat", "leave"]


class RunEnded(Exception):
    """The leader has ended the run, and nothing went wrong."""


class SocketProcessGroup:
    """This host's connections to the others. All hosts must make the same calls, in order."""

    def __init__(
        self, rank: int, connections: dict[int, Connection], address: str, silence_s: float
    ) -> None:
        self.rank = rank
        self.address = address
        """This host's own address, as the others reach it."""
        self.silence_s = silence_s
        """How long another host may be silent before it counts as lost."""
        self._connections = connections
        self._send_locks = {peer: threading.Lock() for peer in connections}
        self._inboxes = {peer: queue.SimpleQueue[Any]() for peer in connections}
        self._stop_reason: BaseException | None = None
        self._stop_callbacks: list[Callable[[BaseException], None]] = []
        self._listeners = [_start_thread(self._listen, peer) for peer in connections]
        for peer in connections:
            _start_thread(self._send_heartbeats, peer)

    def gather(self, own: Any) -> list[Any]:
        """Return every host's value, in the order of their ranks."""
        if self.rank:
            self._send(0, "value", own)
            return self.receive()
        values = [own, *map(self._receive_from, sorted(self._connections))]
        self.tell(values)
        return values

    def tell(self, value: Any) -> None:
        """Send a value from the leader to every follower."""
        for peer in self._connections:
            self._send(peer, "value", value)

    def receive(self) -> Any:
        """Wait, in a follower, for the leader's next value."""
        return self._receive_from(0)

    def check(self) -> None:
        """Raise if a host has left or was lost."""
        if self._stop_reason is not None:
            raise self._stop_reason

    def on_stop(self, callback: Callable[[BaseException], None]) -> None:
        """Have `callback` called, from any thread, with the error that `check` will raise."""
        self._stop_callbacks.append(callback)
        if self._stop_reason is not None:
            callback(self._stop_reason)

    def leave(self, error: BaseException | None, wait_s: float) -> None:
        """Tell the other hosts why this one is leaving, and wait for their processes to end."""
        failure: PodraceError | None
        if error is None or isinstance(error, KeyboardInterrupt | RunEnded):
            failure = None
        elif isinstance(error, InputError) and self.rank == 0:
            failure = InputError(str(error))  # So every host exits as for a refused setting.
        else:
            failure = HostLost(str(error))
        for peer in self._connections:
            _start_thread(self._send, peer, "leave", failure)
        deadline = time.monotonic() + wait_s
        for listener in self._listeners:
            listener.join(max(0.0, deadline - time.monotonic()))

    def _receive_from(self, peer: int) -> Any:
        while True:
            try:
                return self._inboxes[peer].get(timeout=0.1)
            except queue.Empty:
                self.check()

    def _send(self, peer: int, kind: _MessageKind, value: Any = None) -> bool:
        """Return whether the message was sent. The listener reports a broken connection."""
        with self._send_locks[peer], contextlib.suppress(*CONNECTION_ERRORS):
            self._connections[peer].send_bytes(pickle.dumps((kind, value), protocol=5))
            return True
        return False

    def _send_heartbeats(self, peer: int) -> None:
        while self._send(peer, "heartbeat"):
            time.sleep(_HEARTBEAT_S)

    def _listen(self, peer: int) -> None:
        """Handle one host's messages until its connection breaks or it stays silent."""
        connection = self._connections[peer]
        host = f"Learner host {peer}"
        silent_s = 0.0
        try:
            while silent_s < (limit_s := max(self.silence_s, _MIN_SILENCE_S)):
                if not connection.poll(_HEARTBEAT_S):
                    silent_s += _HEARTBEAT_S
                    continue
                silent_s = 0.0
                kind, value = pickle.loads(connection.recv_bytes())
                if kind == "value":
                    self._inboxes[peer].put(value)
                elif kind == "leave" and value is not None:
                    self._stop(with_prefix(f"{host} failed", value))
                elif kind == "leave":
                    self._stop(RunEnded() if self.rank else HostLost(f"{host} was interrupted."))
        except CONNECTION_ERRORS:
            self._stop(HostLost(f"{host} was lost: its process ended, or its connection broke."))
        else:
            self._stop(
                HostLost(f"{host} has been silent for {limit_s:g} s (layout.step_timeout_s).")
            )
        _shut_down(connection)

    def _stop(self, reason: BaseException) -> None:
        """Record why the run cannot go on. Only the first reason counts."""
        if self._stop_reason is None:
            self._stop_reason = reason
            for callback in self._stop_callbacks:
                callback(reason)


def listen(launch: LaunchInfo) -> socket.socket:
    """Open the leader's server. Any address but loopback needs a secret."""
    host, port = launch.leader
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        _require_secret(str(address[0]), launch)
        return socket.create_server(address, family=family)
    except OSError as error:
        raise InputError(f"host 0 cannot listen on {host}:{port}: {error.strerror}.") from None


def accept_followers(
    server: socket.socket, launch: LaunchInfo, hosts: int, timeout_s: float, silence_s: float
) -> SocketProcessGroup:
    """Wait, as the leader, for every follower. A caller that lacks the secret is ignored."""
    connections: dict[int, Connection] = {}

    def authenticate(caller: socket.socket) -> None:
        with contextlib.suppress(AuthenticationError, ValueError, *CONNECTION_ERRORS):
            connection = _as_connection(caller)  # On macOS this fails if the caller has hung up.
            deliver_challenge(connection, _auth_key(launch))
            answer_challenge(connection, _auth_key(launch))
            if 0 < (rank := int(connection.recv_bytes(16))) < hosts:
                connections.setdefault(rank, connection)

    server.settimeout(0.05)
    deadline = time.monotonic() + timeout_s
    while missing := [str(rank) for rank in range(1, hosts) if rank not in connections]:
        if time.monotonic() > deadline:
            raise InputError(
                f"host {', '.join(missing)} did not join in {timeout_s:g} s. If it is only slow, "
                "raise layout.start_timeout_s."
            )
        with contextlib.suppress(ConnectionError, TimeoutError):
            # In a thread, so that a silent caller does not keep the followers waiting.
            _start_thread(authenticate, server.accept()[0])
    return SocketProcessGroup(0, connections, server.getsockname()[0], silence_s)


def join(launch: LaunchInfo, timeout_s: float) -> SocketProcessGroup:
    """Connect, as a follower, to the leader, which may not be listening yet."""
    deadline = time.monotonic() + timeout_s
    host, port = launch.leader
    while True:
        try:
            client = socket.create_connection(launch.leader, timeout=5.0)
            break
        except OSError as error:
            if time.monotonic() > deadline:
                raise InputError(
                    f"Learner host 0 did not answer at {host}:{port} in {timeout_s:g} s: {error}."
                ) from None
            time.sleep(0.2)
    own_address = client.getsockname()[0]
    _require_secret(own_address, launch)
    connection = _as_connection(client)
    try:
        if not connection.poll(max(5.0, deadline - time.monotonic())):
            raise EOFError
        answer_challenge(connection, _auth_key(launch))
        deliver_challenge(connection, _auth_key(launch))
        connection.send_bytes(b"%d" % launch.rank)
    except (AssertionError, AuthenticationError, *CONNECTION_ERRORS):
        raise InputError(
            f"What listens at {host}:{port} is not a host with this {SECRET}."
        ) from None
    return SocketProcessGroup(launch.rank, {0: connection}, own_address, silence_s=timeout_s)


def _start_thread(function: Callable[..., object], *args: Any) -> threading.Thread:
    thread = threading.Thread(target=function, args=args, name="peer", daemon=True)
    thread.start()
    return thread


def _as_connection(tcp_socket: socket.socket) -> Connection:
    tcp_socket.setblocking(True)
    tcp_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return Connection(tcp_socket.detach())


def _shut_down(connection: Connection) -> None:
    """Free any thread that is stuck in sending on this connection."""
    with (
        contextlib.suppress(OSError),
        socket.socket(fileno=socket.dup(connection.fileno())) as tcp_socket,
    ):
        tcp_socket.shutdown(socket.SHUT_RDWR)


def _auth_key(launch: LaunchInfo) -> bytes:
    return b"podrace " + (launch.secret or local_secret())


def _require_secret(address: str, launch: LaunchInfo) -> None:
    if not (launch.secret or ipaddress.ip_address(address).is_loopback):
        raise InputError(
            f"Hosts run the code that they send each other, so give them all one random {SECRET}."
        )
