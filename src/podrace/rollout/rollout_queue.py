"""The two queues between the learner and the lanes: weights one way, and experience the other."""

import threading
from collections import Counter
from time import perf_counter
from typing import NamedTuple

from podrace.config.schema import RolloutConfig
from podrace.core.learner import PolicyVersion
from podrace.core.spans import Spans, span
from podrace.core.transitions import Round


class RolloutResult(NamedTuple):
    round: Round
    actors: list[Spans]
    """The time of the threads that ran inference, unless that was the main thread."""
    env_workers: list[Spans]


class _Delivery(NamedTuple):
    version: int
    lane: int
    harvest: RolloutResult


class RolloutQueue:
    """Decides when a lane may act and with which weights, and when a round is complete.

    Rounds are numbered as the version that is newest when they are learned from. By default every
    lane contributes once to each, and round r uses exactly version r - lag. With a timeout, a lane
    that has waited that long goes on with the newest there is. With `first_ready`, lanes act as
    often as they can, and a round is complete when it has enough steps. Either way, no round holds
    steps from a version more than `max_lag` behind.
    """

    def __init__(self, rollout: RolloutConfig, round_steps: int, rounds: range) -> None:
        self._rollout, self._round_steps, self._rounds = rollout, round_steps, rounds
        self._changed = threading.Condition()
        self._versions: dict[int, PolicyVersion] = {}
        self._newest = rounds.start - 1
        self._next_round: list[int] = []
        self._opening = 0
        self._acting: dict[int, int] = {}
        """The version that each busy lane has."""
        self._delivered: list[_Delivery] = []
        self._learning_steps = 0
        self._failure: BaseException | None = None
        self._closed = False
        self._counts: Counter[str] = Counter()

    def connect(self, lanes: int) -> None:
        self._next_round, self._opening = [self._rounds.start] * lanes, lanes

    # The learner's side.

    def publish(self, version: PolicyVersion) -> None:
        with self._changed:
            self._versions[version.number], self._newest = version, version.number
            self._versions.pop(version.number - self._rollout.lag - 1, None)
            self._learning_steps = 0
            self._changed.notify_all()

    def collect(self) -> tuple[RolloutResult, dict[str, float]]:
        """Wait for the next round. Also return the queues' metrics since the last."""
        started = perf_counter()
        with span("wait_actors"), self._changed:
            depth = self._waiting_steps() / self._round_steps
            while self._failure is None and (chosen := self._complete_round()) is None:
                self._changed.wait(0.5)  # Windows delivers no Ctrl-C to a wait with no timeout.
            if self._failure is not None:
                raise self._failure
            assert chosen is not None
            taken = set(map(id, chosen))
            self._delivered = [one for one in self._delivered if id(one) not in taken]
            self._learning_steps = sum(one.harvest.round.env_steps for one in chosen)
            counts, self._counts = self._counts, Counter()
        takes = counts["takes"] or 1
        metrics = {
            "queue/experience_wait_s": perf_counter() - started,
            "queue/experience_depth": depth,
            "queue/weights_wait_s": counts["wait_s"] / takes,
            "queue/weights_depth": counts["depth"] / takes,
            "queue/weights_timeouts": counts["timeouts"],
        }
        parts = [one.harvest for one in sorted(chosen, key=lambda one: one.lane)]
        with span("transfer"):
            merged = Round.merge([part.round for part in parts])
        actors = [spans for part in parts for spans in part.actors]
        return RolloutResult(
            merged, actors, [s for part in parts for s in part.env_workers]
        ), metrics

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    # The lanes' side.

    def opened(self) -> None:
        """Wait for the other lanes' envs, so that no fault at start-up passes for a later one."""
        with self._changed:
            self._opening -= 1
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._closed or not self._opening)

    def take(self, lane: int) -> PolicyVersion | None:
        """Wait until `lane` may act again. Returns None once the run is over."""
        rollout, started = self._rollout, perf_counter()
        with span("wait_weights"), self._changed:
            if not self._changed.wait_for(
                lambda: self._may_act(lane, rollout.lag), rollout.weights_timeout_s
            ):
                self._changed.wait_for(lambda: self._may_act(lane, rollout.max_lag))
                self._counts["timeouts"] += not self._may_act(lane, rollout.lag)
            if self._closed:
                return None
            due = max(self._rounds.start, self._next_round[lane] - rollout.lag)
            number = self._acting[lane] = self._newest if rollout.timing_matters else due
            self._next_round[lane] += 1
            self._counts.update(
                takes=1, wait_s=perf_counter() - started, depth=self._newest - number
            )  # type: ignore[call-overload]
            return self._versions[number]

    def deliver(self, lane: int, harvest: RolloutResult) -> None:
        with self._changed:
            self._delivered.append(_Delivery(self._acting.pop(lane), lane, harvest))
            self._changed.notify_all()

    def fail(self, error: BaseException) -> None:
        with self._changed:
            self._failure = self._failure or error
            self._changed.notify_all()

    def _may_act(self, lane: int, lag: int) -> bool:
        if self._closed or not self._versions:
            return self._closed
        if self._rollout.first_ready:
            return self._waiting_steps() + self._learning_steps < (lag + 1) * self._round_steps
        upcoming = self._next_round[lane]
        return upcoming in self._rounds and upcoming - lag <= self._newest

    def _waiting_steps(self) -> int:
        return sum(one.harvest.round.env_steps for one in self._delivered)

    def _complete_round(self) -> list[_Delivery] | None:
        if not self._rollout.first_ready:
            oldest = {one.lane: one for one in reversed(self._delivered)}
            return list(oldest.values()) if len(oldest) == len(self._next_round) else None
        last_chance = self._newest - self._rollout.max_lag
        if any(version <= last_chance for version in self._acting.values()):
            return None
        chosen, steps = [], 0
        for one in sorted(self._delivered, key=lambda one: one.version):
            if steps < self._round_steps or one.version <= last_chance:
                chosen.append(one)
                steps += one.harvest.round.env_steps
        return chosen if steps >= self._round_steps else None
