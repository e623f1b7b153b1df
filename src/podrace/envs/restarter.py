"""Replaces an env that failed, while the other envs continue their episodes."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from podrace.core.errors import NonFiniteError, PodraceError
from podrace.core.heartbeat import ENV, PHASE, TICK, Heartbeat, Phase
from podrace.core.restarts import RestartBudget, is_restartable
from podrace.core.seeding import RandomStreams
from podrace.core.spaces import Array, RoleSpec
from podrace.core.steps import Actions, Env, Restart, Samplers, Step, Teams, configure, teams_of
from podrace.core.validation import find_non_finite
from podrace.envs.guard import call_guarded, to_env_error

Failures = dict[int, PodraceError]
"""By the index of the instance that failed."""


class EnvRestarter:
    """Decides which of an adapter's failures allow a restart, and replaces those instances.

    An *instance* is one env, or a batch of envs that step together. A failure in the first reset
    never allows a restart.
    """

    def __init__(
        self,
        make_instance: Callable[[int], Any],
        budget: RestartBudget,
        heartbeat: Heartbeat,
        first_env: int,
        envs_per_instance: int,
    ) -> None:
        """`first_env`, and the argument of `make_instance`, are env indices in the whole run."""
        self._make_instance = make_instance
        self._budget = budget
        self._heartbeat = heartbeat
        self._first_env = first_env
        self._envs_per_instance = envs_per_instance
        self._restarts_on_non_finite = budget.limit.non_finite
        self._seeds: Sequence[int] = ()
        self._restart_counts: Counter[int] = Counter()

    def record_or_raise(self, error: BaseException) -> PodraceError:
        """Return an env's exception as a failure, or raise it if it allows no restart."""
        failure = to_env_error(self._heartbeat, error)
        if not (self._seeds and self._budget.limit.restarts and is_restartable(failure)):
            raise failure from None
        self._heartbeat.leave_note(str(failure))
        return failure

    def after_reset(self, seeds: Sequence[int]) -> None:
        """Keep the seeds of a finished reset. The seeds of replacements are derived from them."""
        self._seeds = seeds

    def add_non_finite(self, step: Step, failures: Failures) -> Failures:
        """Add the instances that reported a NaN or an infinity, if the config restarts those."""
        if not self._restarts_on_non_finite:
            return failures
        for envs, values, name in _reported_arrays(step):
            if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
                for row in np.unique(np.nonzero(~finite)[0]).tolist():
                    fault = find_non_finite(values[row : row + 1], name)
                    assert fault is not None
                    env = int(envs[row])
                    where = f"step {self._heartbeat.cells[TICK]} of env {self._first_env + env}"
                    error = NonFiniteError(f"Bad data in {where}: {fault.what}.")
                    failures.setdefault(env // self._envs_per_instance, error)
        return failures

    def restart(
        self,
        failures: Failures,
        autoreset_failures: Failures,
        instances: list[Any],
        reset_instance: Callable[[int, list[int]], None],
    ) -> tuple[Restart, ...]:
        """Replace the failed items of `instances`, and reset each with `reset_instance`.

        The episodes of `failures` are lost. Those of `autoreset_failures` ended normally, and only
        the reset after them failed.
        """
        cells = self._heartbeat.cells
        phase = Phase(cells[PHASE])
        current_env = cells[ENV]
        current_step = cells[TICK]
        size = self._envs_per_instance
        restarts: list[Restart] = []
        for index, failure in sorted((autoreset_failures | failures).items()):
            envs = range(index * size, (index + 1) * size)
            self._replace(instances, index, envs, failure, reset_instance)
            restarts += (Restart(env, abandons=index in failures) for env in envs)
        self._heartbeat.enter(phase, current_env, size, current_step)
        return tuple(restarts)

    def _replace(
        self,
        instances: list[Any],
        index: int,
        envs: range,
        failure: PodraceError,
        reset_instance: Callable[[int, list[int]], None],
    ) -> None:
        """Try until a replacement has been made and reset, or the budget raises."""
        heartbeat = self._heartbeat
        first_env = self._first_env + envs.start
        while True:
            self._budget.spend(failure)
            self._restart_counts[index] += 1
            heartbeat.enter(Phase.CLOSE, first_env, len(envs))
            with contextlib.suppress(PodraceError):
                call_guarded(heartbeat, instances[index].close)
            try:
                heartbeat.enter(Phase.CONSTRUCTION, first_env, len(envs))
                instances[index] = self._make_instance(first_env)
                heartbeat.enter(Phase.RESET, first_env, len(envs))
                count = self._restart_counts[index]
                reset_instance(
                    index, [restart_seed(self._seeds[env], "env", count) for env in envs]
                )
                return
            except (Exception, SystemExit) as error:
                failure = self.record_or_raise(error)


def _reported_arrays(step: Step) -> Iterator[tuple[Array, Array, str]]:
    """Yield each array of a step as: the env of each row, the values, and a name for messages."""
    if step.matches:
        yield step.matches.env, step.matches.returns, "a return"
    for report in step.reports.values():
        for agents in report:
            if agents:
                yield agents.env, agents.reward, "the reward"
                for name, values in agents.obs.items():
                    yield agents.env, values, f"observation{name}"


def restart_seed(seed: int, replaced: str, restart_count: int) -> int:
    """Return the seed that follows `seed` after a restart. `replaced` is "env" or "worker"."""
    return RandomStreams(seed, restart=restart_count).seeds(f"new {replaced}", range(1))[0]


class RestartingEnv:
    """An `Env` wrapper for envs that step together. If one fails, all of them are replaced."""

    def __init__(self, env: Env, restarter: EnvRestarter) -> None:
        self.num_envs = env.num_envs
        self._instances = [env]
        """A list of one, whose item the restarter replaces."""
        self._restarter = restarter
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
        failures: Failures = {}
        try:
            step = self._instances[0].reset(seeds)
        except (Exception, SystemExit) as error:
            failures[0] = self._restarter.record_or_raise(error)
        self._restarter.after_reset(seeds)
        return self._restart(failures) if failures else step

    def step(self, actions: Actions) -> Step:
        try:
            step = self._instances[0].step(actions)
        except (Exception, SystemExit) as error:
            failures = {0: self._restarter.record_or_raise(error)}
        else:
            failures = self._restarter.add_non_finite(step, {})
        return self._restart(failures) if failures else step

    def close(self) -> None:
        self._instances[0].close()

    def _restart(self, failures: Failures) -> Step:
        """Replace the env, and return the replacement's first step."""
        first_steps: list[Step] = []

        def reset_instance(index: int, seeds: list[int]) -> None:
            configure(self._instances[index], self._samplers)
            first_steps.append(self._instances[index].reset(seeds))

        self._earlier_roles = self.roles
        restarts = self._restarter.restart(failures, {}, self._instances, reset_instance)
        return first_steps[0]._replace(restarts=restarts)
