"""Connects the learner to the rollout workers: weights go one way, and experience the other."""

import threading
from dataclasses import dataclass
from time import perf_counter
from typing import NamedTuple

from podrace.config.schema import RolloutConfig
from podrace.core.learner import PolicyVersion
from podrace.core.spans import Spans, span
from podrace.core.transitions import Round


class RolloutResult(NamedTuple):
    """A round of experience, and where the time to collect it went."""

    round: Round
    actors: list[Spans]
    """Of the threads that ran inference, except the main thread."""
    env_workers: list[Spans]
    """Of the workers that only stepped envs."""


class _Delivery(NamedTuple):
    """A result that waits for the learner."""

    version: int
    worker: int
    result: RolloutResult

    @property
    def env_steps(self) -> int:
        return self.result.round.env_steps


@dataclass
class _TakeTotals:
    """Sums over the workers' calls of `take` since the last round."""

    calls: int = 0
    wait_s: float = 0.0
    versions_behind: int = 0
    timeouts: int = 0


class RolloutQueue:
    """Decides when a rollout worker may act and with which weights, and when a round is complete.

    A round has the number of the version that is newest when the round is learned from. By default
    every worker contributes once to each round, and round r uses exactly version r - lag.

    With `weights_timeout_s`, a worker that has waited that long goes on with the newest version.
    With `first_ready`, workers act as often as they can, and a round is complete when it has enough
    steps. In both cases, no round holds steps from a version more than `max_lag` behind.
    """

    def __init__(self, rollout: RolloutConfig, round_steps: int, rounds: range) -> None:
        self._rollout = rollout
        self._round_steps = round_steps
        self._rounds = rounds
        self._changed = threading.Condition()
        self._versions: dict[int, PolicyVersion] = {}
        self._newest = rounds.start - 1
        self._next_round: list[int] = []
        """The next round to which each worker contributes."""
        self._workers_starting = 0
        self._version_in_use: dict[int, int] = {}
        """By each worker that is acting."""
        self._deliveries: list[_Delivery] = []
        self._steps_being_learned = 0
        self._failure: BaseException | None = None
        self._closed = False
        self._take_totals = _TakeTotals()

    def connect(self, num_workers: int) -> None:
        """Set the number of rollout workers, before any of them starts."""
        self._next_round = [self._rounds.start] * num_workers
        self._workers_starting = num_workers

    # The learner's side.

    def publish(self, version: PolicyVersion) -> None:
        with self._changed:
            self._versions[version.number] = version
            self._versions.pop(version.number - self._rollout.lag - 1, None)
            self._newest = version.number
            self._steps_being_learned = 0
            self._changed.notify_all()

    def collect(self) -> tuple[RolloutResult, dict[str, float]]:
        """Wait for the next round. Return it, and the queue's metrics since the last one."""
        started = perf_counter()
        with span("wait_actors"), self._changed:
            depth = self._steps_waiting() / self._round_steps
            deliveries = self._wait_for_round()
            taken = {id(delivery) for delivery in deliveries}
            self._deliveries = [other for other in self._deliveries if id(other) not in taken]
            self._steps_being_learned = sum(delivery.env_steps for delivery in deliveries)
            takes, self._take_totals = self._take_totals, _TakeTotals()
        metrics = {
            "queue/experience_wait_s": perf_counter() - started,
            "queue/experience_depth": depth,
            "queue/weights_wait_s": takes.wait_s / max(takes.calls, 1),
            "queue/weights_depth": takes.versions_behind / max(takes.calls, 1),
            "queue/weights_timeouts": takes.timeouts,
        }
        deliveries.sort(key=lambda delivery: delivery.worker)
        parts = [delivery.result for delivery in deliveries]
        with span("transfer"):
            merged = Round.merge([part.round for part in parts])
        result = RolloutResult(
            round=merged,
            actors=[spans for part in parts for spans in part.actors],
            env_workers=[spans for part in parts for spans in part.env_workers],
        )
        return result, metrics

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    # The rollout workers' side.

    def wait_for_all_workers(self) -> None:
        """Wait until every worker has made its envs, so that a start-up fault is seen as one."""
        with self._changed:
            self._workers_starting -= 1
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._closed or not self._workers_starting)

    def take(self, worker: int, /) -> PolicyVersion | None:
        """Wait until `worker` may act again, and return its version, or None if the run is over."""
        rollout = self._rollout
        started = perf_counter()
        with span("wait_weights"), self._changed:
            in_time = self._changed.wait_for(
                lambda: self._may_act(worker, rollout.lag), rollout.weights_timeout_s
            )
            if not in_time:
                self._changed.wait_for(lambda: self._may_act(worker, rollout.max_lag))
                if not self._may_act(worker, rollout.lag):
                    self._take_totals.timeouts += 1
            if self._closed:
                return None
            scheduled = max(self._rounds.start, self._next_round[worker] - rollout.lag)
            number = self._newest if rollout.timing_matters else scheduled
            self._version_in_use[worker] = number
            self._next_round[worker] += 1
            self._take_totals.calls += 1
            self._take_totals.wait_s += perf_counter() - started
            self._take_totals.versions_behind += self._newest - number
            return self._versions[number]

    def deliver(self, worker: int, result: RolloutResult) -> None:
        with self._changed:
            self._deliveries.append(_Delivery(self._version_in_use.pop(worker), worker, result))
            self._changed.notify_all()

    def fail(self, error: BaseException) -> None:
        """Make `collect` raise this error, unless an earlier one has been given."""
        with self._changed:
            self._failure = self._failure or error
            self._changed.notify_all()

    # These need the lock.

    def _may_act(self, worker: int, lag: int) -> bool:
        if self._closed or not self._versions:
            return self._closed
        if self._rollout.first_ready:
            steps_in_flight = self._steps_waiting() + self._steps_being_learned
            return steps_in_flight < (lag + 1) * self._round_steps
        next_round = self._next_round[worker]
        return next_round in self._rounds and next_round - lag <= self._newest

    def _steps_waiting(self) -> int:
        return sum(delivery.env_steps for delivery in self._deliveries)

    def _wait_for_round(self) -> list[_Delivery]:
        select = self._first_ready if self._rollout.first_ready else self._oldest_of_each_worker
        while self._failure is None:
            if (deliveries := select()) is not None:
                return deliveries
            self._changed.wait(0.5)  # Windows delivers no Ctrl-C to a wait with no timeout.
        raise self._failure

    def _oldest_of_each_worker(self) -> list[_Delivery] | None:
        oldest = {delivery.worker: delivery for delivery in reversed(self._deliveries)}
        return list(oldest.values()) if len(oldest) == len(self._next_round) else None

    def _first_ready(self) -> list[_Delivery] | None:
        """Return enough deliveries for a round, and all that would be too old for the next one."""
        oldest_allowed = self._newest - self._rollout.max_lag
        if any(version <= oldest_allowed for version in self._version_in_use.values()):
            return None
        chosen = []
        steps = 0
        for delivery in sorted(self._deliveries, key=lambda delivery: delivery.version):
            if steps < self._round_steps or delivery.version <= oldest_allowed:
                chosen.append(delivery)
                steps += delivery.env_steps
        return chosen if steps >= self._round_steps else None
