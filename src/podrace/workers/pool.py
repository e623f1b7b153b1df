"""A run's worker processes, and the replacement of those that are lost."""

import contextlib
import threading
from collections.abc import Sequence

from podrace.config.schema import LayoutConfig
from podrace.core.errors import EnvError, WorkerLost
from podrace.core.restarts import RestartBudget, is_restartable
from podrace.core.spans import SpanKind
from podrace.envs.guard import Cancelled
from podrace.workers.process import WorkerConnection, WorkerProcess, stop_workers
from podrace.workers.reaper import Reaper


class WorkerPool:
    """The worker processes of a run, by name.

    Several threads may use one worker. The first to notice that it is lost restarts it, and the
    budget is charged only once.
    """

    def __init__(self, layout: LayoutConfig, reaper: Reaper, budget: RestartBudget) -> None:
        self.budget = budget
        self._layout = layout
        self._reaper = reaper
        self._workers: dict[str, WorkerProcess] = {}
        self._unclaimed: set[WorkerConnection] = set()
        """Connections to restarted workers that no thread has asked for yet."""
        self._lock = threading.Lock()
        self._stopped = False

    def spawn(self, name: str, num_connections: int, idle_span: SpanKind) -> list[WorkerConnection]:
        """Start a worker, and return the connections to it."""
        worker = WorkerProcess(name, num_connections, idle_span, self._layout, self._reaper)
        self._workers[name] = worker
        return worker.connections

    def replace(self, connection: WorkerConnection, failure: EnvError) -> WorkerConnection:
        """Return the matching connection to the worker's replacement. It hosts nothing yet."""
        lost = connection.worker
        with self._lock:
            if self._stopped:
                raise Cancelled
            if not is_restartable(failure):
                raise failure from None
            if self._workers[lost.name] is lost:
                self.budget.spend(failure)
                self._restart(lost)
            connection.close()
            replacement = self._workers[lost.name].connections[lost.connections.index(connection)]
            self._unclaimed.remove(replacement)
            return replacement

    def settle(self, connection: WorkerConnection) -> None:
        """Charge the run's budget for the envs that a worker has restarted by itself."""
        with contextlib.suppress(WorkerLost):
            for failure in connection.call("failures"):
                self.budget.spend(EnvError(failure))

    def stop(self, client_threads: Sequence[threading.Thread], grace_s: float) -> list[str]:
        """End every worker, as `stop_workers` does, and refuse any later restart."""
        with self._lock:
            self._stopped = True
        return stop_workers(list(self._workers.values()), client_threads, grace_s)

    def _restart(self, lost: WorkerProcess) -> None:
        lost.finish(deadline=0.0)
        for unused in self._unclaimed.intersection(lost.connections):
            self._unclaimed.remove(unused)
            unused.close()
        self._unclaimed.update(self.spawn(lost.name, len(lost.connections), lost.idle_span))
