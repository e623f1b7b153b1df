"""The context that the player gives to a game."""

import numpy as np

from standin.options import Options
from standin.side_channels import SideChannels


class World:
    """The options, the random generator, the side channels, and a source of unique ids."""

    def __init__(self, options: Options, seed: int, num_areas: int, channels: SideChannels) -> None:
        self.options = options
        self.seed = seed
        self.rng = np.random.default_rng(seed % 2**32)
        self.channels = channels
        self._num_areas = max(num_areas, 1)
        self._next_id = 0
        self._next_group_id = 1

    def areas(self, default: int = 1) -> int:
        """Return the number of training areas, multiplied by the handshake's `num_areas`."""
        return (self.options.areas or default) * self._num_areas

    def agents(self, default: int) -> int:
        """Return the number of agents in all areas. `default` is the number in one."""
        return (self.options.agents or default) * self.areas()

    def new_ids(self, count: int) -> np.ndarray:
        self._next_id += count
        return np.arange(self._next_id - count, self._next_id)

    def new_group_ids(self, count: int) -> np.ndarray:
        self._next_group_id += count
        return np.arange(self._next_group_id - count, self._next_group_id)
