"""The seam between the training loop and whatever collects experience and learns from it.

The loop sees only summaries, never transitions. So a runner is free to keep its experience where it
likes: `ActorLearnerRunner` has it on the host, and `OnDeviceRunner` leaves it on the device.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from podrace.config.schema import Config, EvalConfig
from podrace.core.interrupts import Interrupts
from podrace.core.learner import Clock, LessonSource
from podrace.core.matchups import MatchReport
from podrace.core.restarts import RestartBudget
from podrace.core.spaces import Array, RoleSpec
from podrace.core.spans import Spans
from podrace.core.steps import Restart, Statistic
from podrace.core.transitions import Episodes, Outlier
from podrace.evaluation.demo_recorder import DemoRecorder
from podrace.evaluation.results import Evaluation
from podrace.league.matchmaker import Matchmaker
from podrace.planning.plan import Plan
from podrace.rollout.job import RolloutJob
from podrace.runs.checkpoints import Checkpoint, SavedRole
from podrace.workers.reaper import Reaper


class ExperienceSummary(NamedTuple):
    """What the statistics and the alarms need to know about one role's transitions in a round."""

    transitions: int
    """How many this host collected."""
    lag_counts: Mapping[int, int]
    """How many of them came from weights that were 0, 1, 2, ... versions old."""
    reward_range: Array
    """The lowest reward and the highest."""
    action_sample: Array
    """At most 256 of the actions, evenly spaced, as the policy sampled them."""


class RoundResult(NamedTuple):
    """A summary of one round. A role with nothing new has no entry in the mappings."""

    env_steps: int
    """How many the round took, in all envs together."""
    new_roles: Mapping[str, RoleSpec]
    """The roles that some env reported for the first time."""
    transition_counts: Mapping[str, int]
    """Each role's new transitions, on all hosts together."""
    experience: Mapping[str, ExperienceSummary]
    episodes: Mapping[str, Episodes]
    """The episodes that finished."""
    learner_metrics: Mapping[str, Mapping[str, float]]
    """By role. They are logged as `learn/NAME`, and are empty if the role made no update."""
    runner_metrics: Mapping[str, float] = {}
    """The runner's own metrics, such as those of its queues. They are logged under these names."""
    outliers: Mapping[str, Sequence[Outlier]] = {}
    env_statistics: Sequence[Statistic] = ()
    match_reports: Sequence[MatchReport] = ()
    spans: Sequence[Spans] = ()
    """How the runner's own threads and workers spent their time. The loop times the main thread."""


class EvaluationRequest(NamedTuple):
    """An evaluation other than the one that the `eval` section describes."""

    settings: EvalConfig
    seed: int
    recorder: DemoRecorder | None = None


class RoundRunner(Protocol):
    """Collects experience and learns from it, one round at a time.

    The loop calls `restore`, `open`, and then `run_round` until the run ends. It always calls
    `close`, even if an earlier step failed.
    """

    @property
    def clock(self) -> Clock:
        """The rounds and the env steps that have been learned from."""
        ...

    @property
    def roles(self) -> Sequence[str]:
        """The roles that are known so far. Those that learn come before the fixed ones."""
        ...

    @property
    def can_save(self) -> bool:
        """Whether the learners agree with `clock`. They do not while an update is half done."""
        ...

    def restore(self) -> None:
        """Make the learners, with the state of the starting checkpoint if there is one."""
        ...

    def open(self) -> None:
        """Start the envs."""
        ...

    def run_round(self) -> RoundResult:
        """Collect one round, learn from it, and advance `clock`.

        The loop puts signals off during this call, so that Ctrl-C cannot cut an update in two. A
        runner that waits for envs must do so inside `interrupts.allowed()`.
        """
        ...

    def evaluate(self, request: EvaluationRequest | None = None) -> Evaluation | None:
        """Evaluate the newest weights. Returns None if no learning role has appeared."""
        ...

    def stop_learning(self, roles: Iterable[str]) -> None:
        """Let these roles play on with the weights that they have. It may come before `restore`."""
        ...

    def learner_states(self) -> Callable[[], dict[str, SavedRole]]:
        """Return a function that, at any later time, gives each learning role's present state."""
        ...

    def save_replay_buffers(self) -> None:
        """Write what is too large for a checkpoint. It is called after each regular checkpoint."""
        ...

    def close(self, grace_s: float) -> list[str]:
        """Close the envs, and return a message for each thing that went wrong in doing so."""
        ...


class StartingPoint(NamedTuple):
    """What a run starts or resumes from."""

    started_at: float
    """When the launch began, on `perf_counter`."""
    checkpoint: Checkpoint | None = None
    init_from: Path | None = None
    """The checkpoint's file, if a new run takes only its weights."""

    @property
    def resuming(self) -> bool:
        return self.checkpoint is not None and self.init_from is None

    @property
    def progress(self) -> Mapping[str, Any]:
        """The saved counters of the run that is resumed. It is empty for a new run."""
        return self.checkpoint.progress if self.checkpoint and self.resuming else {}

    def clock(self, config: Config) -> Clock:
        return Clock(
            version=self.progress.get("rounds", 0),
            env_steps=self.progress.get("env_steps", 0),
            total_env_steps=config.stop.last_step,
        )


class RunnerContext(NamedTuple):
    """What a `RoundRunner` is made from."""

    plan: Plan
    job: RolloutJob
    start: StartingPoint
    run: Path
    """The run folder."""
    matchmaker: Matchmaker
    lessons: LessonSource
    restart_budget: RestartBudget
    on_restarts: Callable[[Iterable[Restart]], None]
    """Takes a round's env restarts. It raises if there were too many, so it must be called before
    the round is learned from."""
    on_hang: Callable[[str], None]
    """Is called from another thread, with the reason, if a stuck env forces the process to exit."""
    interrupts: Interrupts
    reaper: Reaper
