"""Random streams. Each is a hash of its identity, so neighbouring seeds share nothing."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np


class RandomStreams(NamedTuple):
    """The streams of one life of a run. A resume raises the incarnation."""

    seed: int
    incarnation: int = 0
    restart: int = 0
    """How often the owners of these streams have been replaced in this incarnation."""

    def generator(self, purpose: str, owner: int | str = 0) -> np.random.Generator:
        return np.random.default_rng(self._hash(purpose, owner))

    def seeds(self, purpose: str, envs: range) -> list[int]:
        """Return a seed for each env, in the 31 bits that every simulator accepts."""
        return [self._hash(purpose, env) % 2**31 for env in envs]

    def _hash(self, purpose: str, owner: int | str) -> int:
        life = (self.incarnation, self.restart) if self.restart else self.incarnation
        identity = repr((self.seed, purpose, owner, life)).encode()
        return int.from_bytes(hashlib.sha256(identity).digest()[:16], "little")


def seed_global_generators(seed: int) -> None:
    """Seed the generators that careless envs draw from."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002


def global_generator_state() -> tuple[object, ...]:
    """Return a value that changes whenever a global generator is drawn from."""
    _, key, *position = np.random.get_state()  # noqa: NPY002
    return random.getstate(), np.asarray(key).tobytes(), *position


@contextmanager
def global_generators_restored() -> Iterator[None]:
    """Leave the global generators of the user's own process as they were found."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
