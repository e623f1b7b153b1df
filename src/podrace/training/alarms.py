"""Shows a run's alarms, keeps them for its summary, and stops the run if the settings say so."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from podrace.config.algorithms import traits_of
from podrace.config.schema import Config
from podrace.config.values import Rule
from podrace.core.errors import PodraceError
from podrace.core.spaces import RoleSpec
from podrace.core.transitions import Outlier
from podrace.diagnosis.alarms import NoEpisodesDetector, RoleMonitor
from podrace.diagnosis.return_alarms import Alarm
from podrace.planning.plan import Plan
from podrace.rollout.job import RolloutJob, split_evenly
from podrace.training.round_runner import RoundResult
from podrace.training.rules import DEPLOYED_RETURN, best_statistic


class Alarms:
    """A run's alarms. Each kind is raised at most once for each role.

    After a resume, the alarms that were raised stay in the summary, and each can be raised again.
    """

    def __init__(
        self,
        plan: Plan,
        job: RolloutJob,
        last_good_checkpoint: Callable[[int], Path | None],
        note: Callable[[str], None],
        saved: Mapping[str, Any] | None,
    ) -> None:
        saved = saved or {"raised": [], "roles": {}}
        self._plan = plan
        self._last_good_checkpoint = last_good_checkpoint
        self._note = note
        self.raised: list[dict[str, Any]] = list(saved["raised"])
        """The entries for the summary."""
        self.raised += [{"kind": kind, "message": message} for kind, message in plan.warnings]
        self._reported: set[tuple[str, str | None]] = set()
        """The kind and the role of each alarm since the start or the resume."""
        self._pending: list[tuple[str | None, Alarm]] = []
        self._postponed_messages: list[str] | None = None

        self._worker_envs = _envs_of_each_worker(plan, job)
        self._has_learning_opponents = _has_learning_opponents(plan)
        self._saved_watches: dict[str, Any] = saved["roles"]
        self._role_watches: dict[str, RoleMonitor] = {}
        self._episode_watch = NoEpisodesDetector(plan.envs, plan.facts.first_step)

    def add_round(self, result: RoundResult, env_steps_before: int) -> None:
        """Look at what was played in a round. Any alarm waits for `check`."""
        for role, spec in result.new_roles.items():
            if role not in self._role_watches and role not in self._plan.fixed_players:
                self._role_watches[role] = self._make_watch(role, spec)
        for role, watch in self._role_watches.items():
            if experience := result.experience.get(role):
                watch.add_transitions(
                    experience.transitions, experience.reward_range, experience.action_sample
                )
            if episodes := result.episodes.get(role):
                alarms = watch.add_episodes(episodes, env_steps_before)
                self._pending += [(role, alarm) for alarm in alarms]
        for role, outliers in result.outliers.items():
            self._pending += [(role, _outlier_alarm(outlier)) for outlier in outliers]
        env_steps = env_steps_before + result.env_steps
        if alarm := self._episode_watch.add(bool(result.episodes), env_steps):
            self._pending.append((None, alarm))

    def check(self, learner_metrics: Mapping[str, Mapping[str, float]], env_steps: int) -> None:
        """Look at the learners' metrics, and report all the round's alarms.

        Raises PodraceError if one of them is set to stop the run.
        """
        for role, metrics in learner_metrics.items():
            if metrics:
                alarms = self._role_watches[role].learned(metrics, env_steps)
                self._pending += [(role, alarm) for alarm in alarms]
        pending, self._pending = self._pending, []
        stop_message = None
        for whose, alarm in pending:
            response = getattr(self._plan.config.alarms, alarm.kind)
            if response == "off" or (alarm.kind, whose) in self._reported:
                continue
            message = self._record(whose, alarm, env_steps)
            if response == "stop" and stop_message is None:
                stop_message = f"The {alarm.kind} alarm stopped the run. {message}"
            else:
                self._show(message)
        if stop_message:
            raise PodraceError(stop_message)

    def reset_baselines(self) -> None:
        """Forget the earlier returns, because the task has changed."""
        for watch in self._role_watches.values():
            watch.forget()

    def warn(self, warnings: Iterable[tuple[str, str]]) -> None:
        """Report alarms that have only a kind and a message, unless that kind has been reported."""
        new = [(kind, message) for kind, message in warnings if (kind, None) not in self._reported]
        for kind, message in new:
            self._reported.add((kind, None))
            self.raised.append({"kind": kind, "message": message})
            self._show(message)

    @contextmanager
    def messages_postponed(self) -> Iterator[None]:
        """Show the block's alarms only after it. If it raises, they are not shown."""
        self._postponed_messages = []
        yield
        messages, self._postponed_messages = self._postponed_messages, None
        for message in messages:
            self._show(message)

    def to_json(self) -> dict[str, Any]:
        """Only the alarms about learning are saved. A resume finds the plain warnings again."""
        watches = {role: watch.to_json() for role, watch in self._role_watches.items()}
        about_learning = [entry for entry in self.raised if "env_steps" in entry]
        return {"raised": about_learning, "roles": self._saved_watches | watches}

    def _make_watch(self, role: str, spec: RoleSpec) -> RoleMonitor:
        return RoleMonitor(
            spec,
            self._plan.envs,
            self._worker_envs,
            self._has_learning_opponents,
            self._saved_watches.get(role),
            traits=traits_of(self._plan.config.algorithm_of(role)),
        )

    def _record(self, role: str | None, alarm: Alarm, env_steps: int) -> str:
        """Put the alarm in the summary, in place of one from before a resume. Returns its text."""
        good = self._last_good_checkpoint(alarm.since) if alarm.since else None
        message = f"{alarm.observation} {alarm.cause}"
        if role and len(self._role_watches) > 1:
            message = f"Role {role!r}: {message}"
        if good:
            message += f" The last good checkpoint is {good}."
        key = alarm.kind, role
        self._reported.add(key)
        self.raised = [entry for entry in self.raised if (entry["kind"], entry.get("role")) != key]
        self.raised.append(
            {
                "kind": alarm.kind,
                "message": message,
                "cause": alarm.cause,
                "role": role,
                "env_steps": env_steps,
                "checkpoint": f"{good.parent.name}/{good.name}" if good else None,
            }
        )
        return message

    def _show(self, message: str) -> None:
        if self._postponed_messages is None:
            self._note(f"Warning: {message}")
        else:
            self._postponed_messages.append(message)


def silent_failures(
    config: Config, metric_names: Collection[str], learning_roles: Collection[str]
) -> list[tuple[str, str]]:
    """Return a kind and a message for each sign that a finished run did less than was asked.

    `metric_names` are those of every metric that the run ever logged.
    """
    warnings = []
    if not any("learn/" in name for name in metric_names):
        message = "The run ended before a learner had a full batch, so nothing was learned."
        warnings.append(("no_update", message))
    elif len(learning_roles) > 1:
        advice = "Train for longer, shorten the other turns, or lower its algorithm.batch_size."
        for role in learning_roles:
            if not any(name.startswith(f"roles/{role}/learn/") for name in metric_names):
                warnings.append(("no_update", f"Role {role!r} never had a full batch. {advice}"))

    for role, settings in config.roles.items():
        if role not in learning_roles and not settings.fixed:
            warnings.append(("absent_role", f"No agent of {role!r} ever appeared."))

    rules = map(Rule.parse, (*config.stop.when, *config.checkpoint.when))
    expected = {"mean_return", best_statistic(config)} - {DEPLOYED_RETURN}
    expected |= {rule.statistic for rule in rules}
    expected |= {f"info/{key}" for key in config.metrics.info_keys if key != "is_success"}
    cause = "nothing reported it" if "mean_return" in metric_names else "no episode finished"
    for name in sorted(expected.difference(metric_names)):
        warnings.append(("missing_statistic", f"There was no {name}: {cause}."))
    return warnings


def _outlier_alarm(outlier: Outlier) -> Alarm:
    when = f"step {outlier.tick:,}" if outlier.tick else "the reset"
    seen = f"In {when} of env {outlier.env}, {outlier.name} was {outlier.value:.4g}"
    if outlier.usual is None:
        return Alarm(
            "outlying_reward",
            f"{seen}, hundreds of times any other.",
            "It counts in full, in the returns too, but not in the critic's scale unless such "
            "rewards recur. If it is a fault, mend the env or set algorithm.clip_rewards.",
        )
    low, high = outlier.usual
    return Alarm(
        "outlying_observation",
        f"{seen}, and it is usually from {low:.4g} to {high:.4g}.",
        "Such values are clipped unless they last, so that they cannot spoil the normaliser. If "
        "it is a fault, mend the env.",
    )


def _envs_of_each_worker(plan: Plan, job: RolloutJob) -> list[range]:
    """It is empty if there are no workers, or if they are spread over several learner hosts."""
    if not plan.layout.workers or plan.machines.peers is not None:
        return []
    units = job.groups if plan.layout.placement == "local" else job.instance_envs
    return split_evenly(units, plan.layout.workers)


def _has_learning_opponents(plan: Plan) -> bool:
    learning_teams = [
        roles for roles in plan.probe.teams.values() if roles.keys() - plan.fixed_players.keys()
    ]
    return len(learning_teams) > 1 or plan.config.has_ghosts
