"""What the peers' scripts share: their input, their stopwatch and their output.

It runs in every peer's environment, so it imports only the standard library.
"""

import contextlib
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from typing import Any

WARM_UP_UPDATES = 2


@dataclass(frozen=True)
class Job:
    """One PPO run. An update is `epochs` passes over `envs` x `length` samples.

    With `seconds` it measures throughput. With `target` and `steps` it trains until the mean raw
    return of the last 100 episodes reaches `target`, or for `steps` env steps. Only SB3 and SBX
    read the fields after `seconds`.
    """

    peer: str
    env: str
    seed: int
    envs: int
    length: int
    minibatch_size: int
    epochs: int
    hidden: list[int]
    learning_rate: float
    gamma: float
    gae_lambda: float
    clip_range: float
    entropy_coef: float
    layout: dict[str, Any]
    seconds: float | None = None
    target: float | None = None
    steps: int | None = None
    decay_steps: int | None = None
    decay_clip: bool = False
    normalize_observations: bool = False
    normalize_rewards: bool = False
    activation: str = "tanh"
    kl_limit: float | None = None
    atari: bool = False

    @property
    def batch_size(self) -> int:
        return self.envs * self.length


def read_job(*, can_score: bool = False) -> Job:
    """The job in the first command-line argument. Unknown keys are errors."""
    job = Job(**json.loads(sys.argv[1]))
    if (job.seconds is None) == (job.target is None or job.steps is None):
        sys.exit('Give either "seconds", or "target" and "steps".')
    if job.seconds is None and not can_score:
        sys.exit(f"{job.peer} measures only throughput.")
    if job.atari and (job.peer != "sb3" or job.seconds is None):
        sys.exit('"atari" is only for the throughput of sb3.')
    return job


class Stopwatch:
    """Times whole updates, after the warm-up, for at least the job's `seconds`."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._ends: list[float] = []

    def lap(self) -> None:
        """Note that an update has ended."""
        self._ends.append(time.perf_counter())

    @property
    def done(self) -> bool:
        return len(self._ends) > WARM_UP_UPDATES and self._elapsed_s >= self._job.seconds

    @property
    def steps_per_second(self) -> float:
        return (len(self._ends) - WARM_UP_UPDATES) * self._job.batch_size / self._elapsed_s

    @property
    def _elapsed_s(self) -> float:
        return self._ends[-1] - self._ends[WARM_UP_UPDATES - 1]


@contextlib.contextmanager
def scratch_folder() -> Iterator[str]:
    """A temporary working directory that also takes the temporary files of child processes."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ["TMPDIR"] = tempfile.tempdir = folder
        with contextlib.chdir(folder):
            yield folder


def report(packages: list[str], **result: Any) -> None:
    """Print the result, with the installed versions of `packages`, as one line of JSON."""
    versions = {package: metadata.version(package) for package in packages}
    print(json.dumps({**result, "versions": versions}), flush=True)
