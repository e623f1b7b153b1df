"""Tests whether an env needs memory: whether earlier observations predict what the latest cannot.

Two ridge regressions predict each step's reward and the change in its observation. One reads the
observation and the action, and the other also reads earlier observations. Both are scored on steps
that they were not fitted to.
"""

from typing import NamedTuple

import numpy as np

from podrace.core.demonstrations import Demonstrations
from podrace.core.spaces import Array

FEWEST_STEPS = 400
_MOST_STEPS = 4000
_FRAMES_TRIED = 2, 4, 8
_MOST_COLUMNS = 48
_MOST_PRODUCTS = 64
_RANDOM_FEATURES = 128
_LEAST_GAIN = 0.5
"""History must explain this much more of the variance. It helps a little in any smooth system."""
_FOLD_STEPS = 25


class MemoryNeed(NamedTuple):
    frames: int
    """How many of the latest observations were needed."""
    predicted: str
    explained_without: float
    explained_with: float


def find_memory_need(steps: Demonstrations) -> MemoryNeed | None:
    rows = min(len(steps), _MOST_STEPS)
    if rows < FEWEST_STEPS or sum(leaf.width for leaf in steps.spec.observation) > 4096:
        return None
    rng = np.random.default_rng(0)
    obs, action = _observation_columns(steps, rows, rng), _action_columns(steps, rows)
    if not obs.shape[1]:
        return None
    last = steps.last[:rows].copy()
    last[-1] = True
    change = np.roll(obs, -1, axis=0) - obs
    targets = np.column_stack([steps.reward[:rows], change])[~last]

    present = np.column_stack([obs, action])
    weights = rng.normal(size=(present.shape[1], _RANDOM_FEATURES)) / present.shape[1] ** 0.5
    bends = np.maximum(0, present @ weights + rng.normal(size=_RANDOM_FEATURES))
    features = [action, bends, _with_products(obs, action)]
    without = _explained(np.column_stack(features)[~last], targets)

    age = np.arange(rows) - np.maximum.accumulate(np.where(np.roll(last, 1), np.arange(rows), 0))
    needs = []
    for lag in range(1, _FRAMES_TRIED[-1]):
        earlier = (np.roll(obs, lag, axis=0) - obs) * (age >= lag)[:, None]
        features.append(_with_products(earlier, action))
        if lag + 1 in _FRAMES_TRIED:
            with_history = _explained(np.column_stack(features)[~last], targets)
            needs += _needs(lag + 1, without, with_history)
    most = max((need.explained_with - need.explained_without for need in needs), default=0.0)
    return next((n for n in needs if n.explained_with - n.explained_without >= 0.9 * most), None)


def _needs(frames: int, without: Array, with_history: Array) -> list[MemoryNeed]:
    needs = [
        MemoryNeed(
            frames, name, float(without[columns].mean()), float(with_history[columns].mean())
        )
        for name, columns in (("the reward", slice(1)), ("the next change", slice(1, None)))
    ]
    return [need for need in needs if need.explained_with - need.explained_without >= _LEAST_GAIN]


def _observation_columns(steps: Demonstrations, rows: int, rng: np.random.Generator) -> Array:
    parts = []
    for leaf in steps.spec.observation:
        values = steps.obs[leaf.name][:rows].reshape(rows, -1)
        if leaf.kind in ("discrete", "multi_discrete"):
            elements, meanings = leaf.one_hot_columns
            values = values[:, elements] == meanings
        parts.append(values)
    columns = _standardised(np.column_stack(parts).astype(float))
    if columns.shape[1] > _MOST_COLUMNS:
        return _standardised(columns @ rng.normal(size=(columns.shape[1], _MOST_COLUMNS)))
    return columns


def _action_columns(steps: Demonstrations, rows: int) -> Array:
    action, choices = steps.action[:rows], steps.spec.choices
    parts = [action[:, [index]] == np.arange(count) for index, count in enumerate(choices)]
    columns = np.column_stack([*parts, action[:, len(choices) :]]).astype(float)
    return _standardised(columns)[:, :_MOST_COLUMNS]


def _standardised(columns: Array) -> Array:
    """Constant columns are dropped."""
    varying = columns[:, np.ptp(columns, axis=0) > 0]
    return (varying - varying.mean(axis=0)) / varying.std(axis=0)


def _with_products(obs: Array, action: Array) -> Array:
    """A reward may depend on whether the action matches an observation."""
    if obs.shape[1] * action.shape[1] > _MOST_PRODUCTS:
        return obs
    return np.column_stack([obs, (obs[:, :, None] * action[:, None, :]).reshape(len(obs), -1)])


def _explained(features: Array, targets: Array) -> Array:
    """Return the share of each target's variance that is predicted. A constant's is all of it."""
    is_held_out = np.arange(len(features)) // _FOLD_STEPS % 4 == 0
    features = features - features[~is_held_out].mean(axis=0)
    targets = targets - targets[~is_held_out].mean(axis=0)
    fitted = features[~is_held_out]
    gram = fitted.T @ fitted + np.eye(fitted.shape[1])
    weights = np.linalg.solve(gram, fitted.T @ targets[~is_held_out])
    error = np.square(features[is_held_out] @ weights - targets[is_held_out]).mean(axis=0)
    variance = targets[is_held_out].var(axis=0)
    return np.where(variance > 1e-12, 1 - error / np.maximum(variance, 1e-12), 1.0).clip(0, 1)
