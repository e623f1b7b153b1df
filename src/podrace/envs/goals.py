"""Calls a goal-conditioned env's `compute_reward` and `compute_terminated` for hindsight replay."""

from collections.abc import Callable
from typing import Any

import numpy as np

from podrace.core.errors import EnvError
from podrace.core.goals import ACHIEVED, DESIRED, goal_entries, goal_space
from podrace.core.spaces import Array, Arrays, RoleSpec, Space
from podrace.core.steps import take
from podrace.envs.inspection import wrapped_envs

NO_REWARD_FUNCTION = "the env has no compute_reward"
_ROWS_COMPARED = 64


class EnvGoals:
    """The `GoalFunctions` of one instance of an env. They are called with an empty `info`."""

    def __init__(self, instance: Any, spec: RoleSpec) -> None:
        space = goal_space(spec)
        self._reward = _BatchedFunction.find(instance, "compute_reward", space)
        self._terminated = _BatchedFunction.find(instance, "compute_terminated", space)

    def reward(self, achieved: Arrays, desired: Arrays) -> Array:
        if self._reward is None:
            raise EnvError(NO_REWARD_FUNCTION)
        return self._reward(achieved, desired)

    def terminated(self, achieved: Arrays, desired: Arrays) -> Array:
        if self._terminated is None:
            return np.zeros(_count(achieved), bool)
        return self._terminated(achieved, desired) != 0


def find_goal_problem(instance: Any, spec: RoleSpec, obs: Arrays) -> str | None:
    """Say why hindsight replay cannot work on an env that has goals, given some observations."""
    shapes = [
        {leaf.name: leaf.shape for leaf in goal_space(spec, key)} for key in (ACHIEVED, DESIRED)
    ]
    if shapes[0] != shapes[1]:
        return f"{ACHIEVED} and {DESIRED} have different shapes"
    achieved, desired = (
        {name: obs[entry] for name, entry in goal_entries(spec, key).items()}
        for key in (ACHIEVED, DESIRED)
    )
    goals = EnvGoals(instance, spec)
    try:
        for goal in (desired, achieved):
            goals.reward(achieved, goal)
            goals.terminated(achieved, goal)
    except EnvError as error:
        return str(error).removesuffix(".")
    return None


class _BatchedFunction:
    """Calls a function of two goals on whole batches if it is right on them, and else row by row.

    Many such functions are written for one goal, and return a wrong answer for a batch.
    """

    def __init__(self, name: str, function: Callable[..., Any], space: Space) -> None:
        self._name = name
        self._function = function
        self._space = space
        self._takes_batches: bool | None = None

    @classmethod
    def find(cls, instance: Any, name: str, space: Space) -> "_BatchedFunction | None":
        """Use the method of the outermost wrapper that has one."""
        methods = (getattr(env, name, None) for env in wrapped_envs(instance))
        method = next(filter(callable, methods), None)
        return None if method is None else cls(name, method, space)

    def __call__(self, achieved: Arrays, desired: Arrays) -> Array:
        if self._takes_batches is None and _count(achieved) >= _ROWS_COMPARED:
            self._takes_batches = self._is_right_on_batches(achieved, desired)
        call = self._call_on_batch if self._takes_batches else self._call_on_rows
        try:
            result = call(achieved, desired)
        except Exception as error:
            raise EnvError(
                f"the env's {self._name} failed on two goals and an empty info, with "
                f"{type(error).__name__}: {error}."
            ) from error
        if not np.isfinite(result).all():
            raise EnvError(f"the env's {self._name} returned a value that is not finite.")
        return result

    def _is_right_on_batches(self, achieved: Arrays, desired: Arrays) -> bool:
        """Compare both ways. Half the rows reach their goal, so that the answers vary."""
        rows = np.linspace(0, _count(achieved) - 1, _ROWS_COMPARED // 2).astype(int)
        desired = {
            name: np.concatenate([desired[name][rows], achieved[name][rows]]) for name in desired
        }
        achieved = take(achieved, np.tile(rows, 2))
        try:
            batched = self._call_on_batch(achieved, desired)
            return np.allclose(batched, self._call_on_rows(achieved, desired), atol=1e-6)
        except Exception:
            return False

    def _call_on_batch(self, achieved: Arrays, desired: Arrays) -> Array:
        count = _count(achieved)
        infos = np.full(count, {})
        result = self._function(self._space.nest(achieved), self._space.nest(desired), infos)
        return np.asarray(result, float).reshape(count)

    def _call_on_rows(self, achieved: Arrays, desired: Arrays) -> Array:
        pairs = zip(self._space.rows(achieved), self._space.rows(desired), strict=True)
        results = [self._function(reached, wanted, {}) for reached, wanted in pairs]
        return np.asarray(results, float).reshape(_count(achieved))


def _count(goals: Arrays) -> int:
    return len(next(iter(goals.values())))
