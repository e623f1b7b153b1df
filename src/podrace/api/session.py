"""One life of a run, from its first round to its summary."""

import signal
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from podrace.algorithms.setup import LearnerSetup, learner_class
from podrace.api.interrupts import Interrupts
from podrace.api.planning import Plan
from podrace.api.progress import Callback, Display, Progress
from podrace.api.rules import Saver
from podrace.api.tally import Tally
from podrace.config.values import Rule
from podrace.config.yaml_writer import to_data
from podrace.core.errors import NonFiniteError
from podrace.core.learner import Clock, Learner, LearnerState
from podrace.core.seeding import Streams
from podrace.core.spaces import RoleSpec
from podrace.core.spans import ledger, span, whole_span
from podrace.envs.workers.reaper import Reaper
from podrace.nets.model import Blueprint
from podrace.runs.checkpoints import Checkpoint, SavedRole
from podrace.runs.folder import write_summary
from podrace.runs.logs import Logs
from podrace.runtime.evaluation import play
from podrace.runtime.job import Job, instances, split_evenly
from podrace.runtime.lanes import Harvest
from podrace.runtime.placements import make_placement
from podrace.runtime.rounds import Rounds

_GRACE_AFTER_FAULT_S = 3.0


class Origin(NamedTuple):
    """What a session starts from."""

    started: float
    """On `perf_counter`."""
    checkpoint: Checkpoint | None = None
    resuming: bool = False
    """Whether the checkpoint gives everything, or only weights."""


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
        self._streams = Streams(config.seed, incarnation=len(self._resumed_at))
        self._placement = make_placement(plan.layout, self._job(), plan.source, reaper)
        self._rounds = Rounds(
            self._placement,
            self._make_learner,
            lag=config.rollout.lag,
            round_steps=plan.envs * config.rollout.length,
            clock=clock,
        )
        self._tally = Tally(config.stop.window, config.rollout.lag + 1, origin.started, saved)
        self._saver = Saver(run, config, self._snapshot, clock.env_steps, saved.get("best"))
        self._logs = Logs(run, config.metrics, clock.env_steps)
        self._evaluation: dict[str, float] | None = saved.get("evaluation")
        self._learned = bool(saved.get("learned"))
        self._seen: set[str] = set(saved.get("seen", ()))
        self._alarms: list[dict[str, str]] = []
        self._whole = False
        """Whether the learners and counters agree with each other, and so can be saved."""
        self._target_reached: str | None = None

    def run(self) -> None:
        try:
            self._write_summary("running", None)
            self._start()
            reason = None
            while reason is None:
                harvest = self._rounds.collect()
                with self._interrupts.held():
                    learned = self._learn(harvest)
                reason = self._after_round(harvest, learned)
        except KeyboardInterrupt as interrupt:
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
        return Job(
            groups, units, config.rollout.length, config.network, config.layout, self._streams
        )

    def _make_learner(self, role: str, spec: RoleSpec) -> Learner:
        config = self._config
        self._tally.board(role)
        blueprint = Blueprint(role, spec, config.network, config.seed)
        setup = LearnerSetup(
            blueprint, config.algorithm, self._plan.envs, config.rollout.length, self._streams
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
            self._whole = True
            self._placement.open()

    def _learn(self, harvest: Harvest) -> dict[str, Mapping[str, float]]:
        self._whole = False
        try:
            learned = self._rounds.learn(harvest.round)
        except NonFiniteError:
            self._whole = True
            raise
        with span("log"):
            self._learned |= any(learned.values())
            for role in self._rounds.learners:
                board = self._tally.board(role)
                if (episodes := harvest.round.episodes.get(role)) is not None:
                    where = self._rounds.clock.env_steps, self._tally.seconds
                    self._logs.episodes(role, episodes, board.episodes, *where)
                board.add(harvest.round)
        self._whole = True
        return learned

    def _after_round(
        self, harvest: Harvest, learned: Mapping[str, Mapping[str, float]]
    ) -> str | None:
        """Evaluate, report, save, and return the reason to stop, if there is one."""
        clock, stop = self._rounds.clock, self._config.stop
        evaluated = self._evaluate(clock.env_steps - harvest.round.env_steps)
        with span("log"):
            main = ledger().drain()
            times = self._tally.account(main, harvest.actors, clock.env_steps)
            metrics, unsettled = self._tally.statistics(clock, learned)
            metrics |= evaluated | times
            shares = self._tally.time_shares()
            progress = Progress(self._run, self._config_data, clock.env_steps, metrics, shares)
            for callback in self._callbacks:
                callback(progress)
            self._seen.update(metrics)
            threads = [main, *harvest.actors, *harvest.env_workers]
            self._logs.spans(clock.version, clock.env_steps, threads)
            self._logs.metrics(metrics)
            self._display.update(progress)

        settled = {name: value for name, value in metrics.items() if name not in unsettled}
        target = next((rule for rule in stop.targets if rule.holds(settled)), None)
        self._target_reached = target and str(target)
        with span("save"), self._interrupts.held():
            if self._saver.after_round(metrics, settled, progress._save):
                self._write_summary("running", None)
        rule = target or next((rule for rule in stop.budgets if rule.holds(settled)), None)
        return str(rule) if rule else "the callback" if progress._stop else None

    def _evaluate(self, previous_steps: int) -> dict[str, float]:
        settings, plan, env_steps = self._config.eval, self._plan, self._rounds.clock.env_steps
        every = settings.every_steps
        if not every or env_steps // every == previous_steps // every or not self._rounds.specs:
            return {}
        count = min(settings.envs, settings.episodes)
        width = count if plan.source.sized else plan.probe.width
        role = next(iter(self._rounds.specs))
        with whole_span("evaluate"), self._placement.separate_envs(instances(count, width)) as env:
            policies, version = self._placement.policies, self._rounds.version
            result = play(env, policies, version, role, settings, self._config.seed)
        if result is None:
            return {}
        self._evaluation = {"env_steps": env_steps, **result.statistics()}
        return {f"eval/{name}": value for name, value in result.statistics().items()}

    def _snapshot(self) -> Checkpoint:
        rounds = self._rounds
        roles = {
            role: SavedRole(rounds.specs[role], it.save()) for role, it in rounds.learners.items()
        }
        progress = self._tally.to_json(rounds.clock.env_steps) | {
            "rounds": rounds.clock.version,
            "resumed_at": self._resumed_at,
            "best": self._saver.best,
            "evaluation": self._evaluation,
            "target_reached": self._target_reached,
            "learned": self._learned,
            "seen": sorted(self._seen),
        }
        return Checkpoint(rounds.clock.env_steps, self._config_data["network"], roles, progress)

    def _end(self, status: str, reason: str) -> None:
        """Save first and close the envs second, as either may fail or be interrupted."""
        grace_s = (
            self._config.layout.step_timeout_s + 5 if status == "finished" else _GRACE_AFTER_FAULT_S
        )
        saved = None
        try:
            with self._interrupts.held():
                self._display.close()
                if status == "finished":
                    self._alarms += self._silent_failures()
                if self._whole:
                    saved = self._saver.save()
                self._logs.close()
                self._write_summary(status, reason)
        finally:
            complaints = self._placement.close(grace_s)
        if complaints and status == "finished":
            self._alarms += [{"kind": "close_failed", "message": text} for text in complaints]
            self._write_summary(status, reason)
        for alarm in self._alarms:
            self._display.note(f"Warning: {alarm['message']}")
        steps = f"{self._rounds.clock.env_steps:,} steps"
        if status == "finished":
            self._display.note(f"Finished after {steps} and {self._tally.seconds:.1f} s: {reason}.")
        if saved is not None:
            hint = "" if status == "finished" else f" Continue with: podrace resume {self._run}"
            self._display.note(f"Saved {saved}.{hint}")

    def _silent_failures(self) -> list[dict[str, str]]:
        """Name what would otherwise let a useless run pass for a finished one."""
        config, alarms = self._config, []
        if not self._learned:
            message = "the run ended before a learner had a full batch, so nothing was learned."
            alarms.append({"kind": "no_update", "message": message})
        rules = map(Rule.parse, (*config.stop.when, *config.checkpoint.when))
        asked = {f"info/{key}" for key in config.metrics.info_keys if key != "is_success"}
        for name in sorted(
            {"mean_return", *asked, *(rule.statistic for rule in rules)} - self._seen
        ):
            cause = (
                "no episode finished" if "mean_return" not in self._seen else "nothing reported it"
            )
            alarms.append(
                {"kind": "missing_statistic", "message": f"there was no {name}: {cause}."}
            )
        return alarms

    def _write_summary(self, status: str, reason: str | None) -> None:
        plan, probe = self._plan, self._plan.probe
        doubts = [
            *["the env draws from a global random generator"] * probe.uses_global_generator,
            *["the env does not repeat itself given the same seed"] * probe.ignores_seed,
            *(f"it was resumed at step {step}" for step in self._resumed_at),
        ]
        overlapped = self._config.rollout.lag > 0 and plan.layout.workers > 0
        summary: dict[str, Any] = {
            "status": status,
            "stop_reason": reason,
            "reached_target": self._target_reached is not None,
            "env_steps": self._rounds.clock.env_steps,
            **self._tally.summary(overlapped=overlapped),
            "evaluation": self._evaluation,
            "best": self._saver.best,
            "weights_sha256": self._snapshot().weights_sha256 if self._whole else None,
            "reproducible": not doubts,
            "not_reproducible_because": doubts,
            "layout": {**plan.layout._asdict(), "reason": plan.reason},
            "probe": {name: value for name, value in probe._asdict().items() if name != "roles"},
            "alarms": self._alarms,
        }
        write_summary(self._run, summary)
