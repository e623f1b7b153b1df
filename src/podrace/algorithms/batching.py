"""Cuts a stream of transitions into full batches, and batches into minibatches."""

import numpy as np

from podrace.core.spaces import Array
from podrace.core.transitions import Transitions


class Batcher:
    """First in, first out. What does not fill a batch waits for the next round."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._waiting: list[Transitions] = []

    def __len__(self) -> int:
        return sum(map(len, self._waiting))

    def add(self, transitions: Transitions) -> list[Transitions]:
        """Return every batch that is now full."""
        self._waiting.append(transitions)
        if len(self) < self._size:
            return []
        rest, batches = Transitions.concatenate(self._waiting), []
        while len(rest) > self._size:
            batch, rest = rest.split(self._size)
            batches.append(batch)
        full = len(rest) == self._size
        self._waiting = [] if full else [rest]
        return [*batches, rest] if full else batches


def minibatch_shape(batch_size: int, minibatch_size: int) -> tuple[int, int]:
    """Return how many equal minibatches of at least that size a batch holds, and their size."""
    count = max(1, batch_size // minibatch_size)
    return count, batch_size // count


def minibatch_rows(size: int, minibatch_size: int, epochs: int, rng: np.random.Generator) -> Array:
    """Return the rows of each gradient step. An epoch skips the few that are left over."""
    count, rows = minibatch_shape(size, minibatch_size)
    shuffled = [rng.permutation(size)[: count * rows] for _ in range(epochs)]
    return np.concatenate(shuffled, dtype=np.int32).reshape(-1, rows)
