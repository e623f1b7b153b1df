"""Cuts a stream of transitions into full batches, and batches into minibatches."""

from typing import NamedTuple

import numpy as np

from podrace.core.spaces import Array
from podrace.core.transitions import Transitions


class Batcher:
    """A queue that hands out batches of one size. What is left over waits for the next round."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._waiting: list[Transitions] = []

    def __len__(self) -> int:
        return sum(map(len, self._waiting))

    def add(self, transitions: Transitions) -> list[Transitions]:
        """Return every batch that is now full."""
        self._waiting.append(transitions)
        if len(self) < self.size:
            return []
        rest = Transitions.concatenate(self._waiting)
        batches = []
        while len(rest) > self.size:
            batch, rest = rest.split(self.size)
            batches.append(batch)
        full = len(rest) == self.size
        self._waiting = [] if full else [rest]
        return [*batches, rest] if full else batches


def trace_ends(cut: Array, horizon: int | None) -> Array:
    """Mark the rows where a return stops: each cut, and every `horizon` rows after one."""
    if horizon is None:
        return cut
    rows = np.arange(len(cut))
    start = np.maximum.accumulate(np.where(np.roll(cut, 1), rows, 0))
    return cut | ((rows - start + 1) % horizon == 0)


class Minibatches(NamedTuple):
    """How a batch is split into minibatches. The split is the same for any number of devices.

    The batch is cut into windows of consecutive rows (single rows, without memory). The windows are
    grouped into blocks of `per_epoch`. Each block gives one window to each minibatch, at random. So
    a device that holds whole blocks holds an equal part of every minibatch, and never needs rows
    from another device. Rows past `size` are padding, and have no weight.
    """

    size: int
    window: int
    per_epoch: int
    devices: int

    @classmethod
    def plan(cls, size: int, minibatch_size: int, window: int, devices: int) -> "Minibatches":
        """Plan as many minibatches as fit, so that none is a small remnant."""
        window = min(window, size)
        return cls(size, window, max(1, size // max(minibatch_size, window)), devices)

    @property
    def blocks(self) -> int:
        return -(-self.size // (self.window * self.per_epoch * self.devices)) * self.devices

    @property
    def padded_size(self) -> int:
        return self.blocks * self.per_epoch * self.window

    def split_rows(self, splits: int) -> int:
        """Return the size, in whole windows, of each of `splits` equal parts of a device's rows."""
        return self.padded_size // (self.devices * self.window * splits) * self.window

    def shuffle(self, epochs: int, rng: np.random.Generator) -> Array:
        """Return, for each gradient step, which window of each block it takes."""
        used = -(-self.size // (self.window * self.per_epoch))
        indices = np.zeros((epochs, self.per_epoch, self.blocks), np.int32)
        indices += np.arange(self.per_epoch, dtype=np.int32)[:, None]
        indices[..., :used] = rng.permuted(indices[..., :used], axis=1)
        return indices.reshape(-1, self.blocks)
