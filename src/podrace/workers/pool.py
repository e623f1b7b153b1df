"""A run's workers, and a successor for any that is lost."""

import contextlib
import threading
from collections.abc import Sequence

from podrace.config.schema import LayoutConfig
from podrace.core.errors import EnvError, WorkerLost
from podrace.core.restarts import RestartBudget, is_curable
from podrace.core.spans import Kind
from podrace.envs.guard import Cancelled
from podrace.workers.process import Link, Worker, stop_workers
from podrace.workers.reaper import Reaper


class WorkerPool:
    """Several threads may use one worker. Whichever first misses it pays for the restart."""

    def __init__(self, layout: LayoutConfig, reaper: Reaper, budget: RestartBudget) -> None:
        self.budget, self._layout, self._reaper = budget, layout, reaper
        self._workers: dict[str, Worker] = {}
        self._unclaimed: set[Link] = set()
        """A successor's links that their users have not yet come for."""
        self._lock, self._stopped = threading.Lock(), False

    def spawn(self, name: str, links: int, waiting: Kind) -> list[Link]:
        self._workers[name] = Worker(name, links, waiting, self._layout, self._reaper)
        return self._workers[name].links

    def replace(self, link: Link, failure: EnvError) -> Link:
        """Return the same link of the worker's successor, which hosts nothing on it yet."""
        old = link.worker
        with self._lock:
            if self._stopped:
                raise Cancelled
            if not is_curable(failure):
                raise failure from None
            if self._workers[old.name] is old:
                self.budget.spend(failure)
                old.finish(deadline=0.0)
                for unused in self._unclaimed.intersection(old.links):
                    self._unclaimed.remove(unused)
                    unused.close()
                self._unclaimed.update(self.spawn(old.name, len(old.links), old.waiting))
            link.close()
            self._unclaimed.remove(new := self._workers[old.name].links[old.links.index(link)])
            return new

    def settle(self, link: Link) -> None:
        """Charge the run with the envs that a worker has restarted by itself."""
        with contextlib.suppress(WorkerLost):
            for failure in link.call("failures"):
                self.budget.spend(EnvError(failure))

    def stop(self, users: Sequence[threading.Thread], grace_s: float) -> list[str]:
        with self._lock:
            self._stopped = True
        return stop_workers([*self._workers.values()], users, grace_s)
