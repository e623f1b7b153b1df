"""Envs that step in worker processes, behind the same protocol as those that step here."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

from podrace.core.errors import EnvError, OutOfRestarts, WorkerLost
from podrace.core.heartbeat import Heartbeat
from podrace.core.lessons import Samplers
from podrace.core.restarts import RestartBudget, RestartLimit
from podrace.core.spaces import RoleSpec
from podrace.core.spans import Spans, current_timer, span
from podrace.core.steps import Actions, Restart, Step, configure
from podrace.envs.concatenated import Stitcher
from podrace.envs.restarter import later_seed
from podrace.envs.source import EnvSource
from podrace.workers.pool import WorkerPool
from podrace.workers.process import Link
from podrace.workers.server import Reply

_Answer = tuple[Step, dict[str, RoleSpec]]


class EnvHost:
    """The worker's side. Each answer carries the specs of any roles that are new."""

    def __init__(
        self,
        heartbeat: Heartbeat,
        packed: bytes,
        envs: range,
        global_seed: int,
        allowance: RestartLimit,
        samplers: Samplers,
    ) -> None:
        self._budget = RestartBudget(allowance)
        with span("start"):
            source = EnvSource.unpack(packed)
            source = replace(source, samplers=samplers or source.samplers)
            self._env = source.open(heartbeat, envs, global_seed, self._budget)
        self._announced: set[str] = set()

    def reset(self, seeds: Sequence[int]) -> _Answer:
        with span("env"):
            return self._announce(self._env.reset(seeds))

    def step(self, actions: Actions) -> _Answer:
        with span("env"):
            return self._announce(self._env.step(actions))

    def configure(self, samplers: Samplers) -> None:
        configure(self._env, samplers)

    def spans(self) -> Spans:
        return current_timer().drain()

    def failures(self) -> list[str]:
        return self._budget.fetch()

    def close(self) -> None:
        self._env.close()

    def _announce(self, step: Step) -> _Answer:
        new = {role: self._env.roles[role] for role in step.reports.keys() - self._announced}
        self._announced.update(new)
        return step, new


@dataclass(slots=True)
class _Shard:
    link: Link
    envs: range
    global_seed: int
    seeds: Sequence[int] = ()
    """Of the last reset."""
    life: int = 0


class RemoteEnvs:
    """Consecutive shards of envs, each in a worker, all stepping at once.

    A lost worker is replaced when its next step or reset goes unanswered, if there is a `crew`.
    Up to the first reset that is an error, unless the run is already `under_way`.
    """

    def __init__(
        self,
        source: bytes,
        shards: Sequence[tuple[Link, range]],
        global_seeds: Sequence[int],
        worker_pool: WorkerPool | None = None,
        *,
        under_way: bool = False,
    ) -> None:
        self.num_envs = sum(len(envs) for _, envs in shards)
        self.roles: dict[str, RoleSpec] = {}
        self._source, self._worker_pool, self._under_way = source, worker_pool, under_way
        self._samplers: Samplers = {}
        self._shards = [_Shard(*it, seed) for it, seed in zip(shards, global_seeds, strict=True)]
        self._stitcher = Stitcher([len(envs) for _, envs in shards])
        self._tell_all([self._host(shard, shard.global_seed) for shard in self._shards])

    def reset(self, seeds: Sequence[int]) -> Step:
        dealt = self._stitcher.deal_seeds(seeds)
        for shard, own in zip(self._shards, dealt, strict=True):
            shard.seeds = own
        step = self._rollout_queue("reset", dealt)
        self._under_way = True
        return step

    def step(self, actions: Actions) -> Step:
        return self._rollout_queue("step", self._stitcher.deal_actions(actions))

    def configure(self, samplers: Samplers) -> None:
        self._samplers = samplers
        self._tell_all([("configure", samplers)] * len(self._shards))

    def spans(self) -> list[Spans]:
        """Return what the workers have done since they were last asked."""
        with span("transfer"):
            return self._tell_all([("spans",)] * len(self._shards))

    def close(self) -> None:
        """Do nothing: the envs are closed when their workers are stopped."""

    def _host(self, shard: _Shard, global_seed: int) -> tuple[Any, ...]:
        allowance = self._worker_pool.budget.allowance if self._worker_pool else RestartLimit()
        return EnvHost, self._source, shard.envs, global_seed, allowance, self._samplers

    def _tell_all(self, requests: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Return the answers of the workers that are not lost."""
        return [it.value for it in self._ask(requests) if isinstance(it, Reply)]

    def _ask(self, requests: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Return a `Reply` or a `WorkerLost` for each shard."""
        for shard, request in zip(self._shards, requests, strict=True):
            try:  # noqa: SIM105
                shard.link.send(*request)
            except WorkerLost:
                pass  # Its `receive` raises the same.
        replies: list[Any] = []
        for shard in self._shards:
            try:
                replies.append(shard.link.receive())
            except WorkerLost as lost:
                if not (self._worker_pool and self._under_way):
                    raise
                replies.append(lost)
            except OutOfRestarts:
                with suppress(OutOfRestarts):
                    self._settle(shard)
                raise
        return replies

    def _rollout_queue(self, verb: str, arguments: Sequence[Any]) -> Step:
        with span("transfer"):
            sent_at = perf_counter()
            replies = self._ask([(verb, argument) for argument in arguments])
            for index, reply in enumerate(replies):
                if type(reply) is WorkerLost:
                    reply = replies[index] = self._renew(self._shards[index], reply, verb)
                elif reply.value[0].restarts:
                    self._settle(self._shards[index])
                self.roles.update(reply.value[1])
            step = self._stitcher.join([reply.value[0] for reply in replies])
        slowest_s = max(reply.done_at - max(sent_at, reply.busy_since) for reply in replies)
        current_timer().move(slowest_s, "transfer", "env")
        return step

    def _settle(self, shard: _Shard) -> None:
        if self._worker_pool:
            self._worker_pool.settle(shard.link)

    def _renew(self, shard: _Shard, failure: EnvError, verb: str) -> Reply:
        """A reset's own seeds have played no episode, so they get one more try."""
        assert self._worker_pool is not None
        unused = shard.seeds if verb == "reset" else ()
        while True:
            shard.link, shard.life = self._worker_pool.replace(shard.link, failure), shard.life + 1
            fresh = [later_seed(seed, "worker", shard.life) for seed in shard.seeds]
            try:
                global_seed = later_seed(shard.global_seed, "worker", shard.life)
                shard.link.call(*self._host(shard, global_seed))
                shard.link.send("reset", unused or fresh)
                reply = shard.link.receive()
            except EnvError as again:
                failure, unused = again, ()
                continue
            step, roles = reply.value
            restarts = tuple(map(Restart, range(len(shard.envs))))
            return reply._replace(value=(step._replace(restarts=restarts), roles))
