"""A lane is one thread of acting: it takes a version, and answers with a harvest."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from podrace.core.heartbeat import Heartbeat
from podrace.core.learner import PolicyVersion
from podrace.core.lessons import Samplers
from podrace.core.restarts import RestartBudget
from podrace.core.spans import Timer, current_timer, span
from podrace.core.steps import Env, Restart
from podrace.core.transitions import Round
from podrace.envs.source import EnvSource
from podrace.rollout.job import RolloutJob
from podrace.rollout.policy_cache import PolicyCache
from podrace.rollout.rollout_queue import RolloutQueue, RolloutResult
from podrace.rollout.weight_sync import WeightSync

Lane = Callable[[PolicyVersion], RolloutResult]
Opener = Callable[[], Lane]
"""Makes a lane's envs, in the thread that will step them."""


def harvest(collected: Round, env_workers: Sequence[Any] = ()) -> RolloutResult:
    """Add the account of the calling thread, unless it is the learner's, which keeps its own."""
    own = current_timer()
    return RolloutResult(
        collected, [own.drain()] if own.thread != "main" else [], list(env_workers)
    )


class RolloutWorker:
    """Whole groups whose envs and inference are both in this process. They take turns."""

    def __init__(
        self,
        heartbeat: Heartbeat,
        source: EnvSource,
        job: RolloutJob,
        groups: Sequence[range],
        policies: PolicyCache,
        device: Any,
        budget: RestartBudget | None = None,
    ) -> None:
        """Without the run's `budget`, the rounds carry word of the envs that were restarted."""
        self._length, self._weight_sync = job.length, WeightSync()
        self._budget, self._first_env = budget or RestartBudget(job.allowance), groups[0].start
        self._envs: list[Env] = []
        try:
            with span("start"):
                for group in groups:
                    seed = job.global_seed(group)
                    self._envs.append(source.open(heartbeat, group, seed, self._budget))
            opened = zip(self._envs, groups, strict=True)
            self._actors = [job.actor(env, group, policies, device) for env, group in opened]
        except Exception:
            with contextlib.suppress(Exception):
                self.close()
            raise

    @classmethod
    def in_worker(
        cls,
        heartbeat: Heartbeat,
        packed: bytes,
        job: RolloutJob,
        groups: Sequence[range],
        samplers: Samplers | None = None,
    ) -> "RolloutWorker":
        """A worker that starts in mid-run needs the current lesson's `samplers`."""
        source = EnvSource.unpack(packed)
        source = replace(source, samplers=samplers or source.samplers)
        return cls(heartbeat, source, job, groups, job.policies(), None)

    def harvest(self, version: PolicyVersion) -> RolloutResult:
        rounds = [actor.collect(version, self._length) for actor in self._actors]
        with span("record"):
            merged = Round.merge(rounds)
        if failures := self.failures():
            untold = (Restart(self._first_env, failure) for failure in failures)
            merged = replace(merged, restarts=(*merged.restarts, *untold))
        return harvest(merged)

    def failures(self) -> list[str]:
        return self._budget.fetch()

    def harvest_packed(self, packed: PolicyVersion) -> RolloutResult:
        return self.harvest(self._weight_sync.unpack(packed))

    def close(self) -> None:
        for env in self._envs:
            env.close()


def start_threads(openers: Sequence[Opener], rollout_queue: RolloutQueue) -> list[threading.Thread]:
    """Run lanes side by side until the exchange closes. A failure is raised to the learner."""

    def run(index: int) -> None:
        Timer(f"actor {index}")
        try:
            with span("start"):
                lane = openers[index]()
                rollout_queue.opened()
            while (version := rollout_queue.take(index)) is not None:
                rollout_queue.deliver(index, lane(version))
        except BaseException as error:
            rollout_queue.fail(error)

    threads = [
        threading.Thread(target=run, args=[index], name=f"actor {index}", daemon=True)
        for index in range(len(openers))
    ]
    for thread in threads:
        thread.start()
    return threads
