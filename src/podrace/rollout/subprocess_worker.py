"""The trainer's end of a lane whose envs and inference are in a worker."""

from contextlib import suppress

from podrace.core.errors import EnvError, OutOfRestarts, WorkerLost
from podrace.core.learner import PolicyVersion
from podrace.rollout.job import RolloutJob
from podrace.rollout.rollout_queue import RolloutResult
from podrace.rollout.weight_sync import WeightSync
from podrace.rollout.worker import RolloutWorker
from podrace.workers.pool import WorkerPool
from podrace.workers.process import Link


class SubprocessRolloutWorker:
    """A lost worker takes its round with it, and its successor plays the whole round afresh."""

    def __init__(
        self,
        worker_pool: WorkerPool,
        link: Link,
        source: bytes,
        job: RolloutJob,
        groups: list[range],
    ) -> None:
        self._worker_pool, self._link, self._weight_sync = worker_pool, link, WeightSync()
        self._source, self._job, self._groups = source, job, groups
        link.call(RolloutWorker.in_worker, source, job, groups)

    def __call__(self, version: PolicyVersion) -> RolloutResult:
        while True:
            try:
                harvest: RolloutResult = self._link.call(
                    "harvest_packed", self._weight_sync.pack(version)
                )
            except WorkerLost as lost:
                self._renew(lost, version)
            except OutOfRestarts:
                with suppress(OutOfRestarts):
                    self._worker_pool.settle(self._link)
                raise
            else:
                self._job = self._job.after(harvest.round)
                return harvest

    def _renew(self, failure: EnvError, version: PolicyVersion) -> None:
        while True:
            self._link = self._worker_pool.replace(self._link, failure)
            self._job, self._weight_sync = self._job.restarted(), WeightSync()
            opening = self._source, self._job, self._groups, version.lesson.samplers
            try:
                self._link.call(RolloutWorker.in_worker, *opening)
                return
            except EnvError as again:
                failure = again
