"""The trainer's handle on its worker processes."""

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
from podrace.core import heartbeat as cells
from podrace.core.child_processes import fate, kill_group
from podrace.core.environ import WORKER_VARIABLES, environment, thread_limits
from podrace.core.errors import InputError, PodraceError, WorkerLost
from podrace.core.heartbeat import Heartbeat, Phase
from podrace.core.spans import Kind
from podrace.workers.channel import Channel
from podrace.workers.reaper import Reaper
from podrace.workers.server import Reply, serve
from podrace.workers.watchdog import Watchdog

_SPAWN = multiprocessing.get_context("spawn")
_spawning = threading.Lock()


class Worker:
    """A spawned process. One that crashes or hangs makes its links raise `WorkerLost`."""

    def __init__(
        self, name: str, links: int, waiting: Kind, layout: LayoutConfig, reaper: Reaper
    ) -> None:
        self.name, self.waiting = name, waiting
        self._reaper, self._family = reaper, os.urandom(8).hex()
        memory = _SPAWN.RawArray("q", cells.CELLS)
        self._heartbeat = Heartbeat(memory)
        self._heartbeat.enter(Phase.BUSY)
        self._hang: str | None = None
        self._failure: str | None = None
        self._reaping = threading.Lock()
        self._last_status: int | None = None
        """Set once the process is gone, and its handles are closed."""
        ours, theirs = zip(*(_SPAWN.Pipe() for _ in range(links)), strict=True)
        self.links = [Link(self, Channel(connection)) for connection in ours]
        self._process = _SPAWN.Process(
            target=serve, args=(name, theirs, memory, waiting), name=name
        )
        variables = WORKER_VARIABLES | thread_limits() | reaper.mark(self._family)
        with _spawning, _signals_held(), _main_hidden(), environment(variables):
            self._process.start()
        for connection in theirs:
            connection.close()
        self._watchdog = Watchdog(self._heartbeat, layout, self._on_hang, self._on_look)

    def cancel(self) -> None:
        """Make its envs refuse their next step, which ends any round in progress."""
        self._heartbeat.cells[cells.CANCELLED] = 1

    def kill(self) -> None:
        """End the process and its group."""
        with self._reaping:
            if self._last_status is not None:
                return
            if self._process.pid is not None:
                kill_group(self._process.pid)
            self._process.kill()
            self._process.join()
            self._heartbeat.unshare()  # This object is in a cycle, and a run seldom collects those.
            self._last_status = self._process.exitcode
            if self._last_status is not None:
                with _spawning:  # Starting a process polls all the others.
                    self._process.close()

    def finish(self, deadline: float) -> None:
        """Wait until `deadline`, on the monotonic clock, for the process to leave by itself."""
        self._watchdog.stop()
        try:
            self._status(max(0.0, deadline - time.monotonic()))
        finally:
            self.kill()

    def failure(self) -> WorkerLost:
        """Explain a broken pipe, see that the others break too, and end what its envs started."""
        code = self._status(2.0)
        if self._hang is not None:
            what = self._hang
        elif code is None:
            what = f"stopped answering {self._heartbeat.where()}."
        else:
            hint = " The system may have run out of memory." * fate(code).endswith("SIGKILL")
            what = f"{fate(code)} {self._heartbeat.where()}.{hint}"
        if note := self._heartbeat.note():
            what += f" Before that: {note}"
        with self._reaping:
            self._failure = self._failure or f"{self.name.capitalize()} {what}"
        self.kill()
        self._reaper.end(
            self._family
        )  # A simulator outside its group may hold a port or a licence.
        return WorkerLost(self._failure)

    def _status(self, wait_s: float) -> int | None:
        with self._reaping:
            if self._last_status is not None:
                return self._last_status
            self._process.join(wait_s)
            return self._process.exitcode

    def _on_hang(self, description: str) -> None:
        self._hang = description
        self.kill()

    def _on_look(self) -> bool:
        """A dead worker's pipe stays open for as long as a child that it forked lives."""
        if self._status(0.0) is not None:
            self._heartbeat.cells[cells.BEAT] += 1
            self.kill()
        return any(link.listening for link in self.links)


class Link:
    """A line to one object that a worker hosts. Every `send` is followed by one `receive`."""

    def __init__(self, worker: Worker, channel: Channel) -> None:
        self.worker = worker
        self.awaiting = self.listening = False
        self._channel = channel

    def send(self, verb: Any, *args: Any) -> None:
        self.awaiting = True
        try:
            self._channel.send((verb, *args))
        except OSError:
            raise self.worker.failure() from None

    def receive(self) -> Reply:
        self.listening = True
        try:
            reply = Reply(*self._channel.receive())
        except (EOFError, OSError):
            raise self.worker.failure() from None
        finally:
            self.listening = False
        self.awaiting = False
        if isinstance(reply.error, InputError):
            raise reply.error
        if reply.error is not None:
            raise type(reply.error)(f"In {self.worker.name}: {reply.error}")
        return reply

    def call(self, verb: Any, *args: Any) -> Any:
        self.send(verb, *args)
        return self.receive().value

    def close(self) -> None:
        self._channel.close()


def stop_workers(
    workers: Sequence[Worker], users: Sequence[threading.Thread], grace_s: float
) -> list[str]:
    """Close what the workers host and end them, by force after `grace_s`. Returns the complaints.

    `users` are the threads that talk to these workers. They must end once their round does.
    """
    deadline = time.monotonic() + grace_s
    complaints: list[str] = []

    def close(link: Link) -> None:
        try:
            if link.awaiting:
                with contextlib.suppress(PodraceError):
                    link.receive()
            if not link.awaiting:
                link.call("close")
        except PodraceError as error:
            complaints.append(str(error))
        finally:
            link.close()

    try:
        for worker in workers:
            worker.cancel()
        if join_threads(users, grace_s):
            links = [link for worker in workers for link in worker.links]
            closers = [threading.Thread(target=close, args=[link], daemon=True) for link in links]
            for closer in closers:
                closer.start()
            join_threads(closers, deadline - time.monotonic())
    except BaseException:
        deadline = 0.0
        raise
    finally:
        for worker in workers:
            worker.finish(min(deadline, time.monotonic() + 2.0))
        join_threads(users, 5.0)
    return complaints


def join_threads(threads: Sequence[threading.Thread], timeout_s: float) -> bool:
    """Return whether they all ended in time."""
    deadline = time.monotonic() + timeout_s
    for thread in threads:
        thread.join(max(0.0, deadline - time.monotonic()))
    return not any(thread.is_alive() for thread in threads)


@contextlib.contextmanager
def _main_hidden() -> Iterator[None]:
    """Keep the child from running the user's script again, so that it needs no main guard."""
    main = sys.modules["__main__"]
    sys.modules["__main__"] = types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


@contextlib.contextmanager
def _signals_held() -> Iterator[None]:
    """Start the child with Ctrl-C blocked, until it has left the terminal's process group."""
    if sys.platform == "win32":
        yield
        return
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # Starting it later would unblock the signals.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
