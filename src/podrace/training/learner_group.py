"""A run's roles: their learners, their fixed players, and the league that they play in."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from podrace.algorithms.across_hosts import MultiHostMesh
from podrace.algorithms.setup import LearnerSetup, learner_class
from podrace.config.values import Rule
from podrace.config.yaml_writer import section_data
from podrace.core.errors import InputError
from podrace.core.learner import Clock, Learner, LearnerState, Replaying
from podrace.core.matchups import FrozenPolicy
from podrace.core.spaces import RoleSpec
from podrace.core.steps import SOLE_ROLE
from podrace.distributed.machines import batch_size
from podrace.envs.curriculum import Curriculum
from podrace.league import reporting
from podrace.league.ghosts import Ghosts
from podrace.league.matchmaking import League, OneTeam
from podrace.nets.model import ModelSpec
from podrace.planning.plan import Plan
from podrace.planning.role_checks import refuse_unlisted
from podrace.rollout.job import RolloutJob
from podrace.rollout.rollout_queue import RolloutQueue
from podrace.runs import folder, replays
from podrace.runs.checkpoints import Checkpoint, SavedRole
from podrace.training.rounds import Rounds
from podrace.training.rules import still_resting
from podrace.training.stats import Statistics


class LearnerGroup:
    def __init__(
        self,
        plan: Plan,
        job: RolloutJob,
        rollout_queue: RolloutQueue,
        clock: Clock,
        run: Path,
        saved: Mapping[str, Any],
    ) -> None:
        self._plan, self._config, self._job, self._run = plan, plan.config, job, run
        self._league: League | None = None
        place = job.groups, job.streams, run
        if len(teams := plan.probe.teams) > 1:
            self._league = League(plan.config, teams, plan.fixed, *place, saved.get("league"))
        self._ghosts: Ghosts | None = None
        if plan.config.has_ghosts:
            self._ghosts = Ghosts(
                plan.config, plan.probe.seats, plan.fixed, *place, saved.get("ghosts")
            )
        matchmaker = self._league or self._ghosts or OneTeam(plan.fixed)
        lead = next((role for role in plan.probe.roles if role not in plan.fixed), SOLE_ROLE)
        self.curriculum = Curriculum(plan.config, lead, saved.get("lessons"))
        self.rounds = Rounds(rollout_queue, self._make_learner, matchmaker, self.curriculum, clock)
        self._resting = still_resting(plan.config, saved)
        self.rounds.resting.update(self._resting)
        scores = saved.get("scores", {}).items()
        self._met = {*plan.probe.roles, *(role for role, it in scores if it["transitions"])}
        """The roles that the env has shown. Saved weights may bring others, which never finish."""

    @property
    def roles(self) -> list[str]:
        """Those that learn come first."""
        return [*dict.fromkeys([*self.rounds.learners, *self.rounds.specs])]

    @property
    def _replaying(self) -> dict[str, Replaying]:
        return {role: it for role, it in self.rounds.learners.items() if isinstance(it, Replaying)}

    def start(self, checkpoint: Checkpoint | None, *, resuming: bool) -> None:
        saved = {**(checkpoint.roles if checkpoint else {}), **self._plan.starts}
        for role, (spec, state, _) in saved.items():
            if self._config.only_listed_roles and role not in self._config.roles:
                continue
            absent = self._plan.probe.teams and role not in self._plan.probe.roles and not resuming
            if role not in self._plan.fixed and not absent:
                self.rounds.add_roles({role: spec})
                wanted = state if resuming else LearnerState(state.weights, {})
                self.rounds.learners[role].restore(wanted)
        self.rounds.add_roles(self._plan.probe.roles)
        if resuming and self._replaying:
            with replays.opened(self._run) as stored:
                for role in stored.keys() & self._replaying.keys():
                    self._replaying[role].restore_replay(stored[role])
        self.rounds.publish()

    def meet(self, specs: Mapping[str, RoleSpec]) -> None:
        self.rounds.add_roles(specs)
        self._met.update(specs)

    def add_statistics(self, roles: Mapping[str, Statistics]) -> None:
        rows = self._ghosts.role_statistics() if self._ghosts else {}
        for role, row in (
            reporting.role_statistics(self._league) if self._league else rows
        ).items():
            if role in roles:
                roles[role].values.update(row)
        for role in self._resting.keys() & roles.keys():
            roles[role].values["stopped"] = 1

    def stop_roles(self, roles: Mapping[str, Statistics]) -> dict[str, str]:
        """Rest each role that meets a rule of its own, and return those rules."""
        met = {
            role: str(rule)
            for role in self.rounds.learners
            if role not in self._resting
            and (rule := roles[role].first_met(map(Rule.parse, self._config.stop_rules_of(role))))
        }
        self._resting |= met
        self.rounds.resting.update(met)
        return met

    @property
    def all_stopped(self) -> bool:
        return bool(self._resting) and self._resting.keys() >= self._met & {*self.rounds.learners}

    @property
    def on_target(self) -> bool:
        """Whether every role has stopped at a rule of its own, and none at its budget."""
        own = (rule in self._config.role(role).stop for role, rule in self._resting.items())
        return self.all_stopped and all(own)

    def budget(self, roles: Mapping[str, Statistics]) -> tuple[int, int] | None:
        """If every learner has `max_transitions`, return how many are taken, and of how many."""
        limits = {
            it: self._config.algorithm_of(it).max_transitions or 0
            for it in self._met & {*self.rounds.learners}
        }
        taken = (min(most, int(roles[role].values["transitions"])) for role, most in limits.items())
        return (sum(taken), sum(limits.values())) if limits and all(limits.values()) else None

    def alarms(self) -> list[tuple[str, str]]:
        if self._ghosts:
            return self._ghosts.alarms()
        return reporting.alarms(self._league) if self._league else []

    def rate(self) -> str | None:
        """Bring the ratings up to date. If there can be none, return the reason."""
        if self._league is None:
            return None
        self._league.standings.refit()
        return self._league.standings.note

    def saved_roles(self) -> dict[str, SavedRole]:
        saved = {
            role: SavedRole(
                self.rounds.specs[role], it.save(), section_data(self._config.network_of(role))
            )
            for role, it in self.rounds.learners.items()
        }
        return saved | {
            role: SavedRole(it.spec, LearnerState(it.weights, {}), section_data(it.network))
            for role, it in self._plan.fixed.items()
            if isinstance(it, FrozenPolicy)
        }

    def to_json(self) -> dict[str, Any]:
        fixed = {name: role.fixed for name, role in self._config.roles.items()}
        return {
            "fixed": {name: section_data(choice) for name, choice in fixed.items() if choice},
            "resting": dict(self._resting),
            "league": self._league and self._league.to_json(),
            "all_stopped": self.all_stopped,
            "ghosts": self._ghosts and self._ghosts.to_json(),
            "lessons": self.curriculum.to_json(),
        }

    def checkpointed(self) -> None:
        if self._league:
            self._league.pool.prune(self._league.bench.loaded)
        if self._ghosts:
            self._ghosts.checkpointed()
        if kept := {role: held for role, it in self._replaying.items() if (held := it.replay())}:
            replays.write(self._run, kept)

    def write_league(self) -> dict[str, Any] | None:
        """Write league.json, and return what the summary is to say."""
        if self._league is None:
            return None
        folder.write_json(self._run / folder.LEAGUE, reporting.tables(self._league))
        return reporting.summary(self._league)

    def _make_learner(self, role: str, spec: RoleSpec) -> Learner | None:
        config, plan, job = self._config, self._plan, self._job
        refuse_unlisted(config, [*self.rounds.specs, role])
        if role in plan.fixed:
            if isinstance(it := plan.fixed[role], FrozenPolicy) and (
                odd := spec.difference(it.spec)
            ):
                raise InputError(
                    f"The saved weights cannot play role {role!r}: in this env, {odd}."
                )
            return None
        team = job.role_settings.team_view(role, spec)
        setup = LearnerSetup(
            ModelSpec(role, spec, config.network_of(role), config.seed, team),
            config.algorithm_of(role),
            plan.envs,
            config.rollout.length,
            job.streams,
            plan.devices.learners,
            config.stop.last_step,
            plan.probe.crowds.get(role, 1),
            config.metrics.noise_scale_every,
            plan.demos.take(role, spec),
        )
        if peers := plan.machines.peers:
            # Whatever a host would decide by its own clock or its own data is settled here.
            settled = {"batch_size": batch_size(config, plan.probe)}
            setup = setup._replace(
                settings=setup.settings.model_copy(update=settled),
                noise_scale_every=None,
                across_hosts=MultiHostMesh(setup.devices, peers),
            )
        return learner_class(setup.settings)(setup)
