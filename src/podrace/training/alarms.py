"""Tells the user of a run's alarms, keeps them for its summary, and stops it if they say so."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from podrace.core.errors import PodraceError
from podrace.core.transitions import Round
from podrace.diagnosis.alarms import EpisodeWatch, RoleWatch
from podrace.diagnosis.return_alarms import Alarm
from podrace.planning.plan import Plan
from podrace.rollout.job import RolloutJob, split_evenly


class Alarms:
    """A kind is raised once for each role. A resume keeps what was raised, and watches afresh."""

    def __init__(
        self,
        plan: Plan,
        job: RolloutJob,
        last_good: Callable[[int], Path | None],
        note: Callable[[str], None],
        saved: Mapping[str, Any] | None,
    ) -> None:
        self._plan, self._last_good, self._note = plan, last_good, note
        self._saved = saved or {"raised": [], "roles": {}}
        self.raised: list[dict[str, Any]] = [*self._saved["raised"]]
        self.raised += [{"kind": kind, "message": message} for kind, message in plan.warnings]
        self._told: set[tuple[str, str | None]] = set()
        self._held: list[str] | None = None
        self._found: list[tuple[str | None, Alarm]] = []

        placement, workers = plan.layout
        units = job.groups if placement == "local" else job.instance_envs
        alone = plan.machines.peers is None
        self._workers = split_evenly(units, workers) if workers and alone else []
        teams = plan.probe.teams.values()
        self._rivals = sum(bool(roles.keys() - plan.fixed.keys()) for roles in teams) > 1
        self._rivals |= plan.config.has_ghosts
        self._roles: dict[str, RoleWatch] = {}
        self._episodes = EpisodeWatch(plan.envs, plan.facts.first_step)

    def watch(self, collected: Round, env_steps: int) -> None:
        """Look at a round before it is learned from."""
        for role, spec in collected.roles.items():
            if role not in self._roles and role not in self._plan.fixed:
                setting = self._plan.envs, self._workers, self._rivals
                saved, algorithm = (
                    self._saved["roles"].get(role),
                    self._plan.config.algorithm_of(role),
                )
                replays = hasattr(algorithm, "replay_size")
                self._roles[role] = RoleWatch(spec, *setting, saved, replays=replays)
        for role, watch in self._roles.items():
            played = collected.transitions.get(role), collected.episodes.get(role)
            self._found += [(role, alarm) for alarm in watch.played(*played, env_steps)]
        if alarm := self._episodes.add(bool(collected.episodes), env_steps + collected.env_steps):
            self._found.append((None, alarm))

    def after_round(self, learning: Mapping[str, Mapping[str, float]], env_steps: int) -> None:
        for role, metrics in learning.items():
            alarms = self._roles[role].learned(metrics, env_steps) if metrics else ()
            self._found += [(role, alarm) for alarm in alarms]
        found, self._found, fatal = self._found, [], None
        for whose, alarm in found:
            response = getattr(self._plan.config.alarms, alarm.kind)
            if response != "off" and (alarm.kind, whose) not in self._told:
                message = self._raise(whose, alarm, env_steps)
                if response == "stop" and fatal is None:
                    fatal = f"The {alarm.kind} alarm stopped the run. {message}"
                else:
                    self._tell(message)
        if fatal:
            raise PodraceError(fatal)

    def forget(self) -> None:
        """The task has changed, so what came before is no measure of what follows."""
        for watch in self._roles.values():
            watch.forget()

    def warn(self, alarms: Iterable[tuple[str, str]]) -> None:
        """Add some that have only a kind and a message."""
        new = [(kind, message) for kind, message in alarms if (kind, None) not in self._told]
        for kind, message in new:
            self._told.add((kind, None))
            self.raised.append({"kind": kind, "message": message})
            self._tell(message)

    def hold(self) -> None:
        """Tell nothing until `release`."""
        self._held = []

    def release(self) -> None:
        held, self._held = self._held, None
        for message in held or ():
            self._tell(message)

    def to_json(self) -> dict[str, Any]:
        watches = {role: watch.to_json() for role, watch in self._roles.items()}
        lasting = [alarm for alarm in self.raised if "env_steps" in alarm]
        return {"raised": lasting, "roles": self._saved["roles"] | watches}

    def _raise(self, role: str | None, alarm: Alarm, env_steps: int) -> str:
        good = self._last_good(alarm.since) if alarm.since else None
        whose = f"Role {role!r}: " if role and len(self._roles) > 1 else ""
        where = f" The last good checkpoint is {good}." if good else ""
        entry = {
            "kind": alarm.kind,
            "message": f"{whose}{alarm.observation} {alarm.cause}{where}",
            "cause": alarm.cause,
            "role": role,
            "env_steps": env_steps,
            "checkpoint": good and f"{good.parent.name}/{good.name}",
        }
        self._told.add((alarm.kind, role))
        self.raised = [
            it for it in self.raised if (it["kind"], it.get("role")) != (alarm.kind, role)
        ]
        self.raised.append(entry)
        return str(entry["message"])

    def _tell(self, message: str) -> None:
        if self._held is None:
            self._note(f"Warning: {message}")
        else:
            self._held.append(message)
