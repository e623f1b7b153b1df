"""One life of a run, from its first round to its summary."""

import signal
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from podrace.api.alarms import Alarms
from podrace.api.assessment import assess
from podrace.api.companion import Companion, RoundNews
from podrace.api.ensemble import Ensemble
from podrace.api.explaining import write_report
from podrace.api.faults import Faults, allowance
from podrace.api.interrupts import Interrupts
from podrace.api.placing import Briefing, brief_followers, make_exchange, place
from podrace.api.planning import Plan
from podrace.api.progress import Callback, Display, Progress
from podrace.api.rules import EVERY_ROLE, Saver
from podrace.api.tally import Statistics, Tally
from podrace.api.verdict import provenance, silent_failures
from podrace.config.yaml_writer import to_data
from podrace.core.errors import EnvStopped, HostLost, NonFiniteError
from podrace.core.learner import Clock
from podrace.core.seeding import Streams
from podrace.core.spans import Spans, by_thread, ledger, span, whole_span
from podrace.core.steps import Statistic, configure
from podrace.core.transitions import Episodes
from podrace.diagnosis.profile import Profile
from podrace.envs.workers.reaper import Reaper
from podrace.runs.checkpoints import Checkpoint
from podrace.runs.folder import SUMMARY, write_json
from podrace.runs.logs import Logs
from podrace.runtime.evaluation import Court
from podrace.runtime.job import Job, instances, split_evenly
from podrace.runtime.placements import Site
from podrace.runtime.roster import Roster

_GRACE_AFTER_FAULT_S = 3.0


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


class _Learned(NamedTuple):
    """All that is kept of a round once its transitions have been let go."""

    previous_env_steps: int
    metrics: dict[str, float]
    roles: Mapping[str, Mapping[str, float]]
    """Each learner's metrics."""
    threads: list[Spans]
    episodes: Mapping[str, Episodes]
    statistics: Sequence[Statistic]


class Session:
    def __init__(
        self,
        plan: Plan,
        origin: Origin,
        run: Path,
        callbacks: Sequence[Callback],
        display: Display,
        interrupts: Interrupts,
        reaper: Reaper,
        companion: Companion | None,
    ) -> None:
        config = self._config = plan.config
        self._plan, self._origin, self._run = plan, origin, run
        self._callbacks, self._display, self._interrupts = callbacks, display, interrupts
        self._config_data, self._companion = to_data(config), companion

        saved = origin.checkpoint.progress if origin.checkpoint and origin.resuming else {}
        clock = Clock(saved.get("rounds", 0), saved.get("env_steps", 0), config.stop.last_step)
        self._resumed_at = [*saved["resumed_at"], clock.env_steps] if saved else []
        self._init_from = str(origin.init_from) if origin.init_from else saved.get("init_from")
        self._streams = Streams(config.seed, incarnation=len(self._resumed_at))
        exchange, job = make_exchange(plan, clock), self._job()
        brief_followers(Briefing(plan, job, clock, saved, origin.checkpoint, origin.resuming))
        self._profile, has_teams = (
            Profile(plan.facts),
            bool(plan.probe.teams) or config.env.is_unity,
        )
        self._tally = Tally(config.stop.window, self._profile, origin.started, saved, has_teams)
        self._faults = Faults(plan, run, self._tally, display.note)
        site = Site(
            plan.layout,
            job,
            plan.source,
            plan.devices.actors,
            exchange,
            reaper,
            self._last_words,
            self._faults.budget,
        )
        self._placement = place(plan, site)
        self._ensemble = Ensemble(plan, job, exchange, clock, run, saved)
        self._rounds = self._ensemble.rounds

        self._saver = Saver(run, config, self._snapshot, clock.env_steps, saved.get("best"))
        self._logs = Logs(run, config.metrics, clock.env_steps)
        self._evaluation: dict[str, float] | None = saved.get("evaluation")
        self._seen: set[str] = set(saved.get("seen", ()))
        self._alarms = Alarms(plan, job, self._saver.last_good, display.note, saved.get("alarms"))
        self._target_reached: str | None = None
        self._whole = False
        """Whether the learners and counters agree with each other, and so can be saved."""

    def run(self) -> None:
        try:
            self._write_summary("running", None)
            self._start()
            reason = None
            while reason is None:
                learned = self._learn_round()
                with span("log"):
                    reason = self._after_round(learned)
        except KeyboardInterrupt as interrupt:
            self._interrupts.answered()
            self._end(
                "interrupted", signal.Signals(getattr(interrupt, "signal", signal.SIGINT)).name
            )
            raise
        except EnvStopped as stopped:
            self._end("interrupted", str(stopped))
            raise
        except BaseException as error:
            self._end("failed", str(error).partition("\n")[0] or type(error).__name__)
            raise
        self._end("finished", reason)

    def _job(self) -> Job:
        plan, config = self._plan, self._config
        units = instances(plan.envs, 1 if plan.source.sized else plan.probe.width)
        groups = split_evenly(units, plan.groups)
        units = groups if plan.source.sized else units
        roster = Roster(config, plan.probe.roles, plan.probe.teams, plan.probe.group_sizes)
        settings = config.rollout, roster, config.layout
        return Job(groups, units, *settings, self._streams, allowance(plan))

    def _start(self) -> None:
        with span("start"):
            self._ensemble.start(self._origin.checkpoint, resuming=self._origin.resuming)
            for role in self._ensemble.roles:
                self._tally.board(role)
            self._whole = True
            self._placement.open()

    def _learn_round(self) -> _Learned:
        (collected, actors, env_workers), queues = self._placement.collect()
        before = self._rounds.clock
        with span("log"):
            self._faults.hear(collected.restarts)
            self._alarms.watch(collected, before.env_steps)
        with self._interrupts.held():
            with span("learn"):
                self._ensemble.meet(collected.roles)  # A role that is refused changes nothing.
            self._whole = False
            try:
                learning = self._rounds.learn(collected)
            except (NonFiniteError, HostLost):
                self._whole = True
                raise
            with span("log"):
                where = self._rounds.clock.env_steps, self._tally.seconds
                earlier = {role: self._tally.board(role).episodes for role in self._ensemble.roles}
                metrics = queues | self._tally.add(collected, before.version)
                metrics |= self._ensemble.curriculum.metrics()
                self._whole = True
                for role, episodes in collected.episodes.items():
                    self._logs.episodes(role, episodes, earlier[role], *where)
        while self._ensemble.curriculum.news:
            self._display.note(self._ensemble.curriculum.news.pop(0))
            self._alarms.forget()
        heard = collected.episodes, collected.statistics
        return _Learned(before.env_steps, metrics, learning, [*actors, *env_workers], *heard)

    def _after_round(self, learned: _Learned) -> str | None:
        """Evaluate, report, save, and return the reason to stop, if there is one."""
        clock, stop = self._rounds.clock, self._config.stop
        roles = self._by_role()
        for role, learning in learned.roles.items():
            roles[role].values.update({f"learn/{name}": value for name, value in learning.items()})
        statistics = self._tally.statistics(clock, roles)
        metrics = statistics.values
        metrics |= learned.metrics

        progress = Progress(self._run, self._config_data, clock.env_steps, metrics, {})
        progress._roles = list(roles) if self._tally.many_agents else []
        progress._budget = self._ensemble.budget(roles)
        stopped = self._ensemble.stop_roles(roles)
        try:
            if every := self._config.eval.every_steps:
                due = clock.env_steps // every > learned.previous_env_steps // every
                last = (
                    statistics.first_met(stop.targets + stop.budgets) or self._ensemble.all_stopped
                )
                metrics |= self._evaluate() if due or last else {}
        finally:
            self._report(progress, learned)
        for role, rule in stopped.items() if not self._ensemble.all_stopped else ():
            self._display.note(f"Role {role!r} has reached {rule}, and plays on without learning.")
        with self._interrupts.held():
            known = list(self._alarms.raised)
            self._alarms.warn(self._ensemble.alarms())
            self._alarms.after_round(learned.roles, clock.env_steps)
            if self._alarms.raised != known:
                self._write_summary("running", None)

        target = statistics.first_met(stop.targets) or (self._ensemble.on_target and EVERY_ROLE)
        self._target_reached = str(target) if target else None
        settled = {name: v for name, v in metrics.items() if name not in statistics.unsettled}
        with span("save"), self._interrupts.held():
            news = RoundNews(metrics, learned.episodes, learned.statistics, self._snapshot)
            wanted = self._companion is not None and self._companion.after_round(news)
            if self._saver.after_round(metrics, settled, progress._save, due=wanted):
                self._ensemble.checkpointed()
                self._write_summary("running", None)
        reason = target or statistics.first_met(stop.budgets)
        reason = reason or (EVERY_ROLE if self._ensemble.all_stopped else None)
        return str(reason) if reason else "the callback" if progress._stop else None

    def _by_role(self) -> dict[str, Statistics]:
        roles = self._tally.by_role()
        self._ensemble.add_statistics(roles)
        return roles

    def _report(self, progress: Progress, learned: _Learned) -> None:
        threads = by_thread([ledger().drain(), *learned.threads])
        progress.metrics |= self._tally.account(threads, progress.metrics)
        progress.time_shares, progress._profile = self._profile.time_shares, self._profile
        progress._evaluation = self._evaluation
        try:
            for callback in self._callbacks:
                callback(progress)
        finally:
            self._seen.update(progress.metrics)
            self._logs.spans(self._rounds.clock.version, progress.env_steps, threads)
            self._logs.metrics(progress.metrics)
        self._display.update(progress)

    def _evaluate(self) -> dict[str, float]:
        settings, plan = self._config.eval, self._plan
        count = 1 if self._config.env.is_unity else min(settings.envs, settings.episodes)
        width = count if plan.source.sized else plan.probe.width
        with whole_span("evaluate"), self._placement.separate_envs(instances(count, width)) as env:
            policies, weights = self._placement.policies, self._rounds.version.weights
            configure(env, self._rounds.version.lesson.samplers)
            court = Court(env, policies, settings, self._config.seed, plan.devices.actors[0])
            cast = plan.probe.teams, plan.fixed, plan.opponents
            result = assess(court, weights, *cast) if weights else None
        if result is None:
            return {}
        self._evaluation = {"env_steps": self._rounds.clock.env_steps, **result.statistics()}
        return {f"eval/{name}": value for name, value in result.statistics().items()}

    def _snapshot(self) -> Checkpoint:
        rounds = self._rounds
        progress = self._tally.to_json(rounds.clock.env_steps) | {
            "rounds": rounds.clock.version,
            "init_from": self._init_from,
            "resumed_at": self._resumed_at,
            "best": self._saver.best,
            "evaluation": self._evaluation,
            "target_reached": self._target_reached,
            "seen": sorted(self._seen),
            "alarms": self._alarms.to_json(),
            **self._ensemble.to_json(),
        }
        return Checkpoint(rounds.clock.env_steps, self._ensemble.saved_roles(), progress)

    def _end(self, status: str, reason: str) -> None:
        """Save before all else, and let no step's failure skip the steps after it."""
        finished = status == "finished"
        grace_s = self._config.layout.step_timeout_s + 5 if finished else _GRACE_AFTER_FAULT_S

        def close_envs() -> None:
            complaints = self._placement.close(grace_s)
            if complaints and finished:
                self._alarms.warn(("close_failed", text) for text in complaints)
                self._write_summary(status, reason)

        unrated = self._ensemble.rate() if finished else None
        self._alarms.hold()
        if finished:
            self._alarms.warn(self._ensemble.alarms())
            self._alarms.warn(silent_failures(self._config, self._seen, self._rounds.learners))
        with ExitStack() as afterwards:
            afterwards.callback(close_envs)
            afterwards.callback(self._display.close)
            afterwards.callback(self._close_companion)
            afterwards.callback(self._logs.close)
            afterwards.callback(self._write_summary, status, reason)
            with self._interrupts.held():
                saved = self._saver.save() if self._whole else None
                if saved is not None:
                    self._ensemble.checkpointed()

        self._alarms.release()
        if self._config.metrics.report and self._profile.rounds:
            self._write_report()
        if unrated:
            self._display.note(f"There are no ratings. {unrated}")
        if finished:
            steps, seconds = self._rounds.clock.env_steps, self._tally.seconds
            self._display.note(f"Finished after {steps:,} steps and {seconds:.1f} s: {reason}.")
            if self._config.stop.targets and self._target_reached is None:
                missed = " or ".join(map(str, self._config.stop.targets))
                self._display.note(f"The target was not reached: {missed}.")
        if saved is not None:
            hint = "" if finished else f" Continue with: podrace resume {self._run}"
            self._display.note(f"Saved {saved}.{hint}")

    def _close_companion(self) -> None:
        if self._companion is not None:
            final = self._snapshot() if self._whole else None
            self._companion.close(final, self._tally.summary(self._by_role()))

    def _write_report(self) -> None:
        try:
            write_report(self._run)
        except Exception as error:  # The run itself is saved, and must not fail for this.
            self._display.note(f"Warning: there is no report. {error}")

    def _last_words(self, reason: str) -> None:
        if self._whole:
            self._saver.save()
        self._write_summary("failed", reason)

    def _write_summary(self, status: str, reason: str | None) -> None:
        summary: Mapping[str, Any] = {
            "status": status,
            "stop_reason": reason,
            "reached_target": self._target_reached is not None,
            "env_steps": self._rounds.clock.env_steps,
            **self._tally.summary(self._by_role()),
            "league": self._ensemble.write_league(),
            "lessons": self._ensemble.curriculum.numbers,
            "evaluation": self._evaluation,
            "best": self._saver.best,
            "weights_sha256": self._snapshot().weights_sha256 if self._whole else None,
            **provenance(self._plan, self._init_from, self._resumed_at, self._tally.restarts),
            "workload": self._plan.facts.to_json(),
            "alarms": self._alarms.raised,
        }
        write_json(self._run / SUMMARY, summary)
