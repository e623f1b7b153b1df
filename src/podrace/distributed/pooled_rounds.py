"""Makes one round of the rounds that the learner hosts each collect."""

from contextlib import AbstractContextManager
from dataclasses import replace
from typing import NamedTuple

from podrace.algorithms.batching import Batcher
from podrace.core.errors import PodraceError
from podrace.core.interrupts import Interrupted
from podrace.core.spans import span
from podrace.core.steps import Env, Restart
from podrace.core.transitions import Round, Transitions
from podrace.distributed.machines import ONE_ROLE
from podrace.distributed.process_group import SocketProcessGroup
from podrace.rollout.placements import Placement, PlacementContext
from podrace.rollout.rollout_queue import RolloutResult


class _Report(NamedTuple):
    round: Round
    """Without its transitions."""
    batches: int
    signal: int | None


class PooledRounds(Placement):
    """Every host gets the same round, but for the transitions: its own shares of whole batches.

    So all make the same updates. A host that keeps collecting more than the rest drops its oldest.
    """

    def __init__(
        self,
        site: PlacementContext,
        own: Placement,
        peers: SocketProcessGroup,
        role: str,
        share: int,
    ) -> None:
        super().__init__(site)
        self.policies, self._own, self._peers, self._role = own.policies, own, peers, role
        self._batcher = Batcher(share)
        self._ready: list[Transitions] = []
        self.signal: int | None = None
        """One that a follower got, which is for the leader to answer."""

    def open(self) -> None:
        self._peers.on_ending(self._give_up)
        self._own.open()

    def collect(self) -> tuple[RolloutResult, dict[str, float]]:
        harvest, queues = self._own.collect()
        own, role = harvest.round, self._role
        if role in own.transitions:
            self._ready += self._batcher.add(own.transitions[role])
        untold = (Restart(self._job.groups[0].start, it) for it in self._site.restarts.fetch())
        news = replace(own, transitions={}, restarts=(*own.restarts, *untold))
        with span("wait_actors"):
            reports: list[_Report] = self._peers.gather(
                _Report(news, len(self._ready), self.signal)
            )
        if not self._peers.rank and (number := max(it.signal or 0 for it in reports)):
            raise Interrupted(number)
        pooled = Round.merge([report.round for report in reports])
        if late := pooled.roles.keys() - {role}:
            raise PodraceError(f"The role {min(late)!r} has appeared, but {ONE_ROLE}")
        count = min(report.batches for report in reports)
        batches, self._ready = self._ready[:count], self._ready[count:][-max(count, 1) :]
        if batches:
            mine = Transitions.concatenate(batches)
            elsewhere = {role: len(mine) * (len(reports) - 1)}
            pooled = replace(pooled, transitions={role: mine}, elsewhere=elsewhere)
        return harvest._replace(round=pooled), queues

    def separate_envs(self, instance_envs: list[range]) -> AbstractContextManager[Env]:
        return self._own.separate_envs(instance_envs)

    def close(self, grace_s: float) -> list[str]:
        return self._own.close(grace_s)

    def _give_up(self, ending: BaseException) -> None:
        self._rollout_queue.fail(ending)
        self._rollout_queue.close()
