"""Merges the rounds that the learner hosts each collect into one round."""

from contextlib import AbstractContextManager
from dataclasses import replace
from typing import NamedTuple

from podrace.algorithms.batching import Batcher
from podrace.core.errors import PodraceError
from podrace.core.interrupts import Interrupted
from podrace.core.spans import span
from podrace.core.steps import Env, Restart
from podrace.core.transitions import Round, Transitions
from podrace.distributed.host_checks import ONE_ROLE_ONLY
from podrace.distributed.process_group import SocketProcessGroup
from podrace.rollout.placements import Placement, PlacementContext
from podrace.rollout.rollout_queue import RolloutResult


class _HostReport(NamedTuple):
    """What one host tells the others after each round."""

    round: Round
    """Without its transitions."""
    ready_batches: int
    signal: int | None


class MultiHostPlacement(Placement):
    """Wraps this host's own placement, so that every host makes the same updates.

    Every host gets the same round, except for the transitions. Those are its own shares of as many
    batches as all the hosts have ready. A host that keeps collecting more than the others drops
    its oldest batches.
    """

    def __init__(
        self,
        context: PlacementContext,
        local: Placement,
        group: SocketProcessGroup,
        role: str,
        share: int,
    ) -> None:
        """`share` is the number of transitions that this host brings to each batch."""
        super().__init__(context)
        self.policies = local.policies
        self.signal: int | None = None
        """A signal that this follower has received, for the leader to act on."""
        self._local = local
        self._group = group
        self._role = role
        self._batcher = Batcher(share)
        self._ready: list[Transitions] = []

    def open(self) -> None:
        self._group.on_stop(self._abort)
        self._local.open()

    def collect(self) -> tuple[RolloutResult, dict[str, float]]:
        result, queue_metrics = self._local.collect()
        if self._role in result.round.transitions:
            self._ready += self._batcher.add(result.round.transitions[self._role])
        own_report = self._report(result.round)
        with span("wait_actors"):
            reports: list[_HostReport] = self._group.gather(own_report)
        signal = max(report.signal or 0 for report in reports)
        if signal and self._group.rank == 0:
            raise Interrupted(signal)
        merged = Round.merge([report.round for report in reports])
        if new_roles := merged.roles.keys() - {self._role}:
            raise PodraceError(f"The role {min(new_roles)!r} has appeared, but {ONE_ROLE_ONLY}")
        if batches := self._take_batches(min(report.ready_batches for report in reports)):
            transitions = Transitions.concatenate(batches)
            merged = replace(
                merged,
                transitions={self._role: transitions},
                elsewhere={self._role: len(transitions) * (len(reports) - 1)},
            )
        return result._replace(round=merged), queue_metrics

    def separate_envs(self, instance_envs: list[range]) -> AbstractContextManager[Env]:
        return self._local.separate_envs(instance_envs)

    def close(self, grace_s: float) -> list[str]:
        return self._local.close(grace_s)

    def _report(self, own_round: Round) -> _HostReport:
        first_env = self._job.groups[0].start
        unreported = [Restart(first_env, failure) for failure in self._site.restarts.fetch()]
        return _HostReport(
            round=replace(own_round, transitions={}, restarts=(*own_round.restarts, *unreported)),
            ready_batches=len(self._ready),
            signal=self.signal,
        )

    def _take_batches(self, count: int) -> list[Transitions]:
        """Remove the oldest `count` batches. Of the rest, only as many of the newest are kept."""
        batches = self._ready[:count]
        self._ready = self._ready[count:][-max(count, 1) :]
        return batches

    def _abort(self, reason: BaseException) -> None:
        self._rollout_queue.fail(reason)
        self._rollout_queue.close()
