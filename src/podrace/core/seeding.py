"""Independent random streams that are derived from a run's seed, and the global generators."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np


class RandomStreams(NamedTuple):
    """The source of a run's random generators and seeds.

    Each stream is seeded by a hash of these fields, its purpose and its owner. So the streams of
    neighbouring seeds have nothing in common.
    """

    seed: int
    resumes: int = 0
    """How often the run has been resumed."""
    restart: int = 0
    """How often the owners of these streams have been restarted since the last resume."""

    def generator(self, purpose: str, owner: int | str = 0) -> np.random.Generator:
        return np.random.default_rng(self._hash(purpose, owner))

    def seeds(self, purpose: str, envs: range) -> list[int]:
        """Return a seed for each env. It has 31 bits, which every simulator accepts."""
        return [self._hash(purpose, env) % 2**31 for env in envs]

    def _hash(self, purpose: str, owner: int | str) -> int:
        attempt = (self.resumes, self.restart) if self.restart else self.resumes
        identity = repr((self.seed, purpose, owner, attempt)).encode()
        return int.from_bytes(hashlib.sha256(identity).digest()[:16], "little")


def seed_global_generators(seed: int) -> None:
    """Seed Python's and NumPy's global generators, which some envs use instead of their own."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002


def global_generator_state() -> tuple[object, ...]:
    """Return a value that changes whenever a global generator is drawn from."""
    _, key, *position = np.random.get_state()  # noqa: NPY002
    return random.getstate(), np.asarray(key).tobytes(), *position


@contextmanager
def global_generators_restored() -> Iterator[None]:
    """Restore the global generators on exit, so that the user's own process is not affected."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()  # noqa: NPY002
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
