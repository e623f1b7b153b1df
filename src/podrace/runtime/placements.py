"""Where a job's envs step and its inference runs. Every placement yields the same rounds."""

from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Protocol

from podrace.core.errors import PodraceError
from podrace.core.learner import Version
from podrace.core.spans import Kind, ledger
from podrace.core.steps import Env
from podrace.diagnosis.cost import Layout
from podrace.envs.hosts import InProcess
from podrace.envs.source import EnvSource
from podrace.envs.workers.process import Link, Worker, stop_workers
from podrace.envs.workers.reaper import Reaper
from podrace.envs.workers.remote import RemoteEnvs
from podrace.runtime.actor import Policies
from podrace.runtime.job import Job, split_evenly
from podrace.runtime.lanes import Groups, Harvest, Lane, LaneThreads


class Placement(Protocol):
    @property
    def policies(self) -> Policies:
        """For acting in this process."""
        ...

    def open(self) -> None:
        """Begin to make the envs. Whatever happens from here on, `close` must be called."""
        ...

    def start(self, version: Version) -> None:
        """Order a round. Several may be on order at once."""
        ...

    def collect(self) -> Harvest:
        """Wait for the oldest round on order."""
        ...

    def separate_envs(self, instance_envs: list[range]) -> AbstractContextManager[Env]:
        """Lend envs that no training round touches. They are made once, and kept."""
        ...

    def close(self, grace_s: float) -> list[str]:
        """Close the envs, and return what went wrong in doing so."""
        ...


def make_placement(layout: Layout, job: Job, source: EnvSource, reaper: Reaper) -> Placement:
    if layout.placement == "inline":
        return Inline(job, source, reaper)
    return (Local if layout.placement == "local" else Central)(job, source, reaper, layout.workers)


class Inline:
    """Everything runs in the calling thread, so rounds on order wait until they are collected."""

    def __init__(self, job: Job, source: EnvSource, reaper: Reaper) -> None:
        self._job, self._source = job, source
        self._host = InProcess(job.layout, reaper)
        self._ordered = deque[Version]()
        self._groups: Groups | None = None
        self._separate: Env | None = None

    @property
    def policies(self) -> Policies:
        assert self._groups is not None
        return self._groups.policies

    def open(self) -> None:
        with self._host.running():
            self._groups = Groups(self._host.pulse, self._source, self._job, self._job.groups)

    def start(self, version: Version) -> None:
        self._ordered.append(version)

    def collect(self) -> Harvest:
        assert self._groups is not None
        with self._host.running():
            return Harvest(self._groups.collect(self._ordered.popleft()), [], [])

    @contextmanager
    def separate_envs(self, instance_envs: list[range]) -> Iterator[Env]:
        with self._host.running():
            if self._separate is None:
                envs = range(instance_envs[-1].stop)
                seed = self._job.global_seed(envs, "evaluation global")
                self._separate = self._source.open(self._host.pulse, envs, seed)
            yield self._separate

    def close(self, grace_s: float) -> list[str]:
        try:
            with self._host.running():
                for opened in (self._groups, self._separate):
                    if opened is not None:
                        opened.close()
        except PodraceError as error:
            return [str(error)]
        finally:
            self._host.close()
        return []


class _WithWorkers:
    def __init__(self, job: Job, source: EnvSource, reaper: Reaper, workers: int) -> None:
        self.policies = job.policies()
        self._job, self._source, self._reaper = job, source.pack(), reaper
        self._count = workers
        self._workers: list[Worker] = []
        self._lanes = LaneThreads([])
        self._separate: Env | None = None

    def start(self, version: Version) -> None:
        self._lanes.start(version)

    def collect(self) -> Harvest:
        return self._lanes.collect()

    @contextmanager
    def separate_envs(self, instance_envs: list[range]) -> Iterator[Env]:
        if self._separate is None:
            shares = split_evenly(instance_envs, min(self._count, len(instance_envs)))
            shards = [
                (self._spawn(f"evaluation worker {i}", 1, "wait_actions")[0], envs)
                for i, envs in enumerate(shares)
            ]
            seeds = [self._job.global_seed(envs, "evaluation global") for envs in shares]
            self._separate = RemoteEnvs(self._source, shards, seeds)
        yield self._separate

    def close(self, grace_s: float) -> list[str]:
        self._lanes.stop()
        return stop_workers(self._workers, self._lanes.threads, grace_s)

    def _spawn(self, name: str, links: int, waiting: Kind) -> list[Link]:
        self._workers.append(Worker(name, links, waiting, self._job.layout, self._reaper))
        return self._workers[-1].links


class Local(_WithWorkers):
    """Each worker owns whole groups and runs their inference: two messages a round."""

    def open(self) -> None:
        openers = []
        for i, envs in enumerate(split_evenly(self._job.groups, self._count)):
            link = self._spawn(f"worker {i}", 1, "wait_weights")[0]
            groups = [group for group in self._job.groups if group.start in envs]
            openers.append(partial(self._open_lane, link, groups))
        self._lanes = LaneThreads(openers)

    def _open_lane(self, link: Link, groups: list[range]) -> Lane:
        link.call(Groups, self._source, self._job, groups)
        return partial(link.call, "harvest")


class Central(_WithWorkers):
    """Workers only step envs. A thread for each group runs its inference, so groups overlap."""

    def open(self) -> None:
        shards: dict[range, list[tuple[Link, range]]] = {group: [] for group in self._job.groups}
        for i, envs in enumerate(split_evenly(self._job.instance_envs, self._count)):
            overlaps = {
                group: overlap
                for group in self._job.groups
                if (overlap := range(max(group.start, envs.start), min(group.stop, envs.stop)))
            }
            links = self._spawn(f"worker {i}", len(overlaps), "wait_actions")
            for link, (group, overlap) in zip(links, overlaps.items(), strict=True):
                shards[group].append((link, overlap))
        self._lanes = LaneThreads([partial(self._open_lane, *item) for item in shards.items()])

    def _open_lane(self, group: range, shards: list[tuple[Link, range]]) -> Lane:
        job = self._job
        env = RemoteEnvs(self._source, shards, [job.global_seed(envs) for _, envs in shards])
        actor = job.actor(env, group, self.policies)

        def lane(version: Version) -> Harvest:
            collected = actor.collect(version, job.length)
            env_workers = env.spans()
            return Harvest(collected, [ledger().drain()], env_workers)

        return lane
