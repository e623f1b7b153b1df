"""What all games draw on: options, chance, ids and the side channels."""

import numpy as np

from standin.options import Options
from standin.side_channels import SideChannels


class World:
    def __init__(self, options: Options, seed: int, num_areas: int, channels: SideChannels) -> None:
        self.options = options
        self.seed = seed
        self.rng = np.random.default_rng(seed % 2**32)
        self.channels = channels
        self._num_areas = max(num_areas, 1)
        self._next_id = 0
        self._next_group_id = 1

    def areas(self, default: int = 1) -> int:
        return (self.options.areas or default) * self._num_areas

    def agents(self, default: int) -> int:
        return (self.options.agents or default) * self.areas()

    def new_ids(self, count: int) -> np.ndarray:
        self._next_id += count
        return np.arange(self._next_id - count, self._next_id)

    def new_group_ids(self, count: int) -> np.ndarray:
        self._next_group_id += count
        return np.arange(self._next_group_id - count, self._next_group_id)
