"""Envs that step in worker processes, behind the same `Env` protocol as local ones."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

from podrace.core.errors import EnvError, OutOfRestarts, WorkerLost
from podrace.core.heartbeat import Heartbeat
from podrace.core.restarts import RestartBudget, RestartLimit
from podrace.core.spaces import RoleSpec
from podrace.core.spans import Spans, current_timer, span
from podrace.core.steps import Actions, Restart, Samplers, Step, configure
from podrace.envs.concatenated import StepMerger
from podrace.envs.restarter import restart_seed
from podrace.envs.source import EnvSource
from podrace.workers.pool import WorkerPool
from podrace.workers.process import WorkerConnection
from podrace.workers.rpc import Create, Reply, Target

_StepAndNewRoles = tuple[Step, dict[str, RoleSpec]]


class EnvHost:
    """One shard of envs, inside its worker. Each step comes with the specs of any new roles."""

    def __init__(
        self,
        heartbeat: Heartbeat,
        packed_source: bytes,
        envs: range,
        global_seed: int,
        restart_limit: RestartLimit,
        samplers: Samplers,
    ) -> None:
        self._budget = RestartBudget(restart_limit)
        with span("start"):
            source = EnvSource.unpack(packed_source)
            source = replace(source, samplers=samplers or source.samplers)
            self._env = source.open(heartbeat, envs, global_seed, self._budget)
        self._reported_roles: set[str] = set()

    def reset(self, seeds: Sequence[int]) -> _StepAndNewRoles:
        with span("env"):
            return self._with_new_roles(self._env.reset(seeds))

    def step(self, actions: Actions) -> _StepAndNewRoles:
        with span("env"):
            return self._with_new_roles(self._env.step(actions))

    def configure(self, samplers: Samplers) -> None:
        configure(self._env, samplers)

    def spans(self) -> Spans:
        return current_timer().drain()

    def failures(self) -> list[str]:
        """Return the failures that this worker has restarted envs for, since the last call."""
        return self._budget.fetch()

    def close(self) -> None:
        self._env.close()

    def _with_new_roles(self, step: Step) -> _StepAndNewRoles:
        new = {role: self._env.roles[role] for role in step.reports.keys() - self._reported_roles}
        self._reported_roles.update(new)
        return step, new


@dataclass(slots=True)
class _Shard:
    """The trainer's record of one `EnvHost`."""

    connection: WorkerConnection
    envs: range
    global_seed: int
    reset_seeds: Sequence[int] = ()
    restarts: int = 0


class RemoteEnvs:
    """A batch of envs made of consecutive shards. Each is in a worker, and all step at once.

    With a `worker_pool`, a lost worker is replaced when it fails to answer a step or a reset. Until
    the first reset has succeeded, a lost worker is an error, unless the run is already `under_way`.
    """

    def __init__(
        self,
        packed_source: bytes,
        shards: Sequence[tuple[WorkerConnection, range]],
        global_seeds: Sequence[int],
        worker_pool: WorkerPool | None = None,
        *,
        under_way: bool = False,
    ) -> None:
        self.num_envs = sum(len(envs) for _, envs in shards)
        self.roles: dict[str, RoleSpec] = {}
        self._packed_source = packed_source
        self._worker_pool = worker_pool
        self._under_way = under_way
        self._samplers: Samplers = {}
        self._shards = [
            _Shard(connection, envs, global_seed)
            for (connection, envs), global_seed in zip(shards, global_seeds, strict=True)
        ]
        self._merger = StepMerger([len(envs) for _, envs in shards])
        self._call_all(
            Create(EnvHost), [self._host_args(shard, shard.global_seed) for shard in self._shards]
        )

    def reset(self, seeds: Sequence[int]) -> Step:
        shard_seeds = self._merger.split_seeds(seeds)
        for shard, own_seeds in zip(self._shards, shard_seeds, strict=True):
            shard.reset_seeds = own_seeds
        step = self._advance("reset", shard_seeds)
        self._under_way = True
        return step

    def step(self, actions: Actions) -> Step:
        return self._advance("step", self._merger.split_actions(actions))

    def configure(self, samplers: Samplers) -> None:
        self._samplers = samplers
        self._call_all("configure", [(samplers,) for _ in self._shards])

    def spans(self) -> list[Spans]:
        """Return how the workers that are still alive have spent their time since the last call."""
        with span("transfer"):
            replies = self._call_all("spans", [() for _ in self._shards])
        return [reply.value for reply in replies if isinstance(reply, Reply)]

    def close(self) -> None:
        """Do nothing: the envs are closed when their workers are stopped."""

    def _host_args(self, shard: _Shard, global_seed: int) -> tuple[Any, ...]:
        """Return the arguments of the shard's `EnvHost`."""
        restart_limit = self._worker_pool.budget.limit if self._worker_pool else RestartLimit()
        return self._packed_source, shard.envs, global_seed, restart_limit, self._samplers

    def _call_all(
        self, target: Target, shard_args: Sequence[tuple[Any, ...]]
    ) -> list[Reply | WorkerLost]:
        """Call every shard at once. A lost worker's error is returned if it may be replaced."""
        for shard, args in zip(self._shards, shard_args, strict=True):
            try:  # noqa: SIM105 (`suppress` would slow every step)
                shard.connection.send(target, *args)
            except WorkerLost:
                pass  # Its `receive` raises the same error.
        replies: list[Reply | WorkerLost] = []
        for shard in self._shards:
            try:
                replies.append(shard.connection.receive())
            except WorkerLost as lost:
                if not (self._worker_pool and self._under_way):
                    raise
                replies.append(lost)
            except OutOfRestarts:
                with suppress(OutOfRestarts):
                    self._charge_restarts(shard)
                raise
        return replies

    def _advance(self, method: str, arguments: Sequence[Any]) -> Step:
        """Reset or step every shard, each with its own argument, and join the results."""
        with span("transfer"):
            sent_at = perf_counter()
            replies = self._call_all(method, [(argument,) for argument in arguments])
            steps = []
            slowest_s = 0.0
            for shard, reply in zip(self._shards, replies, strict=True):
                if isinstance(reply, WorkerLost):
                    reply = self._restart(shard, reply, during_reset=method == "reset")
                    step, new_roles = reply.value
                    step = step._replace(restarts=tuple(map(Restart, range(len(shard.envs)))))
                else:
                    step, new_roles = reply.value
                    if step.restarts:
                        self._charge_restarts(shard)
                self.roles.update(new_roles)
                steps.append(step)
                slowest_s = max(slowest_s, reply.finished_at - max(sent_at, reply.started_at))
            joined = self._merger.join(steps)
        current_timer().move(slowest_s, "transfer", "env")
        return joined

    def _charge_restarts(self, shard: _Shard) -> None:
        if self._worker_pool:
            self._worker_pool.settle(shard.connection)

    def _restart(self, shard: _Shard, failure: EnvError, *, during_reset: bool) -> Reply:
        """Move a shard to a new worker, and return the reply to its reset there.

        The seeds of a failed reset have played no episode, so they get one more try.
        """
        assert self._worker_pool is not None
        unplayed_seeds = shard.reset_seeds if during_reset else ()
        while True:
            shard.connection = self._worker_pool.replace(shard.connection, failure)
            shard.restarts += 1
            new_seeds = [restart_seed(seed, "worker", shard.restarts) for seed in shard.reset_seeds]
            global_seed = restart_seed(shard.global_seed, "worker", shard.restarts)
            try:
                shard.connection.create(EnvHost, *self._host_args(shard, global_seed))
                shard.connection.send("reset", unplayed_seeds or new_seeds)
                return shard.connection.receive()
            except EnvError as next_failure:
                failure = next_failure
                unplayed_seeds = ()
