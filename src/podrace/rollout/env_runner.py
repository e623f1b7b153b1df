"""Steps one group of envs under a policy version, and returns what happened as a `Round`."""

from collections.abc import Sequence

import numpy as np

from podrace.core.errors import EnvError, NonFiniteError
from podrace.core.learner import PolicyVersion
from podrace.core.spaces import Array, RoleSpec
from podrace.core.spans import span
from podrace.core.steps import (
    Actions,
    Agents,
    Env,
    Report,
    Restart,
    Samplers,
    Statistic,
    Step,
    configure,
)
from podrace.core.transitions import Episodes, Round
from podrace.core.validation import Fault, find_non_finite, find_reported_fault
from podrace.rollout.acting import Device
from podrace.rollout.policy_cache import PolicyCache
from podrace.rollout.policy_mapping import GhostMapping, PolicyMapping
from podrace.rollout.role_runner import GroupContext, RoleRunner
from podrace.rollout.team_observations import TeamObservations


def bad_data_error(fault: Fault, env: int, tick: int, role: str | None = None) -> Exception:
    """Return the error that tells the user where a fault was found."""
    when = f"step {tick}" if tick else "the reset"
    for_role = f" for role {role!r}" if role else ""
    error_type = NonFiniteError if fault.non_finite else EnvError
    return error_type(f"Bad data in {when} of env {env}{for_role}: {fault.what}.")


class EnvRunner:
    """The acting loop of one group of envs, which share each inference batch.

    It checks everything that the envs report before a network sees it, and every action before an
    env does.
    """

    def __init__(
        self,
        env: Env,
        first_env: int,
        seeds: Sequence[int],
        policies: PolicyCache,
        rng: np.random.Generator,
        device: Device = None,
        greedy: bool = False,
        first_tick: int = 0,
        explores: bool = False,
    ) -> None:
        """Reset the envs. See `GroupContext` for `greedy` and `explores`."""
        self.env = env
        role_settings = policies.role_settings
        matchup_rng, self._reset_seed_rng = rng.spawn(2)
        mapping_type = GhostMapping if role_settings.has_ghosts else PolicyMapping
        self._policy_mapping = mapping_type(env.num_envs, first_env, matchup_rng)
        self._team_observations = (
            TeamObservations(env.num_envs) if role_settings.watches_teams else None
        )
        self._context = GroupContext(
            first_env=first_env,
            num_envs=env.num_envs,
            policies=policies,
            device=device,
            rng=rng,
            greedy=greedy,
            explores=explores,
            policy_mapping=self._policy_mapping,
            team_observations=self._team_observations,
        )
        self._role_runners: dict[str, RoleRunner] = {}
        self._deciding_runners: list[RoleRunner] = []
        """Those whose agents wait for actions."""
        self._tick = first_tick
        self._surplus_steps = 0
        """The env steps that the last round took beyond its share."""
        self._samplers: Samplers = {}
        self._reset_at = 0

        # What the next `Round` reports, besides transitions and episodes.
        self._new_roles: dict[str, RoleSpec] = {}
        self._restarts: list[Restart] = []
        self._statistics: list[Statistic] = []

        with span("env"):
            self._pending_reset: Step | None = env.reset(seeds)
            """A reset is recorded only once a version says which policies control its agents."""

    def collect(self, version: PolicyVersion, length: int) -> Round:
        """Take `length` steps in every env.

        If envs spend some calls on resetting, the group goes on until it has made up for them.
        """
        with span("record") as phase:
            self._begin_round(version)
            target_steps = length * self.env.num_envs - self._surplus_steps
            env_steps = 0
            while env_steps < target_steps:
                phase.turn("inference")
                actions = self._act()
                phase.turn("env")
                step = self.env.step(actions)
                phase.turn("record")
                env_steps += step.env_steps
                self._tick += 1
                self._record(step, version)
            self._surplus_steps = env_steps - target_steps
            return self._flush(env_steps, version)

    def running_episodes(self) -> dict[str, Episodes]:
        """Return each role's episodes that were in progress as the last `collect` ended."""
        return {
            role: episodes
            for role, runner in self._role_runners.items()
            if (episodes := runner.episode_tracker.running())
        }

    def _begin_round(self, version: PolicyVersion) -> None:
        self._policy_mapping.begin_round(version.matchups)
        if version.lesson.samplers != self._samplers:
            self._samplers = version.lesson.samplers
            with span("env"):
                configure(self.env, self._samplers)
        reset_at = max(version.lesson.reset_at, version.matchups.reset_at)
        if reset_at > self._reset_at and self._pending_reset is None:
            self._reset_envs()
        self._reset_at = reset_at
        for runner in self._role_runners.values():
            runner.begin_round(version, self._tick)
        if self._pending_reset is not None:
            self._record(self._pending_reset, version)
            self._pending_reset = None

    def _reset_envs(self) -> None:
        self._abandon(np.arange(self.env.num_envs))
        self._tick += 1
        seeds = self._reset_seed_rng.integers(2**31, size=self.env.num_envs).tolist()
        with span("env"):
            self._pending_reset = self.env.reset(seeds)

    def _abandon(self, envs: Array) -> None:
        """Drop the episodes that are in progress in these envs."""
        self._policy_mapping.abandon(envs)
        if self._team_observations:
            self._team_observations.abandon(envs)
        for runner in self._role_runners.values():
            runner.abandon(envs)

    def _act(self) -> Actions:
        actions: Actions = {}
        for runner in self._deciding_runners:
            assert runner.deciding is not None
            sampled = runner.act()
            if fault := find_non_finite(sampled, "the policy's action"):
                raise self._error(fault, runner.role, runner.deciding.env)
            if self._team_observations:
                self._team_observations.add_actions(runner.role, runner.deciding, sampled)
            actions[runner.role] = runner.decode(sampled)
        for runner in self._deciding_runners:
            runner.record_teammate_actions()
            runner.deciding = None
        return actions

    def _record(self, step: Step, version: PolicyVersion) -> None:
        """Take in a step: first the agents that ended, then the matches, then those that decide."""
        if step.restarts:
            self._record_restarts(step.restarts)
        self._statistics += step.statistics
        reports = {}
        for role, (ended, deciding) in sorted(step.reports.items()):
            if role not in self._role_runners:
                self._add_role(role, version)
            reports[role] = Report(self._checked(role, ended), self._checked(role, deciding))
        if self._team_observations:
            self._team_observations.begin_step(reports, step.matches)
        for role, (ended, _) in reports.items():
            if ended is not None:
                self._role_runners[role].add_ended(ended, self._tick)
        if self._team_observations:
            self._team_observations.finish_step()
        if step.matches is not None:
            if fault := find_non_finite(step.matches.returns, "the teams' returns"):
                raise self._error(fault, None, step.matches.env)
            self._policy_mapping.finish_matches(step.matches, self._tick)
        self._deciding_runners = []
        for role, (_, deciding) in reports.items():
            if deciding is not None:
                self._role_runners[role].add_deciding(deciding, self._tick)
                self._deciding_runners.append(self._role_runners[role])

    def _record_restarts(self, restarts: Sequence[Restart]) -> None:
        if abandoned := [restart.env for restart in restarts if restart.abandons]:
            self._abandon(np.array(abandoned))
        first_env = self._context.first_env
        self._restarts += [restart._replace(env=restart.env + first_env) for restart in restarts]

    def _add_role(self, role: str, version: PolicyVersion) -> None:
        spec = self._new_roles[role] = self.env.roles[role]
        self._role_runners[role] = RoleRunner(role, spec, self._context, version)
        if self._team_observations:
            self._team_observations.add_role(role, spec)

    def _checked(self, role: str, rows: Agents | None) -> Agents | None:
        """Return the agents, or None if there are none. Raises if their data is bad."""
        if rows is None or not len(rows.env):
            return None
        if fault := find_reported_fault(self._role_runners[role].spec, rows):
            raise self._error(fault, role, rows.env)
        return rows

    def _flush(self, env_steps: int, version: PolicyVersion) -> Round:
        inference_costs = {
            (role, is_learning): cost
            for role, runner in self._role_runners.items()
            for is_learning, cost in runner.inference_costs.items()
        }
        collected = Round(
            env_steps=env_steps,
            roles=self._new_roles,
            transitions={},
            episodes={},
            plays=(self._policy_mapping.flush(version.number, inference_costs),),
            restarts=tuple(self._restarts),
            statistics=tuple(self._statistics),
        )
        self._new_roles = {}
        self._restarts = []
        self._statistics = []
        for role, runner in self._role_runners.items():
            if transitions := runner.recorder.flush():
                collected.transitions[role] = transitions
            if episodes := runner.episode_tracker.flush():
                collected.episodes[role] = episodes
        return collected

    def _error(self, fault: Fault, role: str | None, envs: Array) -> Exception:
        env = self._context.first_env + envs[fault.row]
        return bad_data_error(fault, env, self._tick, role if len(self.env.roles) > 1 else None)
