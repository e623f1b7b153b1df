"""Envs that step in worker processes, behind the same protocol as those that step here."""

from collections.abc import Sequence
from time import perf_counter
from typing import Any

from podrace.core.lessons import Samplers
from podrace.core.spaces import RoleSpec
from podrace.core.spans import Spans, ledger, span
from podrace.core.steps import Actions, Step, configure
from podrace.envs.joined import Stitcher
from podrace.envs.pulse import Pulse
from podrace.envs.source import EnvSource
from podrace.envs.workers.process import Link

_Answer = tuple[Step, dict[str, RoleSpec]]


class EnvHost:
    """The worker's side. Each answer carries the specs of any roles that are new."""

    def __init__(self, pulse: Pulse, source: bytes, envs: range, global_seed: int) -> None:
        with span("start"):
            self._env = EnvSource.unpack(source).open(pulse, envs, global_seed)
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
        return ledger().drain()

    def close(self) -> None:
        self._env.close()

    def _announce(self, step: Step) -> _Answer:
        new = {role: self._env.roles[role] for role in step.reports.keys() - self._announced}
        self._announced.update(new)
        return step, new


class RemoteEnvs:
    """Consecutive shards of envs, each in a worker, all stepping at once."""

    def __init__(
        self, source: bytes, shards: Sequence[tuple[Link, range]], global_seeds: Sequence[int]
    ) -> None:
        self.num_envs = sum(len(envs) for _, envs in shards)
        self.roles: dict[str, RoleSpec] = {}
        self._links = [link for link, _ in shards]
        self._stitcher = Stitcher([len(envs) for _, envs in shards])
        for (link, envs), seed in zip(shards, global_seeds, strict=True):
            link.send(EnvHost, source, envs, seed)
        for link in self._links:
            link.receive()

    def reset(self, seeds: Sequence[int]) -> Step:
        return self._exchange("reset", self._stitcher.deal_seeds(seeds))

    def step(self, actions: Actions) -> Step:
        return self._exchange("step", self._stitcher.deal_actions(actions))

    def configure(self, samplers: Samplers) -> None:
        for link in self._links:
            link.call("configure", samplers)

    def spans(self) -> list[Spans]:
        """Return what the workers have done since they were last asked."""
        with span("transfer"):
            for link in self._links:
                link.send("spans")
            return [link.receive().value for link in self._links]

    def close(self) -> None:
        """Do nothing: the envs are closed when their workers are stopped."""

    def _exchange(self, verb: str, arguments: Sequence[Any]) -> Step:
        with span("transfer"):
            sent_at = perf_counter()
            for link, argument in zip(self._links, arguments, strict=True):
                link.send(verb, argument)
            replies = [link.receive() for link in self._links]
            for reply in replies:
                self.roles.update(reply.value[1])
            step = self._stitcher.join([reply.value[0] for reply in replies])
        slowest_s = max(reply.done_at - max(sent_at, reply.busy_since) for reply in replies)
        ledger().move(slowest_s, "transfer", "env")
        return step
