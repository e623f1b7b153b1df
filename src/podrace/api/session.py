"""One life of a run, from its first round to its summary."""

import signal
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from podrace.algorithms.setup import LearnerSetup, learner_class
from podrace.api.interrupts import Interrupts
from podrace.api.planning import Plan
from podrace.api.progress import Callback, Display, Progress
from podrace.api.rules import Saver
from podrace.api.tally import Tally
from podrace.api.verdict import provenance, silent_failures
from podrace.config.values import Rule
from podrace.config.yaml_writer import to_data
from podrace.core.errors import NonFiniteError
from podrace.core.learner import Clock, Learner, LearnerState
from podrace.core.seeding import Streams
from podrace.core.spaces import RoleSpec
from podrace.core.spans import Spans, ledger, span, whole_span
from podrace.envs.workers.reaper import Reaper
from podrace.nets.model import Blueprint
from podrace.runs.checkpoints import Checkpoint, SavedRole
from podrace.runs.folder import write_summary
from podrace.runs.logs import Logs
from podrace.runtime.evaluation import play
from podrace.runtime.exchange import Exchange
from podrace.runtime.job import Job, instances, split_evenly
from podrace.runtime.placements import PLACEMENTS, Site
from podrace.runtime.rounds import Rounds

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
    actors: list[Spans]
    env_workers: list[Spans]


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
    ) -> None:
        config = self._config = plan.config
        self._plan, self._origin, self._run = plan, origin, run
        self._callbacks, self._display, self._interrupts = callbacks, display, interrupts
        self._config_data = to_data(config)

        saved = origin.checkpoint.progress if origin.checkpoint and origin.resuming else {}
        clock = Clock(saved.get("rounds", 0), saved.get("env_steps", 0), config.stop.steps)
        self._resumed_at = [*saved["resumed_at"], clock.env_steps] if saved else []
        self._init_from = str(origin.init_from) if origin.init_from else saved.get("init_from")
        self._streams = Streams(config.seed, incarnation=len(self._resumed_at))
        round_steps = plan.envs * config.rollout.length
        rounds_left = -(-(clock.total_env_steps - clock.env_steps) // round_steps)
        exchange = Exchange(
            config.rollout, round_steps, range(clock.version, clock.version + rounds_left)
        )
        site = Site(
            plan.layout,
            self._job(),
            plan.source,
            plan.devices.actors,
            exchange,
            reaper,
            self._last_words,
        )
        self._placement = PLACEMENTS[plan.layout.placement](site)
        self._rounds = Rounds(exchange, self._make_learner, clock)

        self._tally = Tally(config.stop.window, config.rollout.most_lag + 1, origin.started, saved)
        self._saver = Saver(run, config, self._snapshot, clock.env_steps, saved.get("best"))
        self._logs = Logs(run, config.metrics, clock.env_steps)
        self._evaluation: dict[str, float] | None = saved.get("evaluation")
        self._seen: set[str] = set(saved.get("seen", ()))
        self._alarms = list(plan.warnings)
        self._target_reached: Rule | None = None
        self._whole = False
        """Whether the learners and counters agree with each other, and so can be saved."""

    def run(self) -> None:
        try:
            self._write_summary("running", None)
            self._start()
            while (reason := self._after_round(self._learn_round())) is None:
                pass
        except KeyboardInterrupt as interrupt:
            self._interrupts.answered()
            self._end(
                "interrupted", signal.Signals(getattr(interrupt, "signal", signal.SIGINT)).name
            )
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
        return Job(groups, units, config.rollout, config.network, config.layout, self._streams)

    def _make_learner(self, role: str, spec: RoleSpec) -> Learner:
        config, plan = self._config, self._plan
        self._tally.board(role)
        blueprint = Blueprint(role, spec, config.network, config.seed)
        sizes = plan.envs, config.rollout.length
        setup = LearnerSetup(
            blueprint,
            config.algorithm,
            *sizes,
            self._streams,
            plan.devices.learners,
            config.stop.steps,
        )
        return learner_class(config.algorithm)(setup)

    def _start(self) -> None:
        checkpoint = self._origin.checkpoint
        with span("start"):
            for role, (spec, state) in checkpoint.roles.items() if checkpoint else ():
                self._rounds.add_roles({role: spec})
                wanted = state if self._origin.resuming else LearnerState(state.weights, {})
                self._rounds.learners[role].restore(wanted)
            self._rounds.add_roles(self._plan.probe.roles)
            self._rounds.publish()
            self._whole = True
            self._placement.open()

    def _learn_round(self) -> _Learned:
        (collected, actors, env_workers), queues = self._placement.collect()
        before = self._rounds.clock
        with self._interrupts.held():
            self._whole = False
            try:
                learning = self._rounds.learn(collected)
            except NonFiniteError:
                self._whole = True
                raise
            with span("log"):
                where = self._rounds.clock.env_steps, self._tally.seconds
                earlier = {role: self._tally.board(role).episodes for role in collected.episodes}
                metrics = queues | self._tally.add(collected, before.version, learning)
                self._whole = True
                for role, episodes in collected.episodes.items():
                    self._logs.episodes(role, episodes, earlier[role], *where)
        return _Learned(before.env_steps, metrics, actors, env_workers)

    def _after_round(self, learned: _Learned) -> str | None:
        """Evaluate, report, save, and return the reason to stop, if there is one."""
        clock, stop = self._rounds.clock, self._config.stop
        metrics, unsettled = self._tally.statistics(clock)
        metrics |= learned.metrics

        def settled() -> dict[str, float]:
            return {name: value for name, value in metrics.items() if name not in unsettled}

        def first_met(rules: Sequence[Rule]) -> Rule | None:
            return next(
                (rule for rule in rules if rule.statistic not in unsettled and rule.holds(metrics)),
                None,
            )

        progress = Progress(self._run, self._config_data, clock.env_steps, metrics, {})
        try:
            if every := self._config.eval.every_steps:
                due = clock.env_steps // every > learned.previous_env_steps // every
                metrics |= self._evaluate() if due or first_met(stop.targets + stop.budgets) else {}
        finally:
            self._report(progress, learned)

        self._target_reached = first_met(stop.targets)
        with span("save"), self._interrupts.held():
            if self._saver.after_round(metrics, settled(), progress._save):
                self._write_summary("running", None)
        rule = self._target_reached or first_met(stop.budgets)
        return str(rule) if rule else "the callback" if progress._stop else None

    def _report(self, progress: Progress, learned: _Learned) -> None:
        with span("log"):
            main = ledger().drain()
            progress.metrics |= self._tally.account(main, learned.actors, progress.env_steps)
            progress.time_shares = self._tally.time_shares()
            progress._warm, progress._evaluation = self._tally.warm, self._evaluation
            try:
                for callback in self._callbacks:
                    callback(progress)
            finally:
                self._seen.update(progress.metrics)
                threads = [main, *learned.actors, *learned.env_workers]
                self._logs.spans(self._rounds.clock.version, progress.env_steps, threads)
                self._logs.metrics(progress.metrics)
            self._display.update(progress)

    def _evaluate(self) -> dict[str, float]:
        settings, plan = self._config.eval, self._plan
        count = min(settings.envs, settings.episodes)
        width = count if plan.source.sized else plan.probe.width
        role = next(iter(self._rounds.specs), "")
        with whole_span("evaluate"), self._placement.separate_envs(instances(count, width)) as env:
            player = self._placement.policies, self._rounds.version, role
            result = play(env, *player, settings, self._config.seed, plan.devices.actors[0])
        if result is None:
            return {}
        self._evaluation = {"env_steps": self._rounds.clock.env_steps, **result.statistics()}
        return {f"eval/{name}": value for name, value in result.statistics().items()}

    def _snapshot(self) -> Checkpoint:
        rounds = self._rounds
        roles = {
            role: SavedRole(rounds.specs[role], it.save()) for role, it in rounds.learners.items()
        }
        progress = self._tally.to_json(rounds.clock.env_steps) | {
            "rounds": rounds.clock.version,
            "init_from": self._init_from,
            "resumed_at": self._resumed_at,
            "best": self._saver.best,
            "evaluation": self._evaluation,
            "target_reached": self._target_reached and str(self._target_reached),
            "seen": sorted(self._seen),
        }
        return Checkpoint(rounds.clock.env_steps, self._config_data["network"], roles, progress)

    def _end(self, status: str, reason: str) -> None:
        """Save before all else, and let no step's failure skip the steps after it."""
        finished, known = status == "finished", len(self._alarms)
        grace_s = self._config.layout.step_timeout_s + 5 if finished else _GRACE_AFTER_FAULT_S

        def close_envs() -> None:
            complaints = self._placement.close(grace_s)
            if complaints and finished:
                self._alarms += [("close_failed", text) for text in complaints]
                self._write_summary(status, reason)

        self._alarms += silent_failures(self._config, self._seen) if finished else []
        with ExitStack() as afterwards:
            afterwards.callback(close_envs)
            afterwards.callback(self._display.close)
            afterwards.callback(self._logs.close)
            afterwards.callback(self._write_summary, status, reason)
            with self._interrupts.held():
                saved = self._saver.save() if self._whole else None

        for _, message in self._alarms[known:]:
            self._display.note(f"Warning: {message}")
        if finished:
            steps, seconds = self._rounds.clock.env_steps, self._tally.seconds
            self._display.note(f"Finished after {steps:,} steps and {seconds:.1f} s: {reason}.")
            if self._config.stop.targets and self._target_reached is None:
                missed = " or ".join(map(str, self._config.stop.targets))
                self._display.note(f"The target was not reached: {missed}.")
        if saved is not None:
            hint = "" if finished else f" Continue with: podrace resume {self._run}"
            self._display.note(f"Saved {saved}.{hint}")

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
            **self._tally.summary(overlapped=self._config.rollout.most_lag > 0),
            "evaluation": self._evaluation,
            "best": self._saver.best,
            "weights_sha256": self._snapshot().weights_sha256 if self._whole else None,
            **provenance(self._plan, self._init_from, self._resumed_at),
            "alarms": [{"kind": kind, "message": message} for kind, message in self._alarms],
        }
        write_summary(self._run, summary)
