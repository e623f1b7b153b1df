"""The trainer's end of a lane whose envs and inference are in a worker."""

from contextlib import suppress

from podrace.core.errors import EnvError, OutOfRestarts, WorkerLost
from podrace.core.learner import Version
from podrace.envs.workers.crew import Crew
from podrace.envs.workers.process import Link
from podrace.runtime.courier import Courier
from podrace.runtime.exchange import Harvest
from podrace.runtime.job import Job
from podrace.runtime.lanes import Groups


class LocalLane:
    """A lost worker takes its round with it, and its successor plays the whole round afresh."""

    def __init__(
        self, crew: Crew, link: Link, source: bytes, job: Job, groups: list[range]
    ) -> None:
        self._crew, self._link, self._courier = crew, link, Courier()
        self._source, self._job, self._groups = source, job, groups
        link.call(Groups.in_worker, source, job, groups)

    def __call__(self, version: Version) -> Harvest:
        while True:
            try:
                harvest: Harvest = self._link.call("harvest_packed", self._courier.pack(version))
            except WorkerLost as lost:
                self._renew(lost, version)
            except OutOfRestarts:
                with suppress(OutOfRestarts):
                    self._crew.settle(self._link)
                raise
            else:
                self._job = self._job.after(harvest.round)
                return harvest

    def _renew(self, failure: EnvError, version: Version) -> None:
        while True:
            self._link = self._crew.replace(self._link, failure)
            self._job, self._courier = self._job.restarted(), Courier()
            opening = self._source, self._job, self._groups, version.lesson.samplers
            try:
                self._link.call(Groups.in_worker, *opening)
                return
            except EnvError as again:
                failure = again
