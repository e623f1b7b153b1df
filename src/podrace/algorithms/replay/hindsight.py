"""Hindsight replay (Andrychowicz et al. 2017, arXiv:1707.01495), with the `future` strategy."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from podrace.algorithms.replay.buffer import Paths, ReplayBuffer
from podrace.core.goals import ACHIEVED, DESIRED, GoalFunctions, goal_entries
from podrace.core.spaces import Array, Arrays, RoleSpec
from podrace.core.steps import take
from podrace.core.transitions import Transitions

METRICS = ("goal_reward_mismatch",)
_LONGEST_LOOKAHEAD = 1000


class Relabelled(NamedTuple):
    """What changes in W paths of L steps when some of them are given other goals."""

    goals: Arrays
    """The entries of the desired goal, each W by L + 1."""
    reward: Array
    terminated: Array


class Hindsight:
    """Replaces the goals of replayed steps by ones that were achieved later in the same episode.

    A new reward is the recorded one plus the change in the env's `compute_reward`. So a part of the
    reward that the function leaves out, such as a cost for each action, is kept. In the same way, a
    termination stays unless `compute_terminated` shows that the old goal caused it.
    """

    def __init__(
        self, spec: RoleSpec, functions: GoalFunctions, share: float, gamma: float
    ) -> None:
        self._achieved = goal_entries(spec, ACHIEVED)
        self._desired = goal_entries(spec, DESIRED)
        self._functions = functions
        self._share = share
        # A goal that lies further ahead is discounted to almost nothing.
        self._lookahead = max(2, round(2 / max(1 - gamma, 2 / _LONGEST_LOOKAHEAD)))

    @property
    def changed_entries(self) -> Collection[str]:
        """The entries of an observation that `relabel` changes."""
        return self._desired.values()

    def relabel(
        self,
        buffer: ReplayBuffer,
        paths: Paths,
        reward: Array,
        terminated: Array,
        rng: np.random.Generator,
    ) -> Relabelled:
        """Give a share of the paths new goals. `reward` and `terminated` are as recorded."""
        chosen = np.flatnonzero(rng.random(len(paths.rows)) < self._share)
        goals = buffer.observations(paths.rows, self._desired.values())
        if not len(chosen):
            return Relabelled(goals, reward, terminated)
        rows, real = paths.rows[chosen], paths.real[chosen]
        new_goals = _read(buffer, self._choose_goal_rows(buffer, rows, real, rng), self._achieved)

        window, step = np.nonzero(real)
        reached = _read(buffer, rows[window, step + 1], self._achieved)
        old = _read(buffer, rows[window, step], self._desired)
        new = {name: values[window, step] for name, values in new_goals.items()}
        changed = chosen[window], step
        reward = reward.astype(float)
        reward[changed] += self._functions.reward(reached, new)
        reward[changed] -= self._functions.reward(reached, old)
        terminated = terminated.copy()
        terminated[changed] = self._ends_anyway(terminated[changed], reached, old)
        terminated[changed] |= self._functions.terminated(reached, new)

        for name, entry in self._desired.items():
            goals[entry][chosen] = new_goals[name]
        return Relabelled(goals, reward, terminated)

    def at_success(self, transitions: Transitions) -> tuple[Array, Array]:
        """Return the reward and the termination for reaching each of the achieved goals."""
        achieved = _select(transitions.obs, self._achieved)
        functions = self._functions
        return functions.reward(achieved, achieved), functions.terminated(achieved, achieved)

    def metrics(self, transitions: Transitions) -> dict[str, float]:
        """Measure how often `compute_reward` fails to give the reward that the env paid."""
        computed = self._functions.reward(
            _select(transitions.next_obs(), self._achieved), _select(transitions.obs, self._desired)
        )
        agrees = np.isclose(computed, transitions.reward, rtol=1e-3, atol=1e-4)
        return {"goal_reward_mismatch": float(1 - agrees.mean())}

    def with_mixed_goals(self, obs: Arrays) -> Arrays:
        """Let every second row desire what it has achieved, so that a normaliser fits both."""
        mixed = dict(obs)
        for name, entry in self._desired.items():
            mixed[entry] = obs[entry].copy()
            mixed[entry][::2] = obs[self._achieved[name]][::2]
        return mixed

    def _choose_goal_rows(
        self, buffer: ReplayBuffer, rows: Array, real: Array, rng: np.random.Generator
    ) -> Array:
        """Return, for each observation of the paths, the row whose achieved goal it is to desire.

        A path may hold parts of several episodes. Each part gets one goal.
        """
        begins_part = np.pad(~real, [(0, 0), (1, 0)], constant_values=True)
        first_rows = rows[begins_part]
        future = buffer.follow(first_rows, self._lookahead)
        steps_ahead = 1 + rng.integers(np.maximum(future.real.sum(axis=1), 1))
        goal_rows = future.rows[np.arange(len(first_rows)), steps_ahead]
        return goal_rows[np.cumsum(begins_part).reshape(rows.shape) - 1]

    def _ends_anyway(self, terminated: Array, reached: Arrays, old: Arrays) -> Array:
        """Return which of the recorded terminations were not for reaching the old goal."""
        ended = np.flatnonzero(terminated)
        if len(ended):
            terminated[ended] = ~self._functions.terminated(take(reached, ended), take(old, ended))
        return terminated


def _select(obs: Arrays, entries: dict[str, str]) -> Arrays:
    return {name: obs[entry] for name, entry in entries.items()}


def _read(buffer: ReplayBuffer, rows: Array, entries: dict[str, str]) -> Arrays:
    return _select(buffer.observations(rows, entries.values()), entries)
