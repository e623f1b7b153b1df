"""Where a job's envs step and its inference runs. Every placement yields the same rounds."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from podrace.core.errors import PodraceError
from podrace.core.learner import Version
from podrace.core.restarts import RestartBudget
from podrace.core.spans import Kind
from podrace.core.steps import Env
from podrace.diagnosis.cost import Layout
from podrace.envs.hosts import InProcess
from podrace.envs.source import EnvSource
from podrace.envs.workers.crew import Crew
from podrace.envs.workers.process import Link, join_threads
from podrace.envs.workers.reaper import Reaper
from podrace.envs.workers.remote import RemoteEnvs
from podrace.runtime.exchange import Exchange, Harvest
from podrace.runtime.job import Job, split_evenly
from podrace.runtime.lanes import Groups, Lane, Opener, harvest, start_threads
from podrace.runtime.local_lane import LocalLane
from podrace.runtime.scanned import ScannedActor


class Site(NamedTuple):
    """What a placement works with."""

    layout: Layout
    job: Job
    source: EnvSource
    devices: Sequence[Any]
    """For inference in this process. Groups are dealt among them."""
    exchange: Exchange
    reaper: Reaper
    last_words: Callable[[str], None]
    """Called from another thread if this process must end because an env has it stuck."""
    restarts: RestartBudget


class Placement(ABC):
    """Whatever happens after `open` is called, `close` must be."""

    def __init__(self, site: Site) -> None:
        self.policies = site.job.policies()
        self._site, self._job, self._exchange = site, site.job, site.exchange
        self._threads: list[threading.Thread] = []
        self._separate: Env | None = None

    @abstractmethod
    def open(self) -> None:
        """Begin to make the envs, and connect their lanes to the exchange."""

    def collect(self) -> tuple[Harvest, dict[str, float]]:
        return self._exchange.collect()

    @abstractmethod
    def separate_envs(self, instance_envs: list[range]) -> AbstractContextManager[Env]:
        """Lend envs that no training round touches. They are made once, and kept."""

    @abstractmethod
    def close(self, grace_s: float) -> list[str]:
        """Close the envs, and return what went wrong in doing so."""

    def _start(self, openers: Sequence[Opener]) -> None:
        self._exchange.connect(len(openers))
        self._threads = start_threads(openers, self._exchange)

    def _deal_groups(self, lanes: int) -> list[list[range]]:
        groups = self._job.groups
        shares = split_evenly(groups, min(lanes, len(groups)))
        return [[group for group in groups if group.start in envs] for envs in shares]

    def _device(self, lane: int) -> Any:
        return self._site.devices[lane % len(self._site.devices)]


class Inline(Placement):
    """Envs step in this process, in a lane for each actor device.

    Where nothing can overlap, the only lane runs in the calling thread, which suits a debugger.
    """

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._host = InProcess(site.job.layout, site.reaper, site.last_words)
        self._opened: list[Groups] = []
        self._own_lane: Lane | None = None

    def open(self) -> None:
        rollout = self._job.rollout
        shares = self._deal_groups(
            len(self._job.groups if rollout.first_ready else self._site.devices)
        )
        openers = [
            partial(self._open_lane, groups, self._device(i)) for i, groups in enumerate(shares)
        ]
        with self._host.running():
            if len(openers) > 1 or rollout.most_lag:
                self._start(openers)
            else:
                self._exchange.connect(1)
                self._own_lane = openers[0]()

    def collect(self) -> tuple[Harvest, dict[str, float]]:
        with self._host.running():
            if self._own_lane is not None and (version := self._exchange.take(0)):
                self._exchange.deliver(0, self._own_lane(version))
            return self._exchange.collect()

    @contextmanager
    def separate_envs(self, instance_envs: list[range]) -> Iterator[Env]:
        with self._host.running():
            if self._separate is None:
                envs = range(instance_envs[-1].stop)
                seed = self._job.global_seed(envs, "evaluation global")
                spare = replace(self._site.source, spare=True)
                self._separate = spare.open(self._host.new_pulse(), envs, seed, self._site.restarts)
            yield self._separate

    def close(self, grace_s: float) -> list[str]:
        self._exchange.close()
        self._host.cancel()
        try:
            with self._host.running():
                if join_threads(self._threads, grace_s):
                    for opened in filter(None, (*self._opened, self._separate)):
                        opened.close()
        except PodraceError as error:
            return [str(error)]
        finally:
            self._host.close()
        return []

    def _open_lane(self, groups: list[range], device: Any) -> Lane:
        pulse, site = self._host.new_pulse(), self._site
        opened = Groups(pulse, site.source, site.job, groups, self.policies, device, site.restarts)
        self._opened.append(opened)
        return opened.harvest


class CompiledEnvs(Inline):
    """Envs written in JAX step on the actor devices, in one program with the inference."""

    def _open_lane(self, groups: list[range], device: Any) -> Lane:
        envs = range(groups[0].start, groups[-1].stop)
        env = self._site.source.open_compiled(self._host.new_pulse(), envs)
        actor = ScannedActor(env, groups, self._job, self.policies, device)
        return lambda version: harvest(actor.collect(version))


class WithWorkers(Placement):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._source, self._count = site.source.pack(), site.layout.workers
        self._crew = Crew(site.job.layout, site.reaper, site.restarts)

    @contextmanager
    def separate_envs(self, instance_envs: list[range]) -> Iterator[Env]:
        if self._separate is None:
            shares = split_evenly(instance_envs, min(self._count, len(instance_envs)))
            shards = [
                (self._spawn(f"evaluation worker {i}", 1, "wait_actions")[0], envs)
                for i, envs in enumerate(shares)
            ]
            seeds = [self._job.global_seed(envs, "evaluation global") for envs in shares]
            spare = replace(self._site.source, spare=True).pack()
            self._separate = RemoteEnvs(spare, shards, seeds, self._crew, under_way=True)
        yield self._separate

    def close(self, grace_s: float) -> list[str]:
        self._exchange.close()
        return self._crew.stop(self._threads, grace_s)

    def _spawn(self, name: str, links: int, waiting: Kind) -> list[Link]:
        return self._crew.spawn(name, links, waiting)


class Local(WithWorkers):
    """Each worker owns whole groups and runs their inference: two messages a round."""

    def open(self) -> None:
        shares = self._deal_groups(self._count)
        links = [self._spawn(f"worker {i}", 1, "wait_weights")[0] for i in range(len(shares))]
        self._start([partial(self._open_lane, *lane) for lane in zip(links, shares, strict=True)])

    def _open_lane(self, link: Link, groups: list[range]) -> Lane:
        return LocalLane(self._crew, link, self._source, self._job, groups)


class Central(WithWorkers):
    """Workers only step envs. A thread for each group runs its inference, so groups overlap."""

    def __init__(self, site: Site, first_worker: int = 0) -> None:
        super().__init__(site)
        self._first_worker = first_worker

    def open(self) -> None:
        shards: dict[range, list[tuple[Link, range]]] = {group: [] for group in self._job.groups}
        for i, envs in enumerate(split_evenly(self._job.instance_envs, self._count)):
            overlaps = {
                group: overlap
                for group in self._job.groups
                if (overlap := range(max(group.start, envs.start), min(group.stop, envs.stop)))
            }
            links = self._spawn(f"worker {self._first_worker + i}", len(overlaps), "wait_actions")
            for link, (group, overlap) in zip(links, overlaps.items(), strict=True):
                shards[group].append((link, overlap))
        lanes = enumerate(shards.items())
        self._start([partial(self._open_lane, *lane, self._device(i)) for i, lane in lanes])

    def _open_lane(self, group: range, shards: list[tuple[Link, range]], device: Any) -> Lane:
        job = self._job
        seeds = [job.global_seed(envs) for _, envs in shards]
        env = RemoteEnvs(self._source, shards, seeds, self._crew)
        actor = job.actor(env, group, self.policies, device)

        def lane(version: Version) -> Harvest:
            return harvest(actor.collect(version, job.length), env.spans())

        return lane


PLACEMENTS: dict[str, type[Inline | Local | Central]] = {
    "inline": Inline,
    "compiled": CompiledEnvs,
    "local": Local,
    "central": Central,
}
