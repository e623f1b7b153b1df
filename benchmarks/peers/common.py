"""What the peers' scripts share: their input, what ends a run, and their output.

It runs in every peer's environment, so it imports only the standard library.
"""

import contextlib
import functools
import json
import math
import os
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from typing import Any

WARM_UP_UPDATES = 2
EPISODE_WINDOW = 100


@dataclass(frozen=True)
class Job:
    """One PPO run. An update is `epochs` passes over `envs` x `length` samples.

    With `seconds` it measures throughput. With `target` and `steps` it trains until the mean raw
    return of the last 100 episodes reaches `target`, for at most `steps` env steps and `limit_s`
    seconds. Only RLtools reads `recompile`, and only SB3 and SBX the fields after `activation`.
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
    limit_s: float = math.inf
    decay_steps: int | None = None
    normalize_rewards: bool = False
    recompile: bool = False
    activation: str = "tanh"
    decay_clip: bool = False
    normalize_observations: bool = False
    kl_limit: float | None = None
    atari: bool = False

    @property
    def batch_size(self) -> int:
        return self.envs * self.length


def read_job() -> Job:
    """Return the job in the first command-line argument. Unknown keys are errors."""
    job = Job(**json.loads(sys.argv[1]))
    if (job.seconds is None) == (job.target is None or job.steps is None):
        sys.exit('Give either "seconds", or "target" and "steps".')
    if job.seconds is None and job.layout.get("workers"):
        sys.exit("A run to the score counts its episodes in one process, so it has no workers.")
    if job.peer not in ("sb3", "sbx") and (job.decay_clip or job.normalize_observations):
        sys.exit('"decay_clip" and "normalize_observations" are only for sb3 and sbx.')
    if job.atari and (job.peer != "sb3" or job.seconds is None):
        sys.exit('"atari" is only for the throughput of sb3.')
    return job


class ThroughputMeter:
    """Times whole updates, after the warm-up, for at least the job's `seconds`."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._ends: list[float] = []

    def end_update(self) -> None:
        """Note that an update has ended."""
        self._ends.append(time.perf_counter())

    @property
    def done(self) -> bool:
        return len(self._ends) > WARM_UP_UPDATES and self._elapsed_s >= self._job.seconds

    @property
    def result(self) -> dict[str, Any]:
        steps = (len(self._ends) - WARM_UP_UPDATES) * self._job.batch_size
        return {"steps_per_second": steps / self._elapsed_s}

    @property
    def _elapsed_s(self) -> float:
        return self._ends[-1] - self._ends[WARM_UP_UPDATES - 1]


class ScoreTracker:
    """Ends a run when a full window of raw returns averages the target, or at the job's limits."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._deadline = time.perf_counter() + job.limit_s
        self._returns: deque[float] = deque(maxlen=EPISODE_WINDOW)
        self._reached = False
        self.steps = 0

    def end_update(self) -> None:
        """Do nothing, as only episodes count towards the score."""

    def end_episode(self, raw_return: float) -> None:
        self._returns.append(raw_return)
        if len(self._returns) == EPISODE_WINDOW:
            self._reached |= sum(self._returns) / EPISODE_WINDOW >= self._job.target

    @property
    def done(self) -> bool:
        at_limit = self.steps >= self._job.steps or time.perf_counter() >= self._deadline
        return self._reached or at_limit

    @property
    def result(self) -> dict[str, Any]:
        mean = sum(self._returns) / len(self._returns) if self._returns else None
        return {"reached": self._reached, "env_steps": self.steps, "mean_return": mean}


@functools.cache
def run_monitor() -> ThroughputMeter | ScoreTracker:
    """Return the one object in this process that decides when the run ends.

    An env must fetch it from here, because peers copy whatever an env's factory holds.
    """
    job = read_job()
    return ScoreTracker(job) if job.seconds is None else ThroughputMeter(job)


@contextlib.contextmanager
def scratch_folder() -> Iterator[str]:
    """Work in a temporary directory, which also takes the temporary files of child processes."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ["TMPDIR"] = tempfile.tempdir = folder
        with contextlib.chdir(folder):
            yield folder


def report(packages: list[str], **result: Any) -> None:
    """Print the result, with the installed versions of `packages`, as one line of JSON."""
    versions = {package: metadata.version(package) for package in packages}
    print(json.dumps({**result, "versions": versions}), flush=True)
