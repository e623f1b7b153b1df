"""One life of a run, from its first round to its summary."""

import signal
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from podrace.config.yaml_writer import to_data
from podrace.core.errors import EnvStopped, HostLost, NonFiniteError, as_argument
from podrace.core.interrupts import Interrupts
from podrace.core.spans import Spans, by_thread, current_timer, span
from podrace.core.steps import Statistic
from podrace.core.transitions import Episodes
from podrace.evaluation.periodic import evaluate_during_training
from podrace.planning.plan import Plan
from podrace.report.explain import write_report
from podrace.rollout.placements import PlacementContext
from podrace.runs.logs import Logs
from podrace.training.display import Display
from podrace.training.faults import FaultLog
from podrace.training.hooks import RoundReport, RunHook
from podrace.training.placement import place
from podrace.training.progress import Callback, Progress
from podrace.training.provenance import silent_failures
from podrace.training.rules import EVERY_ROLE
from podrace.training.state import Origin, RunState
from podrace.workers.reaper import Reaper

_GRACE_AFTER_FAULT_S = 3.0


class _Learned(NamedTuple):
    """All that is kept of a round once its transitions have been let go."""

    previous_env_steps: int
    metrics: dict[str, float]
    roles: Mapping[str, Mapping[str, float]]
    """Each learner's metrics."""
    threads: list[Spans]
    episodes: Mapping[str, Episodes]
    statistics: Sequence[Statistic]


class TrainingLoop:
    def __init__(
        self,
        plan: Plan,
        origin: Origin,
        run: Path,
        callbacks: Sequence[Callback],
        display: Display,
        interrupts: Interrupts,
        reaper: Reaper,
        hook: RunHook | None,
    ) -> None:
        config = self._config = plan.config
        self._plan, self._origin, self._run = plan, origin, run
        self._callbacks, self._display, self._interrupts = callbacks, display, interrupts
        self._config_data, self._hook = to_data(config), hook

        state = self._state = RunState(plan, origin, run, display.note)
        self._learner_group, self._run_stats, self._alarms = (
            state.learner_group,
            state.run_stats,
            state.alarms,
        )
        self._rounds = state.learner_group.rounds
        self._faults = FaultLog(plan, run, state.run_stats, display.note)
        where = (
            plan.devices.actors,
            state.rollout_queue,
            reaper,
            state.last_words,
            self._faults.budget,
        )
        self._placement = place(plan, PlacementContext(plan.layout, state.job, plan.source, *where))
        self._logs = Logs(run, config.metrics, state.clock.env_steps)
        self._closing = False

    def run(self) -> None:
        try:
            self._run_and_end()
        finally:
            # A second signal can come before `_end` has begun. A lane that was left running would
            # replace its killed worker, and the process would wait for that one for ever.
            if not self._closing:
                self._placement.close(0.0)

    def _run_and_end(self) -> None:
        try:
            self._state.write_summary()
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

    def _start(self) -> None:
        with span("start"):
            self._learner_group.start(self._origin.checkpoint, resuming=self._origin.resuming)
            for role in self._learner_group.roles:
                self._run_stats.board(role)
            self._state.whole = True
            self._placement.open()

    def _learn_round(self) -> _Learned:
        (collected, actors, env_workers), queues = self._placement.collect()
        before = self._rounds.clock
        with span("log"):
            self._faults.hear(collected.restarts)
            self._alarms.watch(collected, before.env_steps)
        with self._interrupts.held():
            with span("learn"):
                self._learner_group.meet(collected.roles)  # A role that is refused changes nothing.
            self._state.whole = False
            try:
                learning = self._rounds.learn(collected)
            except (NonFiniteError, HostLost):
                self._state.whole = True
                raise
            with span("log"):
                where = self._rounds.clock.env_steps, self._run_stats.seconds
                earlier = {
                    role: self._run_stats.board(role).episodes for role in self._learner_group.roles
                }
                metrics = queues | self._run_stats.add(collected, before.version)
                metrics |= self._learner_group.curriculum.metrics()
                self._state.whole = True
                for role, episodes in collected.episodes.items():
                    self._logs.episodes(role, episodes, earlier[role], *where)
        while self._learner_group.curriculum.news:
            self._display.note(self._learner_group.curriculum.news.pop(0))
            self._alarms.forget()
        heard = collected.episodes, collected.statistics
        return _Learned(before.env_steps, metrics, learning, [*actors, *env_workers], *heard)

    def _after_round(self, learned: _Learned) -> str | None:
        """Evaluate, report, save, and return the reason to stop, if there is one."""
        clock, stop = self._rounds.clock, self._config.stop
        roles = self._state.by_role()
        for role, learning in learned.roles.items():
            roles[role].values.update({f"learn/{name}": value for name, value in learning.items()})
        statistics = self._run_stats.statistics(clock, roles)
        metrics = statistics.values
        metrics |= learned.metrics

        progress = Progress(self._run, self._config_data, clock.env_steps, metrics, {})
        progress._roles = list(roles) if self._run_stats.many_agents else []
        progress._budget = self._learner_group.budget(roles)
        stopped = self._learner_group.stop_roles(roles)
        try:
            if every := self._config.eval.every_steps:
                due = clock.env_steps // every > learned.previous_env_steps // every
                last = (
                    statistics.first_met(stop.targets + stop.budgets)
                    or self._learner_group.all_stopped
                )
                metrics |= self._evaluate() if due or last else {}
        finally:
            self._report(progress, learned)
        for role, rule in stopped.items() if not self._learner_group.all_stopped else ():
            self._display.note(f"Role {role!r} has reached {rule}, and plays on without learning.")
        with self._interrupts.held():
            known = list(self._alarms.raised)
            self._alarms.warn(self._learner_group.alarms())
            self._alarms.after_round(learned.roles, clock.env_steps)
            if self._alarms.raised != known:
                self._state.write_summary()

        target = statistics.first_met(stop.targets) or (
            self._learner_group.on_target and EVERY_ROLE
        )
        self._state.target_reached = str(target) if target else None
        settled = {name: v for name, v in metrics.items() if name not in statistics.unsettled}
        with span("save"), self._interrupts.held():
            news = RoundReport(metrics, learned.episodes, learned.statistics, self._state.snapshot)
            wanted = self._hook is not None and self._hook.after_round(news)
            if self._state.saver.after_round(metrics, settled, progress._save, due=wanted):
                self._learner_group.checkpointed()
                self._state.write_summary()
        reason = target or statistics.first_met(stop.budgets)
        reason = reason or (EVERY_ROLE if self._learner_group.all_stopped else None)
        return str(reason) if reason else "the callback" if progress._stop else None

    def _report(self, progress: Progress, learned: _Learned) -> None:
        threads = by_thread([current_timer().drain(), *learned.threads])
        progress.metrics |= self._run_stats.account(threads, progress.metrics)
        progress.time_shares, progress._profile = (
            self._state.profile.time_shares,
            self._state.profile,
        )
        progress._evaluation = self._state.evaluation
        try:
            for callback in self._callbacks:
                callback(progress)
        finally:
            self._state.seen.update(progress.metrics)
            self._logs.spans(self._rounds.clock.version, progress.env_steps, threads)
            self._logs.metrics(progress.metrics)
        self._display.update(progress)

    def _evaluate(self) -> dict[str, float]:
        result = evaluate_during_training(self._plan, self._placement, self._rounds.version)
        if result is None:
            return {}
        self._state.evaluation = {"env_steps": self._rounds.clock.env_steps, **result.statistics()}
        return {f"eval/{name}": value for name, value in result.statistics().items()}

    def _end(self, status: str, reason: str) -> None:
        """Save before all else, and let no step's failure skip the steps after it."""
        finished = status == "finished"
        grace_s = self._config.layout.step_timeout_s + 5 if finished else _GRACE_AFTER_FAULT_S

        def close_envs() -> None:
            self._closing = True
            complaints = self._placement.close(grace_s)
            if complaints and finished:
                self._alarms.warn(("close_failed", text) for text in complaints)
                self._state.write_summary(status, reason)

        unrated = self._learner_group.rate() if finished else None
        self._alarms.hold()
        if finished:
            self._alarms.warn(self._learner_group.alarms())
            self._alarms.warn(
                silent_failures(self._config, self._state.seen, self._rounds.learners)
            )
        with ExitStack() as afterwards:
            afterwards.callback(close_envs)
            afterwards.callback(self._display.close)
            afterwards.callback(self._close_hook)
            afterwards.callback(self._logs.close)
            afterwards.callback(self._state.write_summary, status, reason)
            with self._interrupts.held():
                saved = self._state.saver.save() if self._state.whole else None
                if saved is not None:
                    self._learner_group.checkpointed()

        self._alarms.release()
        if self._config.metrics.report and self._state.profile.rounds:
            self._write_report()
        if unrated:
            self._display.note(f"There are no ratings. {unrated}")
        if finished:
            steps, seconds = self._rounds.clock.env_steps, self._run_stats.seconds
            unit = "env steps" if self._run_stats.many_agents else "steps"
            self._display.note(f"Finished after {steps:,} {unit} and {seconds:.1f} s: {reason}.")
            if self._config.stop.targets and self._state.target_reached is None:
                missed = " or ".join(map(str, self._config.stop.targets))
                self._display.note(f"The target was not reached: {missed}.")
        if saved is not None:
            hint = "" if finished else f" Continue with: podrace resume {as_argument(self._run)}"
            self._display.note(f"Saved {saved}.{hint}")

    def _close_hook(self) -> None:
        if self._hook is not None:
            final = self._state.snapshot() if self._state.whole else None
            self._hook.close(final, self._run_stats.summary(self._state.by_role()))

    def _write_report(self) -> None:
        try:
            write_report(self._run)
        except Exception as error:  # The run itself is saved, and must not fail for this.
            self._display.note(f"Warning: there is no report. {error}")
