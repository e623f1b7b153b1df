"""The state of a run between rounds, and its two stored forms: the checkpoint and the summary."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from podrace.config.yaml_writer import section_data
from podrace.core.interrupts import Interrupts
from podrace.core.learner import LearnerState
from podrace.core.matchups import FrozenPolicy
from podrace.core.seeding import RandomStreams
from podrace.diagnosis.profile import Profile
from podrace.envs.curriculum import Curriculum
from podrace.league.factory import make_matchmaker
from podrace.planning.plan import Plan
from podrace.rollout.job import RolloutJob, instance_ranges, split_evenly
from podrace.rollout.role_settings import RoleSettings
from podrace.runs.checkpoints import Checkpoint, SavedRole
from podrace.runs.folder import SUMMARY, write_json
from podrace.training.alarms import Alarms
from podrace.training.checkpointing import CheckpointSaver
from podrace.training.faults import FaultLog, restart_limit
from podrace.training.learning_watch import LearningWatch
from podrace.training.round_runner import RoundResult, RoundRunner, RunnerContext, StartingPoint
from podrace.training.stats import RoundStatistics, RunStats, Statistics
from podrace.training.stopping import StopRules
from podrace.workers.reaper import Reaper

_UNSTORED_PROBE_FIELDS = (
    "roles",
    "warnings",
    "agents_per_env",
    "goal_problem",
    "jax_traits",
    "code_grids",
)


class RunState:
    """Everything that lasts from one round to the next. It makes each part, and saves them all."""

    def __init__(
        self,
        plan: Plan,
        start: StartingPoint,
        run: Path,
        make_runner: Callable[[RunnerContext], RoundRunner],
        note: Callable[[str], None],
        interrupts: Interrupts,
        reaper: Reaper,
    ) -> None:
        config, saved = plan.config, start.progress
        env_steps = start.clock(config).env_steps
        self.plan = plan
        self.run = run
        self._resumed_at = [*saved["resumed_at"], env_steps] if saved else []
        self._init_from = str(start.init_from) if start.init_from else saved.get("init_from")
        job = _make_job(plan, RandomStreams(config.seed, resumes=len(self._resumed_at)))

        self.profile = Profile(plan.facts)
        has_teams = bool(plan.probe.teams) or plan.source.factory.many_matches
        self.stats = RunStats(config.stop.window, self.profile, start.started_at, saved, has_teams)
        self.matchmaker = make_matchmaker(
            config,
            teams=plan.probe.teams,
            role_teams=plan.probe.seats,
            fixed=plan.fixed_players,
            groups=job.groups,
            streams=job.streams,
            run=run,
            saved=saved,
        )
        self.curriculum = Curriculum(config, plan.lead_role, saved.get("lessons"))
        self.saver = CheckpointSaver(
            run, config, self.deferred_snapshot, env_steps, saved.get("best")
        )
        self.alarms = Alarms(plan, job, self.saver.last_good, note, saved.get("alarms"))
        faults = FaultLog(plan, run, self.stats, note)
        context = RunnerContext(
            plan=plan,
            job=job,
            start=start,
            run=run,
            matchmaker=self.matchmaker,
            lessons=self.curriculum,
            restart_budget=faults.budget,
            on_restarts=faults.record_restarts,
            on_hang=self._save_before_forced_exit,
            interrupts=interrupts,
            reaper=reaper,
        )
        self.runner = make_runner(context)
        self.watch = LearningWatch(plan, self.runner, saved)
        self.stop_rules = StopRules(plan, self.runner, self.watch, saved)

        self.evaluation: dict[str, float] | None = saved.get("evaluation")
        """The scores of the latest evaluation."""
        self.metric_names: set[str] = set(saved.get("seen", ()))
        """The name of every metric so far."""
        self.target_reached: str | None = None
        self._counted_version: int | None = None
        """The runner's version when the statistics last caught up with it."""

    @property
    def can_save(self) -> bool:
        """Whether the learners and the statistics are at the same round, and none is mid-update."""
        return self.runner.can_save and self._counted_version == self.runner.clock.version

    def restore(self) -> None:
        """Have the runner make its learners. From then on the run can be saved."""
        self.runner.restore()
        self.stats.add_roles(self.runner.roles)
        self._counted_version = self.runner.clock.version

    def add_round(self, result: RoundResult) -> None:
        """Count a round that the runner has just learned from."""
        clock = self.runner.clock
        self.stats.add_roles(self.runner.roles)
        self.stats.add_round(result)
        self.watch.add_round(result)
        self.stop_rules.add_active_roles(result.new_roles)
        self._counted_version = clock.version
        self.alarms.add_round(result, clock.env_steps - result.env_steps)

    def role_statistics(self) -> dict[str, Statistics]:
        by_role = self.stats.role_statistics()
        for role, values in self.matchmaker.role_statistics().items():
            if role in by_role:
                by_role[role].values.update(values)
        for role in self.stop_rules.finished_roles.keys() & by_role.keys():
            by_role[role].values["stopped"] = 1
        return by_role

    def round_statistics(self, result: RoundResult) -> RoundStatistics:
        """Return the statistics of the round that was added last."""
        by_role = self.role_statistics()
        for role, metrics in result.learner_metrics.items():
            by_role[role].values.update({f"learn/{name}": value for name, value in metrics.items()})
        run = self.stats.run_statistics(self.runner.clock, by_role, result)
        run.values.update(self.curriculum.metrics())
        return RoundStatistics(run, by_role)

    def snapshot(self) -> Checkpoint:
        return self.deferred_snapshot()()

    def deferred_snapshot(self) -> Callable[[], Checkpoint]:
        """Return a function that gives this moment's checkpoint. Only it fetches the weights."""
        clock, roles = self.runner.clock, self.plan.config.roles
        progress = self.stats.to_json(clock.env_steps) | {
            "rounds": clock.version,
            "init_from": self._init_from,
            "resumed_at": self._resumed_at,
            "best": self.saver.best,
            "evaluation": self.evaluation,
            "target_reached": self.target_reached,
            "seen": sorted(self.metric_names),
            "alarms": self.alarms.to_json(),
            "fixed": {name: section_data(role.fixed) for name, role in roles.items() if role.fixed},
            "resting": dict(self.stop_rules.finished_roles),
            "all_stopped": self.stop_rules.all_roles_finished,
            **self.matchmaker.checkpoint_entries(),
            "lessons": self.curriculum.to_json(),
            "learning": self.watch.to_json(),
        }
        frozen = {
            role: SavedRole(
                player.spec, LearnerState(player.weights, {}), section_data(player.network)
            )
            for role, player in self.plan.fixed_players.items()
            if isinstance(player, FrozenPolicy)
        }
        learner_states = self.runner.learner_states()
        return lambda: Checkpoint(clock.env_steps, learner_states() | frozen, progress)

    def after_checkpoint(self) -> None:
        """Bring the files beside the checkpoints into line with the newest regular checkpoint."""
        self.matchmaker.prune_snapshots()
        self.runner.save_replay_buffers()

    def write_summary(self, status: str = "running", reason: str | None = None) -> None:
        plan, doubts = self.plan, self._reasons_not_reproducible()
        summary: dict[str, Any] = {
            "status": status,
            "stop_reason": reason,
            "reached_target": self.target_reached is not None,
            "learning": self.watch.summary(),
            "env_steps": self.runner.clock.env_steps,
            **self.stats.summary(self.role_statistics()),
            "league": self.matchmaker.write_results(),
            "lessons": self.curriculum.numbers,
            "evaluation": self.evaluation,
            "best": self.saver.best,
            "weights_sha256": self.snapshot().weights_sha256 if self.can_save else None,
            "init_from": self._init_from,
            "reproducible": not doubts,
            "not_reproducible_because": doubts,
            "layout": {
                **plan.layout._asdict(),
                "reason": plan.layout_reason,
                "on_device": plan.facts.on_device,
                "devices": plan.devices.names(),
                **plan.config.layout.model_dump(include={"cluster", "learners"}),
            },
            "probe": {
                name: value
                for name, value in plan.probe._asdict().items()
                if name not in _UNSTORED_PROBE_FIELDS
            },
            "workload": plan.facts.to_json(),
            "alarms": self.alarms.raised,
        }
        write_json(self.run / SUMMARY, summary)

    def _reasons_not_reproducible(self) -> list[str]:
        """Return each reason why the config alone might not give the same weights again."""
        plan = self.plan
        probe, rollout = plan.probe, plan.config.rollout
        devices = (*plan.devices.actors, *plan.devices.learners)
        on_gpu = any(device.platform == "gpu" for device in devices)
        gpu_varies = on_gpu and "xla_gpu_deterministic_ops" not in os.environ.get("XLA_FLAGS", "")
        applies = {
            "GPU kernels vary without XLA_FLAGS=--xla_gpu_deterministic_ops=true": gpu_varies,
            "rollout.weights_timeout_s is set": rollout.weights_timeout_s is not None,
            "rollout.first_ready is on": rollout.first_ready,
            "the env draws from a global random generator": probe.uses_global_generator,
            "the env does not repeat itself given the same seed": probe.ignores_seed,
            "the env is a program of its own": plan.source.factory.outside,
            "an env was restarted": self.stats.restarts > 0,
            f"its first weights came from {self._init_from}": self._init_from is not None,
        }
        reasons = [reason for reason, holds in applies.items() if holds]
        changed_at = [change.env_steps for change in self.watch.changes]
        resumed_at = [step for step in self._resumed_at if step not in changed_at]
        return reasons + [f"it was resumed at step {step}" for step in resumed_at]

    def _save_before_forced_exit(self, reason: str) -> None:
        """Save what can be saved. Another thread calls this when an env has the main one stuck."""
        if self.can_save:
            self.saver.save()
        self.write_summary("failed", reason)


def _make_job(plan: Plan, streams: RandomStreams) -> RolloutJob:
    config, probe, sized = plan.config, plan.probe, plan.source.sized
    instance_envs = instance_ranges(plan.envs, 1 if sized else probe.width)
    groups = split_evenly(instance_envs, plan.groups)
    acts_on_host = plan.devices.actors_on_cpu and plan.layout.placement != "compiled"
    kernels = plan.kernels if acts_on_host else None
    return RolloutJob(
        groups=groups,
        instance_envs=groups if sized else instance_envs,
        rollout=config.rollout,
        role_settings=RoleSettings(config, probe.roles, probe.teams, probe.group_sizes, kernels),
        layout=config.layout,
        streams=streams,
        restart_limit=restart_limit(config),
    )
