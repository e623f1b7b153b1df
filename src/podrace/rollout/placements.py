"""Where a job's envs step and its inference runs. Every placement yields the same rounds."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from podrace.core.errors import PodraceError
from podrace.core.learner import PolicyVersion
from podrace.core.restarts import RestartBudget
from podrace.core.spans import Kind
from podrace.core.steps import Env
from podrace.diagnosis.cost import Layout
from podrace.envs.source import EnvSource
from podrace.rollout.jax_env_runner import JaxEnvRunner
from podrace.rollout.job import RolloutJob, split_evenly
from podrace.rollout.rollout_queue import RolloutQueue, RolloutResult
from podrace.rollout.subprocess_worker import SubprocessRolloutWorker
from podrace.rollout.worker import Lane, Opener, RolloutWorker, harvest, start_threads
from podrace.workers.in_process import InProcess
from podrace.workers.pool import WorkerPool
from podrace.workers.process import Link, join_threads
from podrace.workers.reaper import Reaper
from podrace.workers.remote_envs import RemoteEnvs


class PlacementContext(NamedTuple):
    """What a placement works with."""

    layout: Layout
    job: RolloutJob
    source: EnvSource
    devices: Sequence[Any]
    """For inference in this process. Groups are dealt among them."""
    rollout_queue: RolloutQueue
    reaper: Reaper
    last_words: Callable[[str], None]
    """Called from another thread if this process must end because an env has it stuck."""
    restarts: RestartBudget


class Placement(ABC):
    """Whatever happens after `open` is called, `close` must be."""

    def __init__(self, site: PlacementContext) -> None:
        self.policies = site.job.policies()
        self._site, self._job, self._rollout_queue = site, site.job, site.rollout_queue
        self._threads: list[threading.Thread] = []
        self._separate: Env | None = None

    @abstractmethod
    def open(self) -> None:
        """Begin to make the envs, and connect their lanes to the exchange."""

    def collect(self) -> tuple[RolloutResult, dict[str, float]]:
        return self._rollout_queue.collect()

    @abstractmethod
    def separate_envs(self, instance_envs: list[range]) -> AbstractContextManager[Env]:
        """Lend envs that no training round touches. They are made once, and kept."""

    @abstractmethod
    def close(self, grace_s: float) -> list[str]:
        """Close the envs, and return what went wrong in doing so."""

    def _start(self, openers: Sequence[Opener]) -> None:
        self._rollout_queue.connect(len(openers))
        self._threads = start_threads(openers, self._rollout_queue)

    def _deal_groups(self, lanes: int) -> list[list[range]]:
        groups = self._job.groups
        shares = split_evenly(groups, min(lanes, len(groups)))
        return [[group for group in groups if group.start in envs] for envs in shares]

    def _device(self, lane: int) -> Any:
        return self._site.devices[lane % len(self._site.devices)]


class InlinePlacement(Placement):
    """Envs step in this process, in a lane for each actor device.

    Where nothing can overlap, the only lane runs in the calling thread, which suits a debugger.
    """

    def __init__(self, site: PlacementContext) -> None:
        super().__init__(site)
        self._host = InProcess(site.job.layout, site.reaper, site.last_words)
        self._opened: list[RolloutWorker] = []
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
                self._rollout_queue.connect(1)
                self._own_lane = openers[0]()

    def collect(self) -> tuple[RolloutResult, dict[str, float]]:
        with self._host.running():
            if self._own_lane is not None and (version := self._rollout_queue.take(0)):
                self._rollout_queue.deliver(0, self._own_lane(version))
            return self._rollout_queue.collect()

    @contextmanager
    def separate_envs(self, instance_envs: list[range]) -> Iterator[Env]:
        with self._host.running():
            if self._separate is None:
                envs = range(instance_envs[-1].stop)
                seed = self._job.global_seed(envs, "evaluation global")
                spare = replace(self._site.source, spare=True)
                self._separate = spare.open(
                    self._host.new_heartbeat(), envs, seed, self._site.restarts
                )
            yield self._separate

    def close(self, grace_s: float) -> list[str]:
        self._rollout_queue.close()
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
        heartbeat, site = self._host.new_heartbeat(), self._site
        opened = RolloutWorker(
            heartbeat, site.source, site.job, groups, self.policies, device, site.restarts
        )
        self._opened.append(opened)
        return opened.harvest


class CompiledPlacement(InlinePlacement):
    """Envs written in JAX step on the actor devices, in one program with the inference."""

    def _open_lane(self, groups: list[range], device: Any) -> Lane:
        envs = range(groups[0].start, groups[-1].stop)
        env = self._site.source.open_compiled(self._host.new_heartbeat(), envs)
        actor = JaxEnvRunner(env, groups, self._job, self.policies, device)
        return lambda version: harvest(actor.collect(version))


class WorkerPlacement(Placement):
    def __init__(self, site: PlacementContext) -> None:
        super().__init__(site)
        self._source, self._count = site.source.pack(), site.layout.workers
        self._worker_pool = WorkerPool(site.job.layout, site.reaper, site.restarts)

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
            self._separate = RemoteEnvs(spare, shards, seeds, self._worker_pool, under_way=True)
        yield self._separate

    def close(self, grace_s: float) -> list[str]:
        self._rollout_queue.close()
        return self._worker_pool.stop(self._threads, grace_s)

    def _spawn(self, name: str, links: int, waiting: Kind) -> list[Link]:
        return self._worker_pool.spawn(name, links, waiting)


class LocalPlacement(WorkerPlacement):
    """Each worker owns whole groups and runs their inference: two messages a round."""

    def open(self) -> None:
        shares = self._deal_groups(self._count)
        links = [self._spawn(f"worker {i}", 1, "wait_weights")[0] for i in range(len(shares))]
        self._start([partial(self._open_lane, *lane) for lane in zip(links, shares, strict=True)])

    def _open_lane(self, link: Link, groups: list[range]) -> Lane:
        return SubprocessRolloutWorker(self._worker_pool, link, self._source, self._job, groups)


class CentralPlacement(WorkerPlacement):
    """Workers only step envs. A thread for each group runs its inference, so groups overlap."""

    def __init__(self, site: PlacementContext, first_worker: int = 0) -> None:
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
        env = RemoteEnvs(self._source, shards, seeds, self._worker_pool)
        actor = job.actor(env, group, self.policies, device)

        def lane(version: PolicyVersion) -> RolloutResult:
            return harvest(actor.collect(version, job.length), env.spans())

        return lane


PLACEMENTS: dict[str, type[InlinePlacement | LocalPlacement | CentralPlacement]] = {
    "inline": InlinePlacement,
    "compiled": CompiledPlacement,
    "local": LocalPlacement,
    "central": CentralPlacement,
}
