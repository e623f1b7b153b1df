"""The trainer's handle on a worker process: starting it, calling it, and ending it."""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import time
import types
from collections.abc import Iterator, Sequence
from typing import Any

from podrace.config.schema import LayoutConfig
from podrace.core.child_processes import describe_exit, kill_group
from podrace.core.environ import WORKER_VARIABLES, environment, thread_limits
from podrace.core.errors import InputError, PodraceError, WorkerLost
from podrace.core.heartbeat import HEARTBEAT_BYTES, Heartbeat, Phase
from podrace.core.spans import SpanKind
from podrace.core.working_folder import import_moves
from podrace.workers import rpc
from podrace.workers.channel import Channel
from podrace.workers.reaper import Reaper
from podrace.workers.server import serve
from podrace.workers.watchdog import Watchdog

_SPAWN = multiprocessing.get_context("spawn")
_spawn_lock = threading.Lock()
_EXIT_WAIT_S = 2.0


class WorkerProcess:
    """A spawned worker. If it crashes or hangs, its connections raise `WorkerLost`."""

    def __init__(
        self,
        name: str,
        num_connections: int,
        idle_span: SpanKind,
        layout: LayoutConfig,
        reaper: Reaper,
    ) -> None:
        """The time that the worker waits for requests is recorded as `idle_span`."""
        self.name = name
        self.idle_span = idle_span
        self._reaper = reaper
        self._reaper_group = os.urandom(8).hex()
        memory = _SPAWN.RawArray("q", HEARTBEAT_BYTES // 8)
        self._heartbeat = Heartbeat(memory)
        self._heartbeat.enter(Phase.BUSY)
        self._hang_description: str | None = None
        self._failure_message: str | None = None
        self._exit_lock = threading.Lock()
        self._exit_status: int | None = None
        """Set once the process has ended and its handles are closed."""

        pipes: list[tuple[Any, Any]] = [_SPAWN.Pipe() for _ in range(num_connections)]
        self.connections = [WorkerConnection(self, Channel(our_end)) for our_end, _ in pipes]
        worker_ends = [worker_end for _, worker_end in pipes]
        start_method = multiprocessing.get_start_method(allow_none=True)
        arguments = (name, worker_ends, memory, idle_span, start_method, dict(import_moves))
        self._process = _SPAWN.Process(target=serve, args=arguments, name=name)
        variables = WORKER_VARIABLES | thread_limits() | reaper.mark(self._reaper_group)
        with _spawn_lock, _signals_blocked(), _main_module_hidden(), environment(variables):
            self._process.start()
        for worker_end in worker_ends:
            worker_end.close()
        self._watchdog = Watchdog(self._heartbeat, layout, self._on_hang, self._poll)

    def cancel(self) -> None:
        """Make its envs refuse their next step, which ends any round in progress."""
        self._heartbeat.cancel()

    def kill(self) -> None:
        """End the process and its process group."""
        with self._exit_lock:
            if self._exit_status is not None:
                return
            if self._process.pid is not None:
                kill_group(self._process.pid)
            self._process.kill()
            self._process.join()
            # This object is in a reference cycle, and a run seldom collects those.
            self._heartbeat.release_shared_memory()
            self._exit_status = self._process.exitcode
            if self._exit_status is not None:
                with _spawn_lock:  # Starting a process polls all the others.
                    self._process.close()

    def finish(self, deadline: float) -> None:
        """Wait for the process to exit, and kill it at `deadline` on the monotonic clock."""
        self._watchdog.stop()
        try:
            self._wait_for_exit(max(0.0, deadline - time.monotonic()))
        finally:
            self.kill()

    def handle_disconnect(self) -> WorkerLost:
        """Return the error that explains a broken connection, after ending the whole worker.

        Its other connections then break too, with the same message.
        """
        message = self._describe_failure()
        with self._exit_lock:
            self._failure_message = self._failure_message or message
        self.kill()
        # A simulator outside the worker's process group may hold a port or a licence.
        self._reaper.kill_group(self._reaper_group)
        return WorkerLost(self._failure_message)

    def _describe_failure(self) -> str:
        status = self._wait_for_exit(_EXIT_WAIT_S)
        if self._hang_description is not None:
            cause = self._hang_description
        elif status is None:
            cause = f"stopped answering {self._heartbeat.where()}."
        else:
            ending = describe_exit(status)
            cause = f"{ending} {self._heartbeat.where()}."
            if ending.endswith("SIGKILL"):
                cause += " The system may have run out of memory."
        if earlier_failure := self._heartbeat.recorded_failure():
            cause += f" Before that: {earlier_failure}"
        return f"{self.name.capitalize()} {cause}"

    def _wait_for_exit(self, timeout_s: float) -> int | None:
        """Return the exit status, or None if the process is still running after `timeout_s`."""
        with self._exit_lock:
            if self._exit_status is not None:
                return self._exit_status
            self._process.join(timeout_s)
            return self._process.exitcode

    def _on_hang(self, description: str) -> None:
        self._hang_description = description
        self.kill()

    def _poll(self) -> bool:
        """Clean up if the process has died, and return whether a thread is waiting for a reply.

        A dead worker's pipe stays open for as long as a child that it forked is alive.
        """
        if self._wait_for_exit(0.0) is not None:
            self._heartbeat.beat()  # It has died, which is not a hang.
            self.kill()
        return any(connection.receiving for connection in self.connections)


class WorkerConnection(rpc.Client):
    """A connection to one object that a worker hosts. One thread uses it at a time."""

    def __init__(self, worker: WorkerProcess, channel: Channel) -> None:
        super().__init__(channel)
        self.worker = worker
        self.receiving = False
        """Whether a thread is waiting for a reply right now."""
        self._channel = channel

    def receive(self) -> rpc.Reply:
        self.receiving = True
        try:
            return super().receive()
        finally:
            self.receiving = False

    def close(self) -> None:
        self._channel.close()

    def _handle_reply(self, reply: rpc.Reply) -> None:
        if reply.error is None:
            return
        if isinstance(reply.error, InputError):
            raise reply.error
        raise rpc.with_prefix(f"In {self.worker.name}", reply.error)

    def _disconnect_error(self) -> WorkerLost:
        return self.worker.handle_disconnect()


def stop_workers(
    workers: Sequence[WorkerProcess], client_threads: Sequence[threading.Thread], grace_s: float
) -> list[str]:
    """Close what the workers host and end them, by force after `grace_s`.

    `client_threads` are those that call these workers. Each must end when its round is cancelled.
    Returns the messages of the errors that closing raised.
    """
    deadline = time.monotonic() + grace_s
    errors: list[str] = []
    try:
        for worker in workers:
            worker.cancel()
        if join_threads(client_threads, grace_s):
            closers = [
                threading.Thread(target=_close_hosted, args=[connection, errors], daemon=True)
                for worker in workers
                for connection in worker.connections
            ]
            for closer in closers:
                closer.start()
            join_threads(closers, deadline - time.monotonic())
    except BaseException:
        deadline = 0.0
        raise
    finally:
        for worker in workers:
            worker.finish(min(deadline, time.monotonic() + _EXIT_WAIT_S))
        join_threads(client_threads, 5.0)
    return errors


def join_threads(threads: Sequence[threading.Thread], timeout_s: float) -> bool:
    """Wait for the threads, and return whether they all ended in time."""
    deadline = time.monotonic() + timeout_s
    for thread in threads:
        thread.join(max(0.0, deadline - time.monotonic()))
    return not any(thread.is_alive() for thread in threads)


def _close_hosted(connection: WorkerConnection, errors: list[str]) -> None:
    """Close the hosted object and then the connection. Any error is added to `errors`."""
    try:
        if connection.reply_pending:
            with contextlib.suppress(PodraceError):
                connection.receive()
        if not connection.reply_pending:
            connection.call("close")
    except PodraceError as error:
        errors.append(str(error))
    finally:
        connection.close()


@contextlib.contextmanager
def _main_module_hidden() -> Iterator[None]:
    """Keep a child from running the user's script again, so that it needs no main guard."""
    main = sys.modules["__main__"]
    sys.modules["__main__"] = types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


@contextlib.contextmanager
def _signals_blocked() -> Iterator[None]:
    """Start a child with Ctrl-C blocked, until it has left the terminal's process group."""
    if sys.platform == "win32":
        yield
        return
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # Starting it later would unblock the signals.
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
