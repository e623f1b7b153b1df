"""The settings that `tune` searches. Each is a number of doublings away from where it starts."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from podrace.config.schema import Config
from podrace.config.values import Schedule

_REACH = {
    "algorithm.learning_rate": (-2, 3),
    "algorithm.gamma": (-1, 3),
    "algorithm.gae_lambda": (-1, 2),
    "algorithm.entropy_coef": (-4, 1),
    "algorithm.epochs": (-2, 1),
    "algorithm.minibatch_size": (-2, 2),
    "algorithm.updates_per_transition": (-3, 1),
    "algorithm.target_rate": (0, 3),
    "rollout.envs": (-2, 2),
    "rollout.length": (-3, 1),
    "rollout.lag": (0, 1),
    "network.hidden": (-1, 1),
    "layout.workers": (-1, 0),
}
"""Discounts double their distance from 1. Lag 0 goes to 1, and `auto` workers to 0."""

_BOLDER = {"algorithm.learning_rate": 1, "algorithm.entropy_coef": -4}
_BOLDER |= {"algorithm.updates_per_transition": -1, "algorithm.target_rate": 2}
_NEARER = {"algorithm.gamma": 1, "algorithm.gae_lambda": 1}
_GUESSES = (
    _BOLDER | {"rollout.envs": 2, "rollout.length": -2, "algorithm.minibatch_size": 1},
    _BOLDER | _NEARER | {"rollout.envs": 2, "rollout.length": -3, "rollout.lag": 1},
    _BOLDER | _NEARER | {"rollout.length": -2, "algorithm.epochs": -1, "layout.workers": -1},
)
"""Tried first: the same batch from more envs, half of it while learning, and a small one."""


class Space:
    """`envs` is what `rollout.envs` came to. `held` says whether the user has pinned a setting."""

    def __init__(self, config: Config, envs: int | None, held: Callable[[str], bool]) -> None:
        starts = {name: _value(config, name) for name in _REACH} | {"rollout.envs": envs}
        self._starts = {k: v for k, v in starts.items() if v is not None and not held(k)}
        self.reach = {name: _REACH[name] for name in self._starts}

    def guesses(self) -> Iterator[dict[str, int]]:
        return ({name: guess.get(name, 0) for name in self.reach} for guess in _GUESSES)

    def changes(self, doublings: Mapping[str, int]) -> dict[str, Any]:
        moved = {k: _moved(k, self._starts[k], 2.0**n) for k, n in doublings.items() if n}
        return {name: value for name, value in moved.items() if value != self._starts[name]}


def _value(config: Config, name: str) -> Any:
    section, key = name.split(".")
    value = getattr(getattr(config, section), key, None)
    return None if key == "workers" and value != "auto" else value


def _moved(name: str, start: Any, factor: float) -> Any:
    if isinstance(start, Schedule):
        first, last = (float(f"{value * factor:.3g}") for value in (start.start, start.end))
        shape = start.model_dump(exclude_defaults=True) | {"start": first}
        return first if first == last else shape | ({"end": last} if last else {})
    if isinstance(start, tuple):
        return [max(1, round(width * factor)) for width in start]
    if name.endswith(("gamma", "gae_lambda")):
        return round(max(0.0, 1 - (1 - start) * factor), 6)
    if isinstance(start, float):
        return min(start * factor, 1.0) if name.endswith("target_rate") else start * factor
    return 0 if name == "layout.workers" else max(1, round(start * factor))
