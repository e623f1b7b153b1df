"""The training loop: run a round, evaluate, report, check the alarms, save, and maybe stop."""

import signal
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Literal

from podrace.config.yaml_writer import to_data
from podrace.core.errors import EnvStopped, shell_quote
from podrace.core.interrupts import Interrupted, Interrupts
from podrace.core.spans import by_thread, current_timer, span
from podrace.planning.description import predicted_round_s
from podrace.planning.learner_changes import Change
from podrace.report.explain import write_report
from podrace.runs.logs import Logs
from podrace.training.alarms import silent_failures
from podrace.training.current_policies import CurrentPolicies
from podrace.training.deployment import deployment_warnings
from podrace.training.display import Display, RunStatus
from podrace.training.hooks import RoundReport, RunHook
from podrace.training.progress import Callback, CallbackRequests, Progress, run_callbacks
from podrace.training.round_runner import RoundResult
from podrace.training.state import RunState
from podrace.training.stats import RoundStatistics
from podrace.training.waiting import RoundTicker

_GRACE_AFTER_FAULT_S = 3.0
_Ending = Literal["finished", "interrupted", "failed", "running"]
"""The run is still "running" if only its learner has ended."""


class TrainingLoop:
    """Drives a run from its start, or from a resume, to its end.

    It knows the envs and the learners only through the state's `RoundRunner`.
    """

    def __init__(
        self,
        state: RunState,
        callbacks: Sequence[Callback],
        display: Display,
        hook: RunHook | None,
        interrupts: Interrupts,
    ) -> None:
        self._state = state
        self._runner = state.runner
        self._config = state.plan.config
        self._config_data = to_data(self._config)
        self._callbacks = callbacks
        self._policies = CurrentPolicies(self._config)
        self._display = display
        self._hook = hook
        self._interrupts = interrupts
        self._logs = Logs(state.run, self._config.metrics, self._runner.clock.env_steps)
        self._runner_closed = False
        self._ticker = RoundTicker(display.note, predicted_round_s(state.plan))

    def run(self) -> Change | None:
        """Train until a stop rule holds, or return the change of learner that is to come first.

        However the run ends, it is saved if it can be.
        """
        try:
            with closing(self._ticker):
                outcome = self._train()
        except KeyboardInterrupt as interrupt:
            self._interrupts.answered()
            number = interrupt.signal if isinstance(interrupt, Interrupted) else signal.SIGINT
            self._end("interrupted", signal.Signals(number).name)
            raise
        except EnvStopped as stopped:
            self._end("interrupted", str(stopped))
            raise
        except BaseException as error:
            self._end("failed", str(error).partition("\n")[0] or type(error).__name__)
            raise
        else:
            if isinstance(outcome, Change):
                self._state.watch.changes.append(outcome)
                self._save_and_close("running", None)
                return outcome
            self._end("finished", outcome)
            return None
        finally:
            # A second signal can come before `_end` has begun. A rollout thread that was left
            # running would replace its killed worker, and the process would never exit.
            if not self._runner_closed:
                self._runner.close(0.0)

    def _train(self) -> str | Change:
        """Run rounds, and return the reason for stopping, or a change of learner."""
        state = self._state
        state.write_summary()
        with span("start"):
            state.restore()
            self._runner.open()
        while True:
            self._ticker.begin_round(self._runner.clock.version + 1)
            result = self._run_round()
            with span("log"):
                statistics = state.round_statistics(result)
                finished_roles = state.stop_rules.finish_roles(statistics.by_role)
                is_last = bool(statistics.run.first_met(self._config.stop.budgets))
                try:
                    state.watch.measure(statistics.run, is_last_round=is_last)
                    if self._evaluation_is_due(result, statistics):
                        self._evaluate(statistics)
                finally:  # The round has been learned from, so it is logged in any case.
                    requests = self._report(result, statistics)
                self._announce_finished_roles(finished_roles)
                self._check_alarms(result)
                outcome = None if is_last or requests.stop else state.watch.review()
                state.target_reached = state.stop_rules.target_reached(statistics.run)
                state.watch.note_target(state.target_reached)
                self._save_if_due(result, statistics, keep=requests.save)
                if reason := state.stop_rules.reason_to_stop(statistics.run):
                    return reason
                if requests.stop:
                    return "the callback"
                if outcome:
                    return outcome

    def _run_round(self) -> RoundResult:
        """Run a round and count it. A signal cannot come between the update and the counting."""
        state = self._state
        with self._interrupts.held():
            result = self._runner.run_round()
            with span("log"):
                state.add_round(result)
                for role, episodes in result.episodes.items():
                    earlier = state.stats.episodes_of(role) - len(episodes)
                    self._logs.episodes(
                        role, episodes, earlier, self._runner.clock.env_steps, state.stats.seconds
                    )
        while state.curriculum.announcements:
            self._display.note(state.curriculum.announcements.pop(0))
            state.alarms.reset_baselines()
            state.watch.forget()
        return result

    def _evaluation_is_due(self, result: RoundResult, statistics: RoundStatistics) -> bool:
        """It is due every `eval.every_steps`, and after the last round."""
        every = self._config.eval.every_steps
        if not every:
            return False
        env_steps = self._runner.clock.env_steps
        passed_a_multiple = env_steps // every > (env_steps - result.env_steps) // every
        return passed_a_multiple or bool(self._state.stop_rules.reason_to_stop(statistics.run))

    def _evaluate(self, statistics: RoundStatistics) -> None:
        if (evaluation := self._runner.evaluate()) is not None:
            scores = evaluation.statistics()
            self._state.evaluation = {"env_steps": self._runner.clock.env_steps, **scores}
            statistics.metrics.update({f"eval/{name}": value for name, value in scores.items()})

    def _report(self, result: RoundResult, statistics: RoundStatistics) -> CallbackRequests:
        """Add the round's timing to its metrics, and pass them to callbacks, logs and display."""
        state, clock, metrics = self._state, self._runner.clock, statistics.metrics
        threads = by_thread([current_timer().drain(), *result.spans])
        metrics.update(state.stats.add_timing(threads, metrics))
        time_shares = state.profile.time_shares
        progress = Progress(state.run, self._config_data, clock.env_steps, metrics, time_shares)
        try:
            requests = CallbackRequests(save=False, stop=False)
            if self._callbacks:
                get_policy = self._policies.of(self._runner.learner_states())
                requests = run_callbacks(self._callbacks, progress, get_policy)
        finally:
            state.metric_names.update(metrics)
            self._logs.spans(clock.version, clock.env_steps, threads)
            self._logs.metrics(metrics)
        deployed = state.watch.scorer.latest if state.watch.scorer else None
        status = RunStatus(
            env_steps=clock.env_steps,
            metrics=metrics,
            time_shares=time_shares,
            stop=self._config.stop,
            roles=list(statistics.by_role) if state.stats.multi_agent else [],
            fixed_roles=state.plan.fixed_players.keys(),
            transition_budget=state.stop_rules.transition_budget(statistics.by_role),
            evaluation=state.evaluation,
            deployed_return=deployed.mean_return if deployed else None,
            profile=state.profile,
            learning=state.watch.verdict,
        )
        self._display.update(status)
        return requests

    def _announce_finished_roles(self, rules: dict[str, str]) -> None:
        if self._state.stop_rules.all_roles_finished:
            return  # The run ends, and its last message says why.
        for role, rule in rules.items():
            self._display.note(f"Role {role!r} has reached {rule}, and plays on without learning.")

    def _check_alarms(self, result: RoundResult) -> None:
        state = self._state
        with self._interrupts.held():
            raised_before = list(state.alarms.raised)
            state.alarms.warn(state.matchmaker.alarms())
            state.alarms.check(result.learner_metrics, self._runner.clock.env_steps)
            if state.alarms.raised != raised_before:
                state.write_summary()

    def _save_if_due(self, result: RoundResult, statistics: RoundStatistics, *, keep: bool) -> None:
        """If `keep`, also keep a checkpoint of this round, as a save rule does."""
        state = self._state
        report = RoundReport(
            metrics=statistics.metrics,
            episodes=result.episodes,
            statistics=result.env_statistics,
            snapshot=state.snapshot,
        )
        with span("save"), self._interrupts.held():
            hook_asked = self._hook is not None and self._hook.after_round(report)
            if state.saver.after_round(statistics.run, keep=keep, force_regular=hook_asked):
                state.after_checkpoint()
                state.write_summary()

    def _end(self, ending: _Ending, reason: str) -> None:
        """Save and close the run, and then tell the user how it went."""
        state, finished = self._state, ending == "finished"
        no_ratings_because = state.matchmaker.update_ratings() if finished else None
        with state.alarms.messages_postponed():  # They belong below the display's last frame.
            if finished:
                state.alarms.warn(state.matchmaker.alarms())
                learners = state.stop_rules.learning_roles
                state.alarms.warn(silent_failures(self._config, state.metric_names, learners))
                state.alarms.warn(deployment_warnings(state))
            checkpoint = self._save_and_close(ending, reason)

        if self._config.metrics.report and state.profile.rounds:
            self._write_report()
        if no_ratings_because:
            self._display.note(f"There are no ratings. {no_ratings_because}")
        if finished:
            self._announce_finish(reason)
        if checkpoint is not None:
            hint = "" if finished else f" Continue with: podrace resume {shell_quote(state.run)}"
            self._display.note(f"Saved {checkpoint}.{hint}")

    def _save_and_close(self, ending: _Ending, reason: str | None) -> Path | None:
        """Save first, and return the checkpoint. Each later step runs even if one before fails."""
        state = self._state
        with ExitStack() as afterwards:  # These run from the last to the first.
            afterwards.callback(self._close_runner, ending, reason)
            afterwards.callback(self._display.close)
            afterwards.callback(self._close_hook)
            afterwards.callback(self._logs.close)
            afterwards.callback(state.write_summary, ending, reason)
            with self._interrupts.held():
                if not state.can_save:
                    return None
                checkpoint = state.saver.save()
                state.after_checkpoint()
                return checkpoint

    def _close_hook(self) -> None:
        if self._hook is not None:
            state = self._state
            final = state.snapshot() if state.can_save else None
            self._hook.close(final, state.stats.summary(state.role_statistics()))

    def _close_runner(self, ending: _Ending, reason: str | None) -> None:
        self._runner_closed = True
        if ending in ("interrupted", "failed"):
            self._runner.close(_GRACE_AFTER_FAULT_S)
        elif problems := self._runner.close(self._config.layout.step_timeout_s + 5):
            self._state.alarms.warn(("close_failed", problem) for problem in problems)
            self._state.write_summary(ending, reason)

    def _write_report(self) -> None:
        try:
            write_report(self._state.run)
        except Exception as error:  # The run itself is saved, and must not fail for this.
            self._display.note(f"Warning: there is no report. {error}")

    def _announce_finish(self, reason: str) -> None:
        state, targets = self._state, self._config.stop.targets
        steps, seconds = self._runner.clock.env_steps, state.stats.seconds
        unit = "env steps" if state.stats.multi_agent else "steps"
        self._display.note(f"Finished after {steps:,} {unit} and {seconds:.1f} s: {reason}.")
        if targets and state.target_reached is None:
            self._display.note(f"The target was not reached: {' or '.join(map(str, targets))}.")
