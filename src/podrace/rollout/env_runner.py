"""An actor: a group of envs, inference and recorders. A version goes in and a round comes out."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from podrace.core.errors import EnvError, NonFiniteError
from podrace.core.learner import PolicyVersion
from podrace.core.lessons import Samplers
from podrace.core.spaces import Array, RoleSpec
from podrace.core.spans import span
from podrace.core.steps import Actions, Agents, Env, Report, Restart, Statistic, Step, configure
from podrace.core.transitions import Episodes, Round
from podrace.core.validation import Fault, find_non_finite, find_reported_fault
from podrace.rollout.ghost_mapping import GhostMapping
from podrace.rollout.policy_cache import PolicyCache
from podrace.rollout.policy_mapping import PolicyMapping
from podrace.rollout.role_runner import RoleRunner, Stage
from podrace.rollout.team_observations import TeamObservations


def bad_data(fault: Fault, env: int, tick: int, whose: str = "") -> Exception:
    when = f"step {tick}" if tick else "the reset"
    kind = NonFiniteError if fault.non_finite else EnvError
    return kind(f"Bad data in {when} of env {env}{whose}: {fault.what}.")


class EnvRunner:
    """Nothing that an env reports reaches a network unchecked, nor any action an env."""

    def __init__(
        self,
        env: Env,
        first_env: int,
        seeds: Sequence[int],
        policies: PolicyCache,
        rng: np.random.Generator,
        device: Any = None,
        greedy: bool = False,
        first_tick: int = 0,
    ) -> None:
        """Reset the envs. If `greedy`, networks take their most likely actions."""
        self.env = env
        draws, self._later_seeds = rng.spawn(2)
        seating = GhostMapping if policies.role_settings.has_ghosts else PolicyMapping
        self._seating = seating(env.num_envs, first_env, draws)
        self._team_observations = (
            TeamObservations(env.num_envs) if policies.role_settings.watches_teams else None
        )
        self._stage = Stage(
            first_env,
            env.num_envs,
            policies,
            device,
            rng,
            greedy,
            self._seating,
            self._team_observations,
        )
        self._casts: dict[str, RoleRunner] = {}
        self._waiting: list[RoleRunner] = []
        self._new_roles: dict[str, RoleSpec] = {}
        self._tick, self._steps_ahead, self._reset_at = first_tick, 0, 0
        self._samplers: Samplers = {}
        self._restarts: list[Restart] = []
        self._statistics: list[Statistic] = []
        with span("env"):
            self._reset: Step | None = env.reset(seeds)

    def collect(self, version: PolicyVersion, length: int) -> Round:
        """Take `length` steps in every env.

        Where envs spend some calls on resetting, the group goes on until it has made up for them.
        """
        with span("record") as phase:
            self._seating.begin(version.matchups)
            self._follow(version)
            for cast in self._casts.values():
                cast.begin(version, self._tick)
            if self._reset is not None:  # Until now, nobody knew who would control its agents.
                self._record(self._reset, version)
                self._reset = None
            owed = length * self.env.num_envs - self._steps_ahead
            env_steps = 0
            while env_steps < owed:
                phase.turn("inference")
                actions = self._act()
                phase.turn("env")
                step = self.env.step(actions)
                phase.turn("record")
                env_steps += step.env_steps
                self._tick += 1
                self._record(step, version)
            self._steps_ahead = env_steps - owed
            return self._flush(env_steps, version)

    def running_episodes(self) -> dict[str, Episodes]:
        running = {role: cast.books.running() for role, cast in self._casts.items()}
        return {role: episodes for role, episodes in running.items() if episodes}

    def _follow(self, version: PolicyVersion) -> None:
        """Pass on a new lesson, and reset every env if the version asks for that."""
        if version.lesson.samplers != self._samplers:
            self._samplers = version.lesson.samplers
            with span("env"):
                configure(self.env, self._samplers)
        reset_at = max(version.lesson.reset_at, version.matchups.reset_at)
        if reset_at > self._reset_at and self._reset is None:
            self._abandon(np.arange(self.env.num_envs))
            self._tick += 1
            seeds = self._later_seeds.integers(2**31, size=self.env.num_envs).tolist()
            with span("env"):
                self._reset = self.env.reset(seeds)
        self._reset_at = reset_at

    def _abandon(self, envs: Array) -> None:
        for part in (self._seating, self._team_observations, *self._casts.values()):
            if part is not None:
                part.abandon(envs)

    def _act(self) -> Actions:
        actions: Actions = {}
        for cast in self._waiting:
            assert cast.waiting is not None
            sampled = cast.act()
            if fault := find_non_finite(sampled, "the policy's action"):
                raise self._error(fault, cast.role, cast.waiting.env)
            if self._team_observations:
                self._team_observations.acted(cast.role, cast.waiting, sampled)
            actions[cast.role] = cast.decode(sampled)
        for cast in self._waiting:
            cast.note_teammates()
            cast.waiting = None
        return actions

    def _record(self, step: Step, version: PolicyVersion) -> None:
        if step.restarts:
            if broken_off := [restart.env for restart in step.restarts if restart.abandons]:
                self._abandon(np.array(broken_off))
            first = self._stage.first_env
            self._restarts += [it._replace(env=it.env + first) for it in step.restarts]
        self._statistics += step.statistics
        reports = {}
        for role, (ended, deciding) in sorted(step.reports.items()):
            if role not in self._casts:
                self._add_role(role, version)
            reports[role] = Report(self._checked(role, ended), self._checked(role, deciding))
        if self._team_observations:
            self._team_observations.hear(reports, step.matches)
        for role, (ended, _) in reports.items():
            if ended is not None:
                self._casts[role].ended(ended, self._tick)
        if self._team_observations:
            self._team_observations.move_on()
        if step.matches is not None:
            if fault := find_non_finite(step.matches.returns, "the teams' returns"):
                raise self._error(fault, None, step.matches.env)
            self._seating.finish(step.matches, self._tick)
        self._waiting = []
        for role, (_, deciding) in reports.items():
            if deciding is not None:
                self._casts[role].asked(deciding, self._tick)
                self._waiting.append(self._casts[role])

    def _add_role(self, role: str, version: PolicyVersion) -> None:
        spec = self._new_roles[role] = self.env.roles[role]
        self._casts[role] = RoleRunner(role, spec, self._stage, version)
        if self._team_observations:
            self._team_observations.add_role(role, spec)

    def _checked(self, role: str, rows: Agents | None) -> Agents | None:
        if rows is None or not len(rows.env):
            return None
        if fault := find_reported_fault(self._casts[role].spec, rows):
            raise self._error(fault, role, rows.env)
        return rows

    def _flush(self, env_steps: int, version: PolicyVersion) -> Round:
        effort = {key: e for cast in self._casts.values() for key, e in cast.effort.items()}
        play = self._seating.flush(version.number, effort)
        news = tuple(self._restarts), tuple(self._statistics)
        collected = Round(env_steps, self._new_roles, {}, {}, (play,), *news)
        self._new_roles, self._restarts, self._statistics = {}, [], []
        for role, cast in self._casts.items():
            if transitions := cast.recorder.flush():
                collected.transitions[role] = transitions
            if episodes := cast.books.flush():
                collected.episodes[role] = episodes
        return collected

    def _error(self, fault: Fault, role: str | None, envs: Array) -> Exception:
        whose = f" for role {role!r}" if role and len(self.env.roles) > 1 else ""
        return bad_data(fault, self._stage.first_env + envs[fault.row], self._tick, whose)
