"""Makes an env anew where it failed, while its neighbours keep their episodes."""

import contextlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from podrace.core.errors import NonFiniteError, PodraceError
from podrace.core.heartbeat import ENV, PHASE, TICK, Heartbeat, Phase
from podrace.core.lessons import Samplers
from podrace.core.restarts import RestartBudget, is_curable
from podrace.core.seeding import RandomStreams
from podrace.core.spaces import RoleSpec
from podrace.core.steps import Actions, Env, Restart, Step, Teams, configure, teams_of
from podrace.core.validation import find_non_finite
from podrace.envs.guard import explained, guarded

Failures = dict[int, PodraceError]
"""By instance."""


class EnvRestarter:
    """Serves an adapter's instances, of `width` envs each. A failed first reset is final."""

    def __init__(
        self,
        make: Callable[[int], Any],
        budget: RestartBudget,
        heartbeat: Heartbeat,
        first: int,
        width: int,
    ) -> None:
        """`make` takes the run's number for an instance's first env."""
        self._make, self._budget = make, budget
        self._heartbeat, self._first, self._width = heartbeat, first, width
        self._screens = budget.allowance.non_finite
        self._seeds: Sequence[int] = ()
        self._lives: Counter[int] = Counter()

    def excuse(self, error: BaseException) -> PodraceError:
        """Name the place of an env's exception, or raise it if a restart is not the answer."""
        failure = explained(self._heartbeat, error)
        if not (self._seeds and self._budget.allowance.restarts and is_curable(failure)):
            raise failure from None
        self._heartbeat.leave_note(str(failure))
        return failure

    def seeded(self, seeds: Sequence[int]) -> None:
        """Call at the end of each reset."""
        self._seeds = seeds

    def screen(self, step: Step, failed: Failures) -> Failures:
        """Add the instances that reported a NaN or an infinity, if those are to be restarted."""
        if not self._screens:
            return failed
        columns = [(step.matches.env, step.matches.returns, "a return")] if step.matches else []
        for rows in (rows for report in step.reports.values() for rows in report if rows):
            columns.append((rows.env, rows.reward, "the reward"))
            columns += [(rows.env, v, f"observation{name}") for name, v in rows.obs.items()]
        for envs, values, name in columns:
            if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
                for row in np.unique(np.nonzero(~finite)[0]).tolist():
                    fault, env = find_non_finite(values[row : row + 1], name), int(envs[row])
                    place = f"step {self._heartbeat.cells[TICK]} of env {self._first + env}"
                    error = NonFiniteError(f"Bad data in {place}: {fault and fault.what}.")
                    failed.setdefault(env // self._width, error)
        return failed

    def revive(
        self,
        failed: Failures,
        unbegun: Failures,
        instances: list[Any],
        begin: Callable[[int, list[int]], None],
    ) -> tuple[Restart, ...]:
        """Replace each that failed, and each whose step was whole but whose next reset was not.

        `begin` is to reset the new one, with the seeds given.
        """
        heartbeat, width = self._heartbeat, self._width
        restarts: list[Restart] = []
        before = Phase(heartbeat.cells[PHASE]), heartbeat.cells[ENV], width, heartbeat.cells[TICK]
        for index, failure in sorted((unbegun | failed).items()):
            own, first = range(index * width, (index + 1) * width), self._first + index * width
            while True:
                self._budget.spend(failure)
                self._lives[index] += 1
                heartbeat.enter(Phase.CLOSE, first, width)
                with contextlib.suppress(PodraceError):
                    guarded(heartbeat, instances[index].close)
                try:
                    heartbeat.enter(Phase.CONSTRUCTION, first, width)
                    instances[index] = self._make(first)
                    heartbeat.enter(Phase.RESET, first, width)
                    life = self._lives[index]
                    begin(index, [later_seed(self._seeds[env], "env", life) for env in own])
                    break
                except (Exception, SystemExit) as error:
                    failure = self.excuse(error)
            restarts += (Restart(env, abandons=index in failed) for env in own)
        heartbeat.enter(*before)
        return tuple(restarts)


def later_seed(seed: int, replaced: str, life: int) -> int:
    return RandomStreams(seed, restart=life).seeds(f"new {replaced}", range(1))[0]


class RestartingBatch:
    """Envs that step as one fail as one, and are all made anew."""

    def __init__(self, env: Env, restarter: EnvRestarter) -> None:
        self.num_envs = env.num_envs
        self._instances, self._restarter = [env], restarter
        self._samplers: Samplers = {}
        self._earlier_roles: Mapping[str, RoleSpec] = {}

    @property
    def roles(self) -> Mapping[str, RoleSpec]:
        return {**self._earlier_roles, **self._instances[0].roles}

    @property
    def teams(self) -> Teams:
        return teams_of(self._instances[0])

    def configure(self, samplers: Samplers) -> None:
        self._samplers = samplers
        configure(self._instances[0], samplers)

    def reset(self, seeds: Sequence[int]) -> Step:
        try:
            step, failed = self._instances[0].reset(seeds), {}
        except (Exception, SystemExit) as error:
            failed = {0: self._restarter.excuse(error)}
        self._restarter.seeded(seeds)
        return self._anew(failed) if failed else step

    def step(self, actions: Actions) -> Step:
        try:
            step = self._instances[0].step(actions)
        except (Exception, SystemExit) as error:
            failed = {0: self._restarter.excuse(error)}
        else:
            failed = self._restarter.screen(step, {})
        return self._anew(failed) if failed else step

    def close(self) -> None:
        self._instances[0].close()

    def _anew(self, failed: Failures) -> Step:
        steps: list[Step] = []

        def begin(_: int, seeds: list[int]) -> None:
            configure(self._instances[0], self._samplers)
            steps.append(self._instances[0].reset(seeds))

        self._earlier_roles = self.roles
        restarts = self._restarter.revive(failed, {}, self._instances, begin)
        return steps[0]._replace(restarts=restarts)
