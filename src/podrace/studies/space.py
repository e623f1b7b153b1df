"""The settings that `tune` searches.

A point in the space says how many times each setting is doubled from its starting value. A negative
number halves it.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from podrace.config.schema import Config
from podrace.config.values import Schedule

_RANGES = {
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
"""The fewest and the most doublings of each setting.

For a discount, what doubles is its distance from 1. Lag 0 goes to 1, and `auto` workers go to 0.
"""

_FASTER_LEARNING = {
    "algorithm.learning_rate": 1,
    "algorithm.entropy_coef": -4,
    "algorithm.updates_per_transition": -1,
    "algorithm.target_rate": 2,
}
_SHORTER_HORIZON = {"algorithm.gamma": 1, "algorithm.gae_lambda": 1}
_GUESSES = (
    _FASTER_LEARNING | {"rollout.envs": 2, "rollout.length": -2, "algorithm.minibatch_size": 1},
    _FASTER_LEARNING
    | _SHORTER_HORIZON
    | {"rollout.envs": 2, "rollout.length": -3, "rollout.lag": 1},
    _FASTER_LEARNING
    | _SHORTER_HORIZON
    | {"rollout.length": -2, "algorithm.epochs": -1, "layout.workers": -1},
)
"""The points that are tried first.

They are the same batch from more envs; half of that batch, collected while the learner updates;
and a small batch.
"""


class SearchSpace:
    """The settings that a config has, of those that can be searched.

    `num_envs` is the number that `rollout.envs` was resolved to. `is_held` says whether the user
    has fixed a setting.
    """

    def __init__(
        self, config: Config, num_envs: int | None, is_held: Callable[[str], bool]
    ) -> None:
        values = _starting_values(config, num_envs)
        self._starts = {
            name: values[name]
            for name in _RANGES
            if values.get(name) is not None and not is_held(name)
        }
        self.reach = {name: _RANGES[name] for name in self._starts}
        """The fewest and the most doublings of each setting that is searched."""

    def guesses(self) -> Iterator[dict[str, int]]:
        """Yield the points to try first."""
        return ({name: guess.get(name, 0) for name in self.reach} for guess in _GUESSES)

    def changes(self, doublings: Mapping[str, int]) -> dict[str, Any]:
        """Return the settings in which a point differs from the starting config."""
        scaled = {
            name: _scale(name, self._starts[name], 2.0**exponent)
            for name, exponent in doublings.items()
            if exponent
        }
        return {name: value for name, value in scaled.items() if value != self._starts[name]}


def _starting_values(config: Config, num_envs: int | None) -> dict[str, Any]:
    """Return settings by their dotted names. A number of workers that was chosen is left out."""
    sections = {"algorithm": config.algorithm, "rollout": config.rollout, "network": config.network}
    values = {
        f"{name}.{key}": value for name, section in sections.items() for key, value in section
    }
    values["rollout.envs"] = num_envs
    if config.layout.workers == "auto":
        values["layout.workers"] = "auto"
    return values


def _scale(name: str, start: Any, factor: float) -> Any:
    """Multiply a setting by `factor`, in the way that suits its type and its limits."""
    if isinstance(start, Schedule):
        return _scale_schedule(start, factor)
    if isinstance(start, tuple):
        return [max(1, round(width * factor)) for width in start]
    if name.endswith(("gamma", "gae_lambda")):
        return round(max(0.0, 1 - (1 - start) * factor), 6)
    if isinstance(start, float):
        return min(start * factor, 1.0) if name.endswith("target_rate") else start * factor
    return 0 if name == "layout.workers" else max(1, round(start * factor))


def _scale_schedule(schedule: Schedule, factor: float) -> float | dict[str, Any]:
    """Return the scaled schedule as a config file would give it, to three significant digits."""
    start = float(f"{schedule.start * factor:.3g}")
    end = float(f"{schedule.end * factor:.3g}")
    if start == end:
        return start
    scaled = schedule.model_dump(exclude_defaults=True) | {"start": start}
    if end:
        scaled["end"] = end
    return scaled
