"""An env's parameters, as the current lessons set them."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np


class Sampler(NamedTuple):
    """How a parameter is drawn for each episode."""

    kind: Literal["constant", "uniform", "normal", "ranges"]
    numbers: tuple[float, ...]
    """The value; the bounds; the mean and the deviation; or each range's bounds in turn."""
    seed: int | None = None

    def draw(self, rng: np.random.Generator) -> float:
        if self.kind == "constant":
            return self.numbers[0]
        if self.kind == "normal":
            return float(rng.normal(self.numbers[0], self.numbers[1]))
        ranges = np.reshape(self.numbers, (-1, 2))
        widths = ranges[:, 1] - ranges[:, 0]
        chances = widths / widths.sum() if widths.any() else None
        return float(rng.uniform(*ranges[rng.choice(len(ranges), p=chances)]))


Samplers = Mapping[str, Sampler]


class Lesson(NamedTuple):
    samplers: Samplers = {}  # noqa: RUF012
    reset_at: int = 0
    """The last version that was to begin with new episodes in every env."""
