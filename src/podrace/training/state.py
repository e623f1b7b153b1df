"""All that outlives a round, and its two stored forms: the checkpoint and the summary."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from podrace.core.learner import Clock
from podrace.core.seeding import RandomStreams
from podrace.diagnosis.profile import Profile
from podrace.planning.plan import Plan
from podrace.runs.checkpoints import Checkpoint
from podrace.runs.folder import SUMMARY, write_json
from podrace.training.alarms import Alarms
from podrace.training.learner_group import LearnerGroup
from podrace.training.placement import Briefing, brief_followers, make_job, make_rollout_queue
from podrace.training.provenance import provenance
from podrace.training.rules import CheckpointSaver
from podrace.training.stats import RunStats, Statistics


class Origin(NamedTuple):
    """What a session starts from."""

    started: float
    """On `perf_counter`."""
    checkpoint: Checkpoint | None = None
    init_from: Path | None = None
    """The checkpoint's file, if it gives only weights to a new run."""

    @property
    def resuming(self) -> bool:
        return self.checkpoint is not None and self.init_from is None


class RunState:
    def __init__(self, plan: Plan, origin: Origin, run: Path, note: Callable[[str], None]) -> None:
        config, self._plan, self._run = plan.config, plan, run
        saved = origin.checkpoint.progress if origin.checkpoint and origin.resuming else {}
        clock = Clock(saved.get("rounds", 0), saved.get("env_steps", 0), config.stop.last_step)
        self._resumed_at = [*saved["resumed_at"], clock.env_steps] if saved else []
        self._init_from = str(origin.init_from) if origin.init_from else saved.get("init_from")
        self.job = make_job(plan, RandomStreams(config.seed, incarnation=len(self._resumed_at)))
        self.rollout_queue = make_rollout_queue(plan, clock)
        brief_followers(Briefing(plan, self.job, clock, saved, origin.checkpoint, origin.resuming))

        self.learner_group = LearnerGroup(plan, self.job, self.rollout_queue, clock, run, saved)
        self.profile = Profile(plan.facts)
        has_teams = bool(plan.probe.teams) or plan.source.factory.crowded
        self.run_stats = RunStats(
            config.stop.window, self.profile, origin.started, saved, has_teams
        )
        self.saver = CheckpointSaver(run, config, self.snapshot, clock.env_steps, saved.get("best"))
        self.alarms = Alarms(plan, self.job, self.saver.last_good, note, saved.get("alarms"))
        self.evaluation: dict[str, float] | None = saved.get("evaluation")
        self.seen: set[str] = set(saved.get("seen", ()))
        """The name of every metric so far."""
        self.target_reached: str | None = None
        self.whole = False
        """Whether the learners and counters agree with each other, and so can be saved."""

    @property
    def clock(self) -> Clock:
        return self.learner_group.rounds.clock

    def by_role(self) -> dict[str, Statistics]:
        roles = self.run_stats.by_role()
        self.learner_group.add_statistics(roles)
        return roles

    def snapshot(self) -> Checkpoint:
        progress = self.run_stats.to_json(self.clock.env_steps) | {
            "rounds": self.clock.version,
            "init_from": self._init_from,
            "resumed_at": self._resumed_at,
            "best": self.saver.best,
            "evaluation": self.evaluation,
            "target_reached": self.target_reached,
            "seen": sorted(self.seen),
            "alarms": self.alarms.to_json(),
            **self.learner_group.to_json(),
        }
        return Checkpoint(self.clock.env_steps, self.learner_group.saved_roles(), progress)

    def write_summary(self, status: str = "running", reason: str | None = None) -> None:
        summary: dict[str, Any] = {
            "status": status,
            "stop_reason": reason,
            "reached_target": self.target_reached is not None,
            "env_steps": self.clock.env_steps,
            **self.run_stats.summary(self.by_role()),
            "league": self.learner_group.write_league(),
            "lessons": self.learner_group.curriculum.numbers,
            "evaluation": self.evaluation,
            "best": self.saver.best,
            "weights_sha256": self.snapshot().weights_sha256 if self.whole else None,
            **provenance(self._plan, self._init_from, self._resumed_at, self.run_stats.restarts),
            "workload": self._plan.facts.to_json(),
            "alarms": self.alarms.raised,
        }
        write_json(self._run / SUMMARY, summary)

    def last_words(self, reason: str) -> None:
        """For another thread to call, if the process must end because an env has it stuck."""
        if self.whole:
            self.saver.save()
        self.write_summary("failed", reason)
